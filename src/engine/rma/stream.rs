//! A stream: one context's requests to one peer's service, and the replies that it awaits.
//!
//! The service answers in order, so a reply only counts finished requests and carries what they fetched.

use super::path::Operation;
use crate::engine::endpoint::{Endpoint, InPlace, Payload, SendMode};
use crate::engine::error::Error;
use crate::engine::scope::{InFlight, Operations};
use crate::engine::tuning;
use crate::mem::{Buffer, BufferMut, Lent, LentMut};
use crate::proto::wire::{Framing, Handle, Malformed, Replies, Request, SenderId, Target, id};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use zerocopy::IntoBytes;

pub struct Job {
    pub operation: Operation,
    pub target: Target,
    pub in_flight: InFlight,
}

/// One request that has been sent or queued.
struct Awaited {
    /// The bytes that the reply has for it.
    fetched: u32,
    /// The credits that it takes, which count bytes.
    charge: u32,
    into: Destination,
    /// Only the last request of an operation has it.
    in_flight: Option<InFlight>,
}

enum Destination {
    /// Takes as many of the fetched bytes as it has.
    Contiguous(LentMut),
    /// The reply's payload is read straight into it.
    Payload(LentMut),
}

/// Stands for the fetched bytes of a get until its payload starts. No frame has that many, so a reply
/// without the payload is refused.
const AWAITS_PAYLOAD: u32 = u32::MAX;

const NOWHERE: Destination = Destination::Contiguous(Lent::EMPTY);

pub struct Stream {
    pub endpoint: Rc<Endpoint>,
    sender: SenderId,
    /// Whether long puts and gets travel as payloads, in place.
    has_payloads: bool,
    awaited: VecDeque<Awaited>,
    /// What waits for credits, and all that was started after it.
    waiting: VecDeque<Job>,
    /// The charges of the awaited requests. The target copies what it cannot send at once, so without
    /// this bound a large get could take all its memory.
    credits_used: usize,
    /// Set once the stream has ended.
    error: Option<Arc<Error>>,
    operations: Rc<Operations>,
}

impl Stream {
    pub fn new(
        endpoint: Rc<Endpoint>,
        sender: SenderId,
        has_payloads: bool,
        operations: Rc<Operations>,
    ) -> Self {
        let (awaited, waiting, credits_used, error) = Default::default();
        Self { endpoint, sender, has_payloads, awaited, waiting, credits_used, error, operations }
    }

    #[inline(always)]
    pub fn start(&mut self, job: Job, mode: SendMode) {
        if !self.waiting.is_empty() || self.error.is_some() {
            self.wait(job);
        } else if let Some(rest) = self.issue(job) {
            self.wait(rest);
        }
        self.endpoint.send_queued(mode);
    }

    #[inline(never)]
    fn wait(&mut self, job: Job) {
        match &self.error {
            Some(error) if self.endpoint.should_report(true) => {
                self.operations.fail_and_report(job.in_flight, error.clone())
            }
            Some(error) => self.operations.fail(job.in_flight, error),
            None => self.waiting.push_back(job),
        }
    }

    #[inline(never)]
    fn issue_waiting(&mut self) {
        while let Some(job) = self.waiting.pop_front() {
            if let Some(rest) = self.issue(job) {
                self.waiting.push_front(rest);
                break;
            }
        }
        self.endpoint.send_queued(SendMode::Now);
    }

    /// Turns an operation into requests. Returns the part for which there are no credits.
    #[inline(always)]
    fn issue(&mut self, Job { operation, target, in_flight }: Job) -> Option<Job> {
        let (fetched, into) = match operation {
            Operation::Put(from) => {
                self.put(from, target);
                (0, NOWHERE)
            }
            Operation::Atomic(atomic, into) => {
                self.request(Request::Atomic(atomic), target);
                (atomic.width.bytes() as u32, Destination::Contiguous(into))
            }
            Operation::Get(into) => return self.get(into, target, in_flight),
        };
        self.awaited.push_back(Awaited { fetched, charge: 0, into, in_flight: Some(in_flight) });
        None
    }

    /// A small put is copied into the open frame. A long one leaves from where it lies.
    #[inline(always)]
    fn put(&mut self, from: Lent, target: Target) {
        let (sender, len) = (self.sender, Request::HEAD + from.len());
        if from.len() <= tuning::SMALL && size_of::<SenderId>() + len <= self.endpoint.max_frame {
            self.endpoint.aggregate(
                id::REQUESTS,
                sender.as_bytes(),
                len,
                #[inline(always)]
                |frame| {
                    Buffer::from(&Request::put_head(target, from.len(), true)[..]).append_to(frame);
                    from.buffer().append_to(frame);
                },
            );
        } else if self.is_in_place(from.len(), target) {
            self.put_in_place(from, target);
        } else {
            let framing = Framing::Put { sender, target };
            self.endpoint.send_payload(Payload { framing, head: Lent::EMPTY, body: from }, None);
        }
    }

    #[inline(always)]
    fn is_in_place(&self, len: usize, target: Target) -> bool {
        self.has_payloads && len >= tuning::IN_PLACE_FROM && target.region & Handle::ON_DEVICE == 0
    }

