//! Channels: a client's own requests to a peer's service, and the replies.
//!
//! They share the connection of the engine's software puts and gets, and keep their order with them. The
//! helper thread serves them while the program computes. The first context sends all of a process's
//! requests, so they arrive in order whichever thread made them.

use super::endpoint::{Endpoint, RecordMark, SendMode};
use super::error::Error;
use super::tuning;
use super::worker::{Rings, Worker};
use crate::mem::{self, Buffer, BufferMut};
use crate::proto::wire::{Class, Malformed, Name};
use std::cell::{RefCell, RefMut};
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;

/// A small message's bytes, and a head.
const SHORT_RECORD: usize = tuning::SMALL + 64;

/// The client's code in the service. It may run on the helper thread, so it calls neither Open MPI nor the
/// engine.
pub trait Server: Send + 'static {
    /// Handles a frame of requests, and returns how many operations those were. What it adds to
    /// `replies` leaves afterwards.
    fn serve(&self, held: Held, requests: &[u8], replies: &Channel) -> Result<usize, Malformed>;
}

/// The client's code in the first context. It runs inside progress.
pub trait Requester: Send + 'static {
    fn receive(&self, held: Held, replies: &[u8]) -> Result<(), Malformed>;
    /// Nothing more will come from this peer.
    fn lose(&self, held: Held, peer: Name, error: &Arc<Error>);
}

/// Proves that this thread is the only one in a worker, which it knows by its address.
#[derive(Clone, Copy)]
pub struct Held<'a>(usize, PhantomData<&'a Worker>);

impl<'a> Held<'a> {
    #[inline(always)]
    pub(super) fn of(worker: &'a Rc<Worker>) -> Self {
        Self(Rc::as_ptr(worker).addr(), PhantomData)
    }

    /// For a handler, which only the thread in its worker runs, and which must not keep that worker alive.
    ///
    /// # Safety
    /// The result is used only inside the worker's handlers.
    pub(super) unsafe fn for_handlers(worker: &Rc<Worker>) -> Held<'static> {
        Held(Held::of(worker).0, PhantomData)
    }
}

/// A client's state that a worker's lock guards, so that it needs none of its own.
pub struct Local<T> {
    worker: usize,
    value: RefCell<T>,
}

// SAFETY: only the thread that holds the worker at that address reaches the value.
unsafe impl<T: Send> Sync for Local<T> {}

impl<T> Local<T> {
    pub fn new(held: Held, value: T) -> Self {
        Self { worker: held.0, value: value.into() }
    }

    #[inline(always)]
    pub fn borrow_mut<'a>(&'a self, held: Held<'a>) -> RefMut<'a, T> {
        assert!(self.worker == held.0, "it belongs to another worker");
        self.value.borrow_mut()
    }
}

/// One direction of a channel. It takes records, and puts as many into a frame as fit.
pub struct Channel<'a> {
    pub(super) endpoint: Rc<Endpoint>,
    pub(super) id: u8,
    /// Starts each frame.
    pub(super) header: &'a [u8],
    pub(super) rings: &'a Rings,
}

impl Channel<'_> {
    /// The longest record.
    #[inline]
    pub fn max_record(&self) -> usize {
        self.endpoint.max_frame - self.header.len()
    }

    /// The longest that shares a frame with others. Over TCP each frame costs a system call, which is more
    /// than a further copy.
    #[inline]
    pub fn max_shared(&self) -> usize {
        let longest = self.endpoint.max_aggregate() - self.header.len();
        if self.is_tcp() { longest } else { longest.min(SHORT_RECORD) }
    }

    #[inline]
    pub fn is_tcp(&self) -> bool {
        self.endpoint.class == Class::Tcp
    }

    /// Has `append` add a record of at most `len` bytes to the open frame. Follow it with [`Self::send`].
    #[inline(always)]
    pub fn append(&self, len: usize, append: impl FnOnce(&mut Vec<u8>)) -> RecordMark {
        self.endpoint.aggregate(self.id, self.header, len, append)
    }

    /// Lets `amend` change a record, unless it has left or another has followed. True if it could.
    #[inline(always)]
    pub fn amend(&self, record: RecordMark, amend: impl FnOnce(&mut [u8])) -> bool {
        self.endpoint.amend(record, amend)
    }

    /// Adds a record of `len` bytes that `fill` writes. A long one is written straight into the lane,
    /// if that has room.
    #[inline(always)]
    pub fn write(&self, len: usize, mut fill: impl FnMut(BufferMut)) {
        if len <= self.max_shared() || !self.try_write(len, &mut fill) {
            self.append(len, |frame| fill(mem::extend(frame, len)));
        }
    }

    #[inline(never)]
    fn try_write(&self, len: usize, fill: &mut dyn FnMut(BufferMut)) -> bool {
        self.endpoint.send_queued(SendMode::Now);
        let was_sent =
            self.endpoint.try_send_packed(self.id, self.header.len() + len, &mut |mut frame| {
                frame.take(self.header.len()).write(self.header);
                fill(frame);
            });
        self.rings.advance_setup(&self.endpoint);
        was_sent
    }

    /// Sends a record in two pieces, the first of which is short. It is copied only if the lane has no room.
    #[inline(always)]
    pub fn send_parts(&self, head: &[u8], body: Buffer) {
        let mut start = [0; 64];
        let start = &mut start[..self.header.len() + head.len()];
        let mut rest = BufferMut::from(&mut *start);
        rest.take(self.header.len()).write(self.header);
        rest.write(head);
        self.endpoint.send_queued(SendMode::Now);
        if !self.endpoint.try_send(self.id, (&*start).into(), body) {
            self.append(head.len() + body.len(), |frame| {
                [head.into(), body].iter().for_each(|part| part.append_to(frame))
            });
            self.endpoint.send_queued(SendMode::Aggregate);
        }
        self.rings.advance_setup(&self.endpoint);
    }

    /// Sends a record as a frame of its own, if nothing is queued and the lane has room.
    #[inline(always)]
    pub fn try_send(&self, record: &[u8]) -> bool {
        let was_sent = self.endpoint.try_send(self.id, self.header.into(), record.into());
        self.rings.advance_setup(&self.endpoint);
        was_sent
    }

    /// Sends the open frame: now if the lane has room, or at the next progress.
    #[inline(always)]
    pub fn send(&self, mode: SendMode) {
        self.endpoint.send_queued(mode);
        if mode == SendMode::Now {
            self.rings.advance_setup(&self.endpoint);
        }
    }

    /// Whether no record still needs progress to leave.
    #[inline]
    pub fn has_sent_all(&self) -> bool {
        self.endpoint.has_sent_all(false)
    }

    /// Whether a record of `len` bytes is welcome now. Short ones are queued up to the queues' budget. A
    /// long one is better written once the lane has room.
    #[inline(always)]
    pub fn has_room(&self, len: usize) -> bool {
        (len <= SHORT_RECORD && !self.endpoint.is_over_budget()) || self.has_drained()
    }

    #[inline(never)]
    fn has_drained(&self) -> bool {
        let is_short = self.endpoint.open_len() <= self.max_shared();
        is_short && self.endpoint.has_sent_all(true)
    }

    pub fn failure(&self) -> Option<&Arc<Error>> {
        self.endpoint.failure()
    }
}
