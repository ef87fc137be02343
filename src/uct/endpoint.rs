//! A UCT endpoint, and the frames that it sends.

use super::iface::Iface;
use super::pending::Pending;
use super::status::{check, explained, posted, posted_len};
use super::{Extensible, pack, padded};
use crate::lane::{Connection, Error, Event, Outflow, Posted};
use crate::mem::{Buffer, BufferMut};
use crate::proto::select::Caps;
use crate::proto::wire::{IfaceAddress, id};
use std::cell::OnceCell;
use std::mem::MaybeUninit;
use std::ptr;
use std::rc::Rc;
use ucx_sys::{self as sys, ucx};

/// The longest frame that is put together on the stack and sent by `am_short`.
pub(super) const STAGED: usize = 256;

pub struct Endpoint {
    pub(super) raw: sys::uct_ep_h,
    pub(super) iface: Rc<Iface>,
    /// How many bytes a staged frame may have after its first 8; `None` without `am_short`.
    staged_limit: Option<u16>,
    pending: OnceCell<Box<Pending>>,
    /// `Some` on a NIC.
    pub(super) flow: Option<Rc<Outflow>>,
}

impl Endpoint {
    /// With an address it is connected to that interface. Without, it waits for [`Self::connect_to`].
    pub fn new(
        iface: &Rc<Iface>,
        peer: Option<&IfaceAddress>,
        flow: Option<Rc<Outflow>>,
    ) -> Result<Self, Error> {
        assert!(peer.is_some() || !iface.caps.connects_to_iface);
        assert!(flow.is_some() == iface.is_nic);
        let peer = peer.map(|peer| (padded(&peer.device), padded(&peer.iface)));
        let mut params = Extensible::<sys::uct_ep_params>::default();
        params.value.field_mask = sys::UCT_EP_PARAM_FIELD_IFACE.into();
        params.value.iface = iface.raw;
        if let Some((device, iface)) = &peer {
            params.value.field_mask |=
                u64::from(sys::UCT_EP_PARAM_FIELD_DEV_ADDR | sys::UCT_EP_PARAM_FIELD_IFACE_ADDR);
            params.value.dev_addr = device.as_ptr().cast();
            params.value.iface_addr = iface.as_ptr().cast();
        }
        let mut raw = ptr::null_mut();
        // SAFETY: the mask names the fields that are set, and they outlive the call.
        explained(|| unsafe { ucx().uct_ep_create(params.as_mut_ptr(), &mut raw) })?;
        let staged_limit = iface.caps.am_short.min(STAGED).checked_sub(8).map(|limit| limit as u16);
        let endpoint =
            Self { raw, iface: iface.clone(), staged_limit, pending: OnceCell::new(), flow };
        if let Some(flow) = &endpoint.flow {
            iface.worker.outflows.borrow_mut().insert(raw.addr(), flow.clone());
            // srd holds puts and gets until the peer has answered, and reports a dead rail only for a frame.
            if iface.caps.is_srd {
                endpoint.open(flow)?;
            }
        }
        Ok(endpoint)
    }

    pub fn iface(&self) -> &Iface {
        &self.iface
    }

    pub fn caps(&self) -> &Caps {
        &self.iface.caps
    }

    /// What the peer gives to [`Self::connect_to`].
    pub fn address(&self) -> Result<Vec<u8>, Error> {
        let mut address = vec![0; self.iface.attributes.ep_addr_len];
        // SAFETY: the buffer has the length that the interface asked for.
        check(unsafe { ucx().uct_ep_get_address(self.raw, address.as_mut_ptr().cast()) })?;
        Ok(address)
    }

    /// Connects to a peer's endpoint.
    pub fn connect_to(&self, device: &[u8], endpoint: &[u8]) -> Result<(), Error> {
        let (device, endpoint) = (padded(device), padded(endpoint));
        // SAFETY: the buffers are longer than any address.
        explained(|| unsafe {
            ucx().uct_ep_connect_to_ep(self.raw, device.as_ptr().cast(), endpoint.as_ptr().cast())
        })
    }

