//! The shortest way to an endpoint's `am_short`, for a caller that has done all checking once.

use super::endpoint::Endpoint;
use crate::mem::{Buffer, BufferMut, SMALL_COPY};
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::Relaxed};
use ucx_sys as sys;

/// Its fields are atomics only so that it can lie in a struct that threads share.
#[derive(Debug, Default)]
pub struct ShortSend {
    /// The longest frame; 0 while it is closed.
    limit: AtomicUsize,
    endpoint: AtomicPtr<sys::uct_ep>,
}

impl ShortSend {
    pub fn open(&self, endpoint: &Endpoint) {
        self.endpoint.store(endpoint.raw, Relaxed);
        self.limit.store(endpoint.caps().am_short, Relaxed);
    }

    pub fn close(&self) {
        self.limit.store(0, Relaxed);
    }

    /// Whether the parts of a frame have lengths that can be copied without a loop or a call.
    #[inline(always)]
    pub fn has_shape(head: Buffer, body: Buffer) -> bool {
        (8..=16).contains(&head.len()) && body.len() <= SMALL_COPY
    }

    /// Whether UCT took the frame, or `None` if it is too long or this is closed. An error counts as
    /// a refusal, and the ordinary send that follows will meet it again.
    ///
    /// # Safety
    /// The frame [has the shape](Self::has_shape). If this is open, its endpoint is alive and this
    /// thread may use it.
    #[inline(always)]
    pub unsafe fn send(&self, id: u8, head: Buffer, body: Buffer) -> Option<bool> {
        let len = head.len() + body.len();
        if len > self.limit.load(Relaxed) {
            return None;
        }
        let mut staged = MaybeUninit::<[u8; 16 + SMALL_COPY]>::uninit();
        let (start, endpoint) = (staged.as_mut_ptr().cast::<u8>(), self.endpoint.load(Relaxed));
        // SAFETY: it is open, so the endpoint takes `len` bytes. `am_short` takes the first word by
        // value, and all that follows it is staged: the head's last word, then the body.
        unsafe {
            let word = |offset| head.as_ptr().add(offset).cast::<u64>().read_unaligned();
            start.add(head.len() - 8).cast::<u64>().write_unaligned(word(head.len() - 8));
            BufferMut::new(start.add(head.len()), body.len()).copy_from(body);
            let send = (*(*endpoint).iface).ops.ep_am_short.unwrap_unchecked();
            Some(send(endpoint, id, word(0), start.add(8).cast(), (len - 8) as u32) == sys::UCS_OK)
        }
    }
}
