//! The inline send: a small message goes from a pointer in the peer straight to a ring or to UCT's
//! `am_short`, without touching a context or an endpoint.

use super::counters::Counter;
use crate::lane::Connection;
use crate::mem::Buffer;
use crate::ring::{RingConnection, RingWriter};
use crate::uct::{self, ShortSend};
use std::any::Any;
use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering::Relaxed};

/// A peer's shortcut to its lane. The endpoint keeps it open only while its queue is empty and the
/// process has no threads. Its fields are atomics only so that it can lie in a shared struct.
#[derive(Debug, Default)]
pub struct InlineSend {
    /// At most one of the three is open.
    short: ShortSend,
    ring: AtomicPtr<RingWriter>,
    nic: AtomicPtr<uct::Endpoint>,
    messages: AtomicU64,
    bytes: AtomicU64,
}

impl InlineSend {
    /// # Safety
    /// It is closed before `connection` is dropped. Until then, whoever may use the engine may use that.
    pub unsafe fn open(&self, connection: &dyn Connection) {
        let connection = connection as &dyn Any;
        self.close();
        if let Some(ring) = connection.downcast_ref::<RingConnection>() {
            self.ring.store(ptr::from_ref(ring.writer()).cast_mut(), Relaxed);
        } else if let Some(endpoint) = connection.downcast_ref::<uct::Endpoint>() {
            match endpoint.has_flow() {
                true => self.nic.store(ptr::from_ref(endpoint).cast_mut(), Relaxed),
                false => self.short.open(endpoint),
            }
        }
    }

    pub fn close(&self) {
        self.short.close();
        self.ring.store(ptr::null_mut(), Relaxed);
        self.nic.store(ptr::null_mut(), Relaxed);
    }

    /// Whether the lane took the frame, or `None` if the frame cannot go this way.
    ///
    /// # Safety
    /// This thread may use the engine now.
    #[inline(always)]
    pub unsafe fn send(&self, id: u8, head: Buffer, body: Buffer) -> Option<bool> {
        // SAFETY: from the caller.
        let was_sent = unsafe { self.send_uncounted(id, head, body) }?;
        if was_sent {
            let len = (head.len() + body.len()) as u64;
            self.messages.store(self.messages.load(Relaxed) + 1, Relaxed);
            self.bytes.store(self.bytes.load(Relaxed) + len, Relaxed);
        }
        Some(was_sent)
    }

    /// # Safety
    /// This thread may use the connection that this is open for.
    #[inline(always)]
    pub unsafe fn send_uncounted(&self, id: u8, head: Buffer, body: Buffer) -> Option<bool> {
        // SAFETY: it is null, or this is open and it points into a live connection.
        let ring = || unsafe { self.ring.load(Relaxed).as_ref() };
        // SAFETY: as above.
        let on_nic = || unsafe { self.nic.load(Relaxed).as_ref() }?.try_send_short(id, head, body);
        let len = head.len() + body.len();
        Some(if ShortSend::has_shape(head, body) {
            // SAFETY: if it is open, its endpoint is alive and is this thread's to use.
            match unsafe { self.short.send(id, head, body) } {
                Some(was_sent) => was_sent,
                None => match ring() {
                    Some(ring) => ring.send_small(id, head, body),
                    None => on_nic()?,
                },
            }
        } else {
            match ring() {
                Some(ring) if len <= RingWriter::LONGEST => ring.send_parts(id, head, body),
                _ => on_nic()?,
            }
        })
    }

    /// Its part of a count.
    pub fn count(&self, counter: Counter) -> u64 {
        match counter {
            Counter::Sends => self.messages.load(Relaxed),
            Counter::SendBytes => self.bytes.load(Relaxed),
            _ => 0,
        }
    }
}
