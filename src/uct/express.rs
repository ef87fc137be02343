//! The shortest way to an endpoint's short send, for a caller that has done all the checking once.

use super::span::copy_small;
use super::{Endpoint, RingWriter};
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::Relaxed};
use ucx_sys as sys;

/// The longest header and payload.
const PART: usize = 64;

#[derive(Debug, Default)]
pub struct Express {
    /// Longer frames are refused; 0 while it is closed.
    limit: AtomicUsize,
    endpoint: AtomicPtr<sys::uct_ep>,
    /// If the endpoint has a ring, `limit` is 0 and this is not null.
    ring: AtomicPtr<RingWriter>,
}

impl Express {
    /// # Safety
    /// It is closed before `endpoint` is dropped. Until then, whoever may use this may use that.
    pub unsafe fn open(&self, endpoint: &Endpoint) {
        if let Some(ring) = endpoint.ring.get() {
            self.close();
            return self.ring.store(ptr::from_ref(&**ring).cast_mut(), Relaxed);
        }
        self.endpoint.store(endpoint.raw, Relaxed);
        self.limit.store(endpoint.iface.caps.am_short, Relaxed);
    }

    pub fn close(&self) {
        self.limit.store(0, Relaxed);
        self.ring.store(ptr::null_mut(), Relaxed);
    }

    #[inline(always)]
    fn ring(&self) -> Option<&RingWriter> {
        // SAFETY: it is null, or this is open and it is the ring of a live endpoint.
        unsafe { self.ring.load(Relaxed).as_ref() }
    }

    /// Whether UCT took the frame, or `None` if it does not fit this way. An error counts as a
    /// refusal, and the ordinary way will meet it again.
    #[inline(always)]
    pub fn send(&self, id: u8, head: &[u8], body: &[u8]) -> Option<bool> {
        let len = head.len() + body.len();
        if !(8..=16).contains(&head.len()) || body.len() > PART {
            return self
                .ring()
                .filter(|_| len <= RingWriter::LONGEST)
                .map(|ring| ring.send_parts(id, head, body));
        }
        if len > self.limit.load(Relaxed) {
            // SAFETY: the frame has room for both parts, and neither is longer than `PART`.
            return Some(self.ring()?.send(id, len, |frame| unsafe {
                copy_small(body, frame.as_ptr().add(head.len()));
                copy_small(head, frame.as_ptr());
            }));
        }
        let mut staged = MaybeUninit::<[u8; 16 + PART]>::uninit();
        let (start, endpoint) = (staged.as_mut_ptr().cast::<u8>(), self.endpoint.load(Relaxed));
        // SAFETY: it is open, so the endpoint is alive and takes `len` bytes in a short send. The
        // header's first word travels apart, and all that follows it is staged.
        unsafe {
            let word = |offset| head.as_ptr().add(offset).cast::<u64>().read_unaligned();
            start.add(head.len() - 8).cast::<u64>().write_unaligned(word(head.len() - 8));
            copy_small(body, start.add(head.len()));
            let send = (*(*endpoint).iface).ops.ep_am_short.unwrap_unchecked();
            Some(send(endpoint, id, word(0), start.add(8).cast(), (len - 8) as u32) == sys::UCS_OK)
        }
    }
}
