//! An endpoint's outbound queue. It does retry, aggregation and fragmentation for every client and
//! every path, and keeps their order.
//!
//! The queue is a list of entries, followed by one *open frame* to which small records are appended.

use super::{Endpoint, State};
use crate::engine::completion::Completion;
use crate::engine::error::Error;
use crate::engine::tuning;
use crate::lane::LongPayload;
use crate::mem::{Buffer, Lent};
use crate::proto::wire::Framing;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendMode {
    /// Leave at once, if the lane has room.
    Now,
    /// Wait for the next progress, so that what follows can share the frame.
    Aggregate,
}

/// Bytes that stay in the sender's memory until they have left.
pub struct Payload {
    pub framing: Framing,
    pub head: Lent,
    pub body: Lent,
}

/// The same, for a lane that sends them as one [`LongPayload`].
pub struct InPlace {
    pub id: u8,
    pub frame: Vec<u8>,
    pub bytes: Lent,
    pub stays_until_received: bool,
}

/// Operations other than frames that wait for room on an endpoint, such as a NIC's puts.
pub trait PendingOps {
    /// Posts what the endpoint takes, by [`Endpoint::post_uct`]. True if that was everything.
    fn resume(self: Rc<Self>, endpoint: &Endpoint) -> bool;
}

/// Where a record lay when it was aggregated.
#[derive(Clone, Copy)]
pub struct RecordMark {
    number: u64,
    start: usize,
}

enum Entry {
    Frame(Frame),
    Payload { payload: Payload, sent: usize, has_completion: bool },
    InPlace(InPlace),
}

/// A frame in a buffer of ours, and how many completions wait for it to leave.
#[derive(Default)]
struct Frame {
    id: u8,
    bytes: Vec<u8>,
    completions: usize,
}

#[derive(Default)]
pub(super) struct Queue {
    entries: VecDeque<Entry>,
    open: Frame,
    /// Counts the records that were aggregated.
    records: u64,
    /// Whether the lane holds frames of ours, which the next progress releases.
    has_held: bool,
    /// A NIC's puts, gets and atomics. They need no credit from the peer, so they do not wait for frames.
    rdma: Option<Rc<dyn PendingOps>>,
    /// In the order of their entries, each with the bytes that it has charged to the budget.
    completions: VecDeque<(Completion, usize)>,
}

impl Endpoint {
    /// The longest frame that records are aggregated into.
    #[inline(always)]
    pub fn max_aggregate(&self) -> usize {
        self.max_frame.min(tuning::AGGREGATE_FRAME)
    }

    /// Has `append` add a record of at most `len` bytes to the open frame. A new frame gets the id `id`
    /// and starts with `header`. Follow it with [`Self::send_queued`].
    #[inline(always)]
    pub fn aggregate(
        &self,
        id: u8,
        header: &[u8],
        len: usize,
        append: impl FnOnce(&mut Vec<u8>),
    ) -> RecordMark {
        let queue = &mut *self.queue.borrow_mut();
        let Frame { id: open_id, ref bytes, .. } = queue.open;
        if !bytes.is_empty() && (open_id != id || bytes.len() + len > self.max_aggregate()) {
            self.finish_open_frame(queue);
        }
        if queue.open.bytes.is_empty() {
            self.back_up();
            queue.open.id = id;
            Buffer::from(header).append_to(&mut queue.open.bytes);
        }
        let start = queue.open.bytes.len();
        append(&mut queue.open.bytes);
        queue.records += 1;
        RecordMark { number: queue.records, start }
    }

    /// Lets `amend` change a record, if it is the last and is still in the open frame.
    #[inline(always)]
    pub fn amend(&self, record: RecordMark, amend: impl FnOnce(&mut [u8])) -> bool {
        let queue = &mut *self.queue.borrow_mut();
        let is_open = queue.records == record.number && record.start < queue.open.bytes.len();
        if is_open {
            amend(&mut queue.open.bytes[record.start..]);
        }
        is_open
    }

    /// Has `completion` run once the record that was just aggregated has left. Until then the record's
    /// sender holds `weight` bytes, which count against the budget.
    #[inline]
    pub fn complete_with_open_frame(&self, completion: Completion, weight: usize) {
        let queue = &mut *self.queue.borrow_mut();
        queue.open.completions += 1;
        queue.completions.push_back((completion, weight));
        self.outbound.charge(weight);
    }

