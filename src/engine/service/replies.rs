//! The replies to one origin, in the order of its requests. The origin's credits bound what they queue.

use crate::engine::endpoint::{Endpoint, InPlace, SendMode};
use crate::engine::tuning;
use crate::mem::{Buffer, Lent};
use crate::proto::wire::{Framing, Refusal, Replies, id};
use std::rc::Rc;
use zerocopy::IntoBytes;

pub struct ReplyStream {
    pub endpoint: Rc<Endpoint>,
    /// The origin's number for the stream.
    stream: u32,
    /// The requests that have finished and are in no reply yet.
    finished: u32,
    is_open: bool,
}

impl ReplyStream {
    pub fn new(endpoint: Rc<Endpoint>, stream: u32) -> Self {
        Self { endpoint, stream, finished: 0, is_open: true }
    }

    /// False once a request has been refused.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.is_open
    }

    /// The most that one request may fetch.
    #[inline]
    pub fn max_fetched(&self) -> usize {
        self.endpoint.max_frame - size_of::<Replies>()
    }

    /// Counts a request that fetches nothing.
    #[inline]
    pub fn finish(&mut self) {
        self.finished += 1;
    }

    /// With `is_last`, no other request follows in its frame, so the reply has nothing to wait for.
    #[inline(always)]
    pub fn finish_with(&mut self, fetched: Buffer, is_last: bool) {
        self.finish();
        if is_last && self.try_send(fetched) {
        } else if fetched.len() <= tuning::SMALL {
            self.aggregate(fetched.len(), |frame| fetched.append_to(frame));
        } else {
            let header = self.header();
            self.finished = 0;
            self.endpoint.send_copy(Framing::Whole(id::REPLIES), header[..].into(), fetched);
        }
    }

    #[inline(always)]
    fn try_send(&mut self, fetched: Buffer) -> bool {
        let was_sent = self.endpoint.try_send(id::REPLIES, self.header()[..].into(), fetched);
        if was_sent {
            self.finished = 0;
        }
        was_sent
    }

    #[inline(always)]
    fn header(&self) -> [u8; size_of::<Replies>()] {
        Replies { stream: self.stream, finished: self.finished }.encode()
    }

    /// Answers with a reply of its own, which has the bytes as its payload.
    ///
    /// # Safety
    /// `from` stays valid until the origin has the reply.
    pub unsafe fn finish_in_place(&mut self, from: Buffer) {
        self.send();
        let frame = Replies { stream: self.stream, finished: 1 }.encode().into();
        // SAFETY: from the caller.
        let bytes = unsafe { Lent::new(from) };
        // The bytes stay until they are received: nothing may write the source of an unfinished get.
        self.endpoint.send_in_place(InPlace {
            id: id::REPLIES,
            frame,
            bytes,
            stays_until_received: true,
        });
    }

    /// Answers a request outside every region, and ends the stream.
    #[cold]
    pub fn refuse(&mut self, address: u64, len: usize) {
        self.send();
        let refusal = Refusal { stream: self.stream, len: len as u32, address };
        self.endpoint.send_copy(
            Framing::Whole(id::REFUSAL),
            refusal.as_bytes().into(),
            Buffer::EMPTY,
        );
        self.is_open = false;
    }

    /// Sends the reply to all that has finished.
    #[inline]
    pub fn send(&mut self) {
        if self.finished > 0 && !self.try_send(Buffer::EMPTY) {
            self.aggregate(0, |_| {});
        }
        self.endpoint.send_queued(SendMode::Now);
    }

    /// Adds the finished requests to the open reply, with the `len` bytes that the last one fetched.
    #[inline(always)]
    fn aggregate(&mut self, len: usize, append: impl FnOnce(&mut Vec<u8>)) {
        let (header, finished) = (Replies { stream: self.stream, finished: 0 }, self.finished);
        self.finished = 0;
        self.endpoint.aggregate(id::REPLIES, header.as_bytes(), len, |frame| {
            Replies::add_finished(frame, finished);
            append(frame);
        });
    }
}
