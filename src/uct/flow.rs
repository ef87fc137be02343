//! The frames of a NIC's endpoint, which belong to a [flow](crate::proto::wire::flow).

use super::endpoint::{Endpoint, STAGED};
use super::memory::MemoryHandle;
use super::status::{posted, posted_len};
use super::worker::Notify;
use super::{iov, pack};
use crate::lane::{Connection, Event, Outflow, Posted};
use crate::mem::{Buffer, BufferMut};
use crate::proto::wire::flow::TAG;
use crate::proto::wire::id;
use ucx_sys as sys;

impl Endpoint {
    pub fn has_flow(&self) -> bool {
        self.flow.is_some()
    }

    /// Whether the NIC took the frame, or `None` if it is too long or the flow is not open. An error
    /// counts as a refusal, and the ordinary send that follows will meet it again.
    #[inline(never)]
    pub fn try_send_short(&self, id: u8, head: Buffer, body: Buffer) -> Option<bool> {
        let flow = self.flow.as_ref().filter(|flow| is_short(flow, head, body))?;
        Some(self.send_short(flow, id, head, body) == sys::UCS_OK)
    }

    #[inline(always)]
    fn send_short(&self, flow: &Outflow, id: u8, head: Buffer, body: Buffer) -> sys::ucs_status_t {
        let mut status = sys::UCS_OK;
        flow.stage(id, head, body, |frame| {
            let (start, len) = (frame.as_ptr().cast(), frame.len() as u32);
            // SAFETY: the callers have checked that the frame is short.
            status = unsafe { op!(self, ep_am_short)(self.raw, id, flow.tag, start, len) };
            status == sys::UCS_OK
        });
        status
    }

    pub(super) fn send_in_flow(
        &self,
        flow: &Outflow,
        id: u8,
        head: Buffer,
        body: Buffer,
    ) -> Posted {
        if is_short(flow, head, body) {
            return posted(self.send_short(flow, id, head, body));
        }
        let len = head.len() + body.len();
        assert!(len <= self.caps().am_bcopy);
        let was_sent = self.open(flow)?
            && self.send_behind(flow.tag, id, len, &mut |mut frame| {
                frame.take(head.len()).copy_from(head);
                frame.copy_from(body);
            })?;
        // The copy is made while the frame travels.
        if was_sent {
            flow.keep(id, head, body);
        }
        Ok(was_sent)
    }

    /// `len` is within `am_bcopy`.
    pub(super) fn send_packed_in_flow(
        &self,
        flow: &Outflow,
        id: u8,
        len: usize,
        fill: &mut dyn FnMut(BufferMut),
    ) -> Posted {
        let mut is_kept = false;
        let mut fill_and_keep = |frame: BufferMut| {
            fill(frame);
            flow.keep(id, frame.read_only(), Buffer::EMPTY);
            is_kept = flow.keeps_frames;
        };
        match self.open(flow)?.then(|| self.send_behind(flow.tag, id, len, &mut fill_and_keep)) {
            // `fill` cannot run twice, so a frame that is kept counts as sent.
            Some(Err(cause)) if is_kept => {
                self.iface.worker.events.push(Event::Broken { connection: self.id(), cause });
                Ok(true)
            }
            outcome => outcome.unwrap_or(Ok(false)),
        }
    }

    /// Sends a frame without waiting for a copy of `body`.
    ///
    /// # Safety
    /// `body` and `memory` stay valid until the event.
    pub unsafe fn am_zcopy(
        &self,
        id: u8,
        head: Buffer,
        (body, memory): (Buffer, &MemoryHandle),
        notify: Notify,
    ) -> Posted {
        let (caps, flow) = (self.caps(), self.flow.as_ref().expect("it is a NIC's"));
        assert!(head.len() <= caps.am_header && caps.am_zcopy.admits(head.len() + body.len()));
        let mut header = [0; STAGED];
        let Some(header) = header.get_mut(..TAG + head.len()) else { return Ok(false) };
        header[..TAG].copy_from_slice(&flow.tag.to_le_bytes());
        head.read(&mut header[TAG..]);
        let (start, len) = (header.as_ptr().cast(), header.len() as u32);
        let parts = iov(body, memory.raw_for(body));
        // SAFETY: the lengths are within the limits, and a NIC's transport copies the header during the
        // call. The rest is from the caller.
        let post = |done, _| unsafe {
            op!(self, ep_am_zcopy)(self.raw, id, start, len, &parts, 1, 0, done)
        };
        let was_sent = self.open(flow)? && self.with_request(notify, post)?;
        if was_sent {
            flow.keep(id, head, body);
        }
        Ok(was_sent)
    }

    /// Sends a frame about a flow, which belongs to none.
    pub fn send_control(&self, frame: &[u8]) -> Posted {
        let token = self.flow.as_ref().expect("it is a NIC's").token;
        assert!(frame.len() <= self.caps().am_bcopy);
        self.send_behind(token, id::FLOW, frame.len(), &mut |into| into.write(frame))
    }

    /// False while the opening has not left, and after the NIC has lost a frame.
    pub(super) fn open(&self, flow: &Outflow) -> Posted {
        if flow.is_stopped() {
            return Ok(false);
        }
        let opening = &mut *flow.opening.borrow_mut();
        if opening.as_ref().map_or(Ok(false), |frame| self.send_control(frame))? {
            *opening = None;
            flow.short_below.set(self.caps().am_short.min(STAGED));
        }
        Ok(opening.is_none())
    }

    /// The callers have checked that `len` is within `am_bcopy`.
    fn send_behind(&self, tag: u64, id: u8, len: usize, fill: &mut dyn FnMut(BufferMut)) -> Posted {
        let mut tagged = |mut frame: BufferMut| {
            frame.take(TAG).write(&tag.to_le_bytes());
            fill(frame);
        };
        // SAFETY: `am_bcopy` leaves room for the tag.
        posted_len(pack(TAG + len, &mut tagged, |callback, argument| unsafe {
            op!(self, ep_am_bcopy)(self.raw, id, callback, argument, 0)
        }))
    }
}

#[inline(always)]
fn is_short(flow: &Outflow, head: Buffer, body: Buffer) -> bool {
    head.len() + body.len() < flow.short_below.get()
}