    /// Sends a payload, in fragments if its framing says so. What the lane has no room for stays where
    /// it is. A completion is as for [`Self::complete_with_open_frame`].
    pub fn send_payload(&self, payload: Payload, completion: Option<(Completion, usize)>) {
        let mut queue = self.queue.borrow_mut();
        let has_completion = completion.is_some();
        self.push(&mut queue, Entry::Payload { payload, sent: 0, has_completion });
        if let Some((completion, weight)) = completion {
            queue.completions.push_back((completion, weight));
            self.outbound.charge(weight);
        }
        drop(queue);
        self.send_queued(SendMode::Now);
    }

    /// The same for bytes that are free again on return: what the lane has no room for is copied.
    /// Returns the number of frames.
    pub fn send_copy(&self, framing: Framing, head: Buffer, body: Buffer) -> usize {
        let mut frames = 0;
        self.send_queued(SendMode::Now);
        framing.split(head, body, self.max_frame, &mut 0, |id, parts| {
            if self.is_backed_up.get() || !self.send_parts(id, parts) {
                let mut bytes = self.outbound.take_buffer();
                parts.iter().for_each(|part| part.append_to(&mut bytes));
                self.push_frame(&mut self.queue.borrow_mut(), Frame { id, bytes, completions: 0 });
            }
            frames += 1;
            true
        });
        self.send_queued(SendMode::Aggregate);
        frames
    }

    pub fn send_in_place(&self, payload: InPlace) {
        self.push(&mut self.queue.borrow_mut(), Entry::InPlace(payload));
        self.send_queued(SendMode::Now);
    }

    /// Has the lane [hold](crate::lane::Connection::hold) a frame, until the next progress at most. False
    /// if it did not, or if the queue is not empty.
    #[inline]
    pub fn try_hold(&self, id: u8, head: Buffer, body: Buffer) -> bool {
        let is_held = !self.is_backed_up.get() && self.post(|lane| lane.hold(id, head, body));
        if is_held {
            self.queue.borrow_mut().has_held = true;
            if !self.is_listed.replace(true) {
                self.outbound.list(self.rc());
            }
        }
        is_held
    }

    /// Has the endpoint's rail resumed from the next progress on, whatever else is queued.
    pub fn add_pending_rdma(&self, rail: Rc<dyn PendingOps>) {
        self.queue.borrow_mut().rdma = Some(rail);
        self.back_up();
        self.send_queued(SendMode::Aggregate);
    }

    /// Sends what is queued: now as far as the lane has room, or else at the next progress.
    #[inline(always)]
    pub fn send_queued(&self, mode: SendMode) {
        if mode == SendMode::Now && self.is_backed_up.get() {
            self.drain(&mut self.queue.borrow_mut());
        }
        if !self.is_listed.get() && self.is_backed_up.get() {
            self.is_listed.set(true);
            self.outbound.list(self.rc());
        }
    }

    /// Whether no frame still needs progress to be sent. With `but_for_open_frame`, the open frame is
    /// ignored.
    pub fn has_sent_all(&self, but_for_open_frame: bool) -> bool {
        let queue = self.queue.borrow();
        queue.entries.is_empty()
            && (but_for_open_frame || queue.open.bytes.is_empty())
            && !(self.state.get() == State::Open && self.ask(|c| c.holds_unsent_bytes()))
    }

    /// The bytes in the open frame.
    pub fn open_len(&self) -> usize {
        self.queue.borrow().open.bytes.len()
    }

    #[inline(always)]
    pub fn is_over_budget(&self) -> bool {
        self.outbound.is_over_budget()
    }

    /// For a listed endpoint at progress. True if it stays listed.
    #[inline]
    pub(super) fn retry(&self) -> bool {
        let queue = &mut *self.queue.borrow_mut();
        if queue.has_held {
            self.release(queue);
        }
        queue.rdma.take_if(|rail| rail.clone().resume(self));
        self.drain(queue);
        let is_stuck = self.is_backed_up.get() && self.failure().is_some();
        if is_stuck {
            self.outbound.list_failed(self.rc());
        }
        self.is_listed.set(self.is_backed_up.get() && !is_stuck);
        self.is_listed.get()
    }

    #[inline(never)]
    fn release(&self, queue: &mut Queue) {
        queue.has_held = false;
        self.post(|connection| connection.release());
    }

    /// Drops all that is queued, and ends its completions with `error`. True if there were any.
    #[cold]
    pub fn cancel_queued(&self, error: &Arc<Error>) -> bool {
        let Queue { entries, completions, .. } = self.queue.take();
        for entry in entries {
            if let Entry::Frame(frame) = entry {
                self.outbound.refund(frame.bytes.len());
            }
        }
        self.is_backed_up.set(false);
        let had_completions = !completions.is_empty();
        for (completion, weight) in completions {
            self.outbound.refund(weight);
            self.outbound.deferred.complete(completion, Some(error.clone()));
        }
        had_completions
    }