    /// It adds all of its requests to `awaited` but the last, which `issue` adds with the operation.
    #[inline(never)]
    fn put_in_place(&mut self, mut rest: Lent, mut target: Target) {
        while !rest.is_empty() {
            let (bytes, mut frame) = (rest.take(Request::MAX_LEN), self.sender.as_bytes().to_vec());
            Request::PutInPlace { len: bytes.len() as u32 }.append(target, &mut frame);
            target.address += bytes.len() as u64;
            // OpenSHMEM's blocking put gives its source back as soon as the lane has taken it.
            self.endpoint.send_in_place(InPlace {
                id: id::REQUESTS,
                frame,
                bytes,
                stays_until_received: false,
            });
            if !rest.is_empty() {
                self.awaited.push_back(Awaited {
                    fetched: 0,
                    charge: 0,
                    into: NOWHERE,
                    in_flight: None,
                });
            }
        }
    }

    /// Each request asks for what one reply can hold, unless the bytes come as a payload.
    #[inline(always)]
    fn get(&mut self, mut rest: LentMut, mut target: Target, in_flight: InFlight) -> Option<Job> {
        loop {
            let is_in_place = self.is_in_place(rest.len(), target);
            if !is_in_place && self.credits_used >= tuning::STREAM_CREDITS {
                return Some(Job { operation: Operation::Get(rest), target, in_flight });
            }
            let into = rest.take(if is_in_place { Request::MAX_LEN } else { self.max_fetched() });
            let len = into.len() as u32;
            let (request, fetched, into) = match is_in_place {
                true => (Request::GetInPlace { len }, AWAITS_PAYLOAD, Destination::Payload(into)),
                false => (Request::Get { len }, len, Destination::Contiguous(into)),
            };
            self.request(request, target);
            let charge = if is_in_place { 0 } else { len };
            self.credits_used += charge as usize;
            let awaited = Awaited { fetched, charge, into, in_flight: None };
            if rest.is_empty() {
                self.awaited.push_back(Awaited { in_flight: Some(in_flight), ..awaited });
                return None;
            }
            self.awaited.push_back(awaited);
            target.address += u64::from(len);
        }
    }

    #[inline(always)]
    pub fn request(&self, request: Request, target: Target) {
        let append = |frame: &mut _| request.append(target, frame);
        self.endpoint.aggregate(id::REQUESTS, self.sender.as_bytes(), Request::LONGEST, append);
    }

    #[inline]
    fn max_fetched(&self) -> usize {
        self.endpoint.max_frame - size_of::<Replies>()
    }

    /// Gives `fill` the buffer of the oldest request, if that is a get which awaits a payload of this length.
    pub fn place(&mut self, len: usize, fill: &mut dyn FnMut(BufferMut)) {
        if let Some(Awaited { fetched, into: Destination::Payload(into), .. }) =
            self.awaited.front_mut()
            && into.len() == len
        {
            *fetched = 0;
            fill(into.buffer());
        }
    }

    /// Checks a whole reply before it stores any of it.
    #[inline]
    pub fn receive_replies(&mut self, finished: usize, fetched: &[u8]) -> Result<(), Malformed> {
        let expected =
            |count| self.awaited.range(..count).map(|one| one.fetched as usize).sum::<usize>();
        if finished > self.awaited.len() || expected(finished) != fetched.len() {
            // A lost peer's last replies may come after their requests have failed.
            return self.error.as_ref().map(drop).ok_or(Malformed::Field("reply"));
        }
        let mut fetched = Buffer::from(fetched);
        for _ in 0..finished {
            let awaited = self.awaited.pop_front().expect("the count was checked");
            let bytes = fetched.take(awaited.fetched as usize);
            match awaited.into {
                Destination::Contiguous(into) if into.is_empty() => {}
                Destination::Contiguous(into) => {
                    into.buffer().copy_from(bytes.slice(0, into.len()))
                }
                Destination::Payload(_) => {}
            }
            self.credits_used -= awaited.charge as usize;
            if let Some(in_flight) = awaited.in_flight {
                self.operations.finish(in_flight);
            }
        }
        if !self.waiting.is_empty() {
            self.issue_waiting();
        }
        Ok(())
    }

    #[inline]
    pub fn has_sent_all(&self, but_for_open_frame: bool) -> bool {
        self.waiting.is_empty() && self.endpoint.has_sent_all(but_for_open_frame)
    }

    /// Fails all unfinished operations, and any later one. True if there were any.
    #[cold]
    pub fn end(&mut self, error: &Arc<Error>) -> bool {
        self.error.get_or_insert_with(|| error.clone());
        // A queued put borrows its source, which the client may free once the operation has failed.
        self.endpoint.cancel_payloads();
        let awaited = std::mem::take(&mut self.awaited).into_iter().filter_map(|one| one.in_flight);
        let waiting = std::mem::take(&mut self.waiting).into_iter().map(|job| job.in_flight);
        self.credits_used = 0;
        awaited.chain(waiting).map(|in_flight| self.operations.fail(in_flight, error)).count() > 0
    }
}