    #[inline(never)]
    fn send_long(&self, id: u8, head: Buffer, body: Buffer) -> Posted {
        let len = head.len() + body.len();
        self.send_packed(id, len, &mut |mut frame| {
            frame.take(head.len()).copy_from(head);
            frame.copy_from(body);
        })
    }
}

impl Connection for Endpoint {
    fn send(&self, id: u8, head: Buffer, body: Buffer) -> Posted {
        assert!(id < id::END);
        if let Some(flow) = &self.flow {
            return self.send_in_flow(flow, id, head, body);
        }
        let len = head.len() + body.len();
        let rest = len.wrapping_sub(8);
        if self.staged_limit.is_none_or(|limit| rest > limit.into()) {
            return self.send_long(id, head, body);
        }
        let mut staged = MaybeUninit::<[u64; STAGED / 8]>::uninit();
        let start = staged.as_mut_ptr();
        // SAFETY: the frame is 8 to STAGED bytes, within `am_short`, and all are written before use.
        posted(unsafe {
            let mut frame = BufferMut::new(start.cast(), len);
            frame.take(head.len()).copy_from(head);
            frame.copy_from(body);
            let (first, others) = (start.cast::<u64>().read(), start.byte_add(8).cast());
            op!(self, ep_am_short)(self.raw, id, first, others, rest as u32)
        })
    }

    fn send_packed(&self, id: u8, len: usize, fill: &mut dyn FnMut(BufferMut)) -> Posted {
        assert!(id < id::END && len <= self.iface.caps.am_bcopy);
        if let Some(flow) = &self.flow {
            return self.send_packed_in_flow(flow, id, len, fill);
        }
        // SAFETY: the length is within `am_bcopy`.
        posted_len(pack(len, fill, |callback, argument| unsafe {
            op!(self, ep_am_bcopy)(self.raw, id, callback, argument, 0)
        }))
    }

    /// Only dc uses UCT's pending queue. On rc it would hold puts and gets up until frames have
    /// credit. On ud and shared memory only progress drains it, and the helper thread may not progress
    /// a context that it sends for.
    fn wait_for_room(&self) -> bool {
        if !self.iface.is_dc || self.is_waiting() {
            return self.is_waiting();
        }
        let (pending, ops) = (self.pending.get_or_init(Box::default), &self.iface.ops);
        // On dc, a refused send keeps one of the interface's few initiators, so some busy peers could
        // block all others. A purge releases an idle one, at the worker's next progress.
        // SAFETY: the endpoint is alive.
        unsafe { pending.purge(ops, self.raw) };
        self.iface.worker.events.push(Event::HasDeferredCallbacks);
        // SAFETY: the endpoint is alive, and the box stays until its drop.
        unsafe { pending.add(ops, self.raw) }
    }

    fn is_waiting(&self) -> bool {
        self.pending.get().is_some_and(|pending| pending.is_queued())
    }

    fn is_flushed(&self) -> bool {
        // SAFETY: the endpoint is alive, and no completion is asked for.
        !self.is_waiting()
            && unsafe { op!(self, ep_flush)(self.raw, 0, ptr::null_mut()) == sys::UCS_OK }
    }

    fn id(&self) -> usize {
        self.raw.addr()
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        assert!(!self.iface.worker.is_polling(), "a handler closed an endpoint");
        self.iface.worker.outflows.borrow_mut().remove(&self.id());
        // SAFETY: the interface is still open, and the endpoint is alive until the last call.
        unsafe {
            if let Some(pending) = self.pending.get().filter(|pending| pending.is_queued()) {
                pending.purge(&self.iface.ops, self.raw);
            }
            ucx().uct_ep_destroy(self.raw)
        }
    }
}