    /// Drops the queued payloads that have no completion, whose senders want their memory back.
    #[cold]
    pub fn cancel_payloads(&self) {
        let is_kept = |entry: &Entry| {
            !matches!(entry, Entry::Payload { has_completion: false, .. } | Entry::InPlace(_))
        };
        self.connection.borrow().as_deref().inspect(|connection| connection.abandon_payload());
        self.queue.borrow_mut().entries.retain(is_kept);
    }

    /// For a worker that closes: a queued [`PendingOps`] and its endpoint keep each other alive.
    pub fn drop_queued(&self) {
        self.queue.take();
    }

    #[inline]
    fn back_up(&self) {
        self.is_backed_up.set(true);
        self.close_inline_send();
    }

    fn push(&self, queue: &mut Queue, entry: Entry) {
        self.seal_open_frame(queue);
        queue.entries.push_back(entry);
        self.back_up();
    }

    fn push_frame(&self, queue: &mut Queue, frame: Frame) {
        self.outbound.charge(frame.bytes.len());
        self.push(queue, Entry::Frame(frame));
    }

    /// Makes the open frame an entry, unless it is empty.
    fn seal_open_frame(&self, queue: &mut Queue) {
        if !queue.open.bytes.is_empty() {
            let empty = Frame { bytes: self.outbound.take_buffer(), ..Frame::default() };
            let frame = std::mem::replace(&mut queue.open, empty);
            self.push_frame(queue, frame);
        }
    }

    #[inline(never)]
    fn finish_open_frame(&self, queue: &mut Queue) {
        self.drain(queue);
        self.seal_open_frame(queue);
    }

    /// Sends in order until the lane refuses.
    #[inline]
    fn drain(&self, queue: &mut Queue) {
        if !queue.entries.is_empty() && !self.drain_entries(queue) {
            return;
        }
        if !queue.open.bytes.is_empty() {
            if !self.send_frame(&queue.open) {
                return;
            }
            queue.open.bytes.clear();
            let count = std::mem::take(&mut queue.open.completions);
            self.complete(queue, count);
        }
        self.is_backed_up.set(queue.rdma.is_some());
    }

    /// True if all have left.
    #[inline(never)]
    fn drain_entries(&self, queue: &mut Queue) -> bool {
        while let Some(entry) = queue.entries.front_mut() {
            let has_left = match entry {
                Entry::Frame(frame) => self.send_frame(frame),
                Entry::Payload { payload: Payload { framing, head, body }, sent, .. } => {
                    let send = |id, parts: [Buffer; 3]| self.send_parts(id, parts);
                    framing.split(head.buffer(), body.buffer(), self.max_frame, sent, send)
                }
                &mut Entry::InPlace(InPlace { id, ref frame, ref bytes, stays_until_received }) => {
                    let payload =
                        LongPayload { id, frame, bytes: bytes.buffer(), stays_until_received };
                    self.post(|connection| connection.send_in_place(&payload))
                }
            };
            match has_left.then(|| queue.entries.pop_front()).flatten() {
                None => return false,
                Some(Entry::Frame(Frame { bytes, completions, .. })) => {
                    self.outbound.refund(bytes.len());
                    self.outbound.return_buffer(bytes);
                    self.complete(queue, completions);
                }
                Some(Entry::Payload { has_completion, .. }) => {
                    self.complete(queue, has_completion.into())
                }
                Some(Entry::InPlace(_)) => {}
            }
        }
        true
    }

    #[inline(always)]
    fn send_frame(&self, frame: &Frame) -> bool {
        self.try_send_unordered(frame.id, Buffer::from(&frame.bytes[..]), Buffer::EMPTY)
    }

    fn send_parts(&self, id: u8, parts: [Buffer; 3]) -> bool {
        match parts {
            [none, head, body] | [head, none, body] if none.is_empty() => {
                self.try_send_unordered(id, head, body)
            }
            _ => self.post(|connection| {
                connection.send_packed(id, parts.iter().map(|p| p.len()).sum(), &mut |mut frame| {
                    parts.iter().for_each(|&part| frame.take(part.len()).copy_from(part));
                })
            }),
        }
    }

    #[inline(always)]
    fn complete(&self, queue: &mut Queue, count: usize) {
        for _ in 0..count {
            let (completion, weight) = queue.completions.pop_front().expect("they were counted");
            self.outbound.refund(weight);
            self.outbound.deferred.complete(completion, None);
        }
    }
}
