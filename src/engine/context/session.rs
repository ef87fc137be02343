//! One origin's stream of software requests to one target, and the replies that it awaits.

use super::{Operation, Pending};
use crate::engine::port::Link;
use crate::engine::{Host, tuning};
use crate::uct::Span;
use crate::wire::{Malformed, Replies, Request, Sender, Target, id};
use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;
use zerocopy::IntoBytes;

const HEADER: usize = size_of::<Sender>();

/// An operation, or what is left of one, that is in no frame yet.
pub struct Job<H: Host> {
    pub operation: Operation,
    pub target: Target,
    pub pending: Option<Pending<H>>,
}

/// One request. The last of an operation holds its `pending`.
struct Awaited<H: Host> {
    /// The reply has `len` bytes for it, which go to `into` unless that is empty.
    len: usize,
    into: Span,
    pending: Option<Pending<H>>,
}

pub struct Session<H: Host> {
    pub link: Rc<Link>,
    /// Sent before anything else, and then dropped.
    greeting: Option<Vec<u8>>,
    /// The sender, then requests.
    frame: Vec<u8>,
    frame_limit: usize,
    /// Whether large gets can skip the frames.
    pushes: bool,
    jobs: VecDeque<Job<H>>,
    awaited: VecDeque<Awaited<H>>,
    owed: usize,
    pub listed: bool,
    /// The port's count of polls at the last operation that asked.
    pub last_poll: Cell<Option<u32>>,
}

impl<H: Host> Session<H> {
    pub fn new(link: Rc<Link>, sender: Sender, greeting: Vec<u8>, pushes: bool) -> Self {
        let (frame, frame_limit) =
            (sender.as_bytes().to_vec(), link.frame.min(tuning::SHARED_FRAME));
        let (jobs, awaited) = (VecDeque::new(), VecDeque::new());
        Self {
            link,
            greeting: Some(greeting),
            frame,
            frame_limit,
            pushes,
            jobs,
            awaited,
            owed: 0,
            listed: false,
            last_poll: Cell::new(None),
        }
    }

    /// Whether every operation has left, or is in the open frame if that `may_wait`.
    #[inline]
    pub fn is_under_way(&self, may_wait: bool) -> bool {
        self.greeting.is_none()
            && self.jobs.is_empty()
            && (may_wait || self.frame.len() == HEADER)
            && !self.link.has_backlog()
    }

    /// Drops every request after the link has failed, and returns the unfinished operations.
    #[cold]
    pub fn clear(&mut self) -> Vec<Pending<H>> {
        self.frame.truncate(HEADER);
        self.owed = 0;
        let awaited = self.awaited.drain(..).map(|awaited| awaited.pending);
        awaited.chain(self.jobs.drain(..).map(|job| job.pending)).flatten().collect()
    }

    #[inline(always)]
    pub fn submit(&mut self, mut job: Job<H>) {
        if !(self.jobs.is_empty() && self.advance(&mut job)) {
            self.jobs.push_back(job);
        }
    }

    /// Sends all that the link and the window allow. True if nothing is left.
    #[inline]
    pub fn pump(&mut self) -> bool {
        while let Some(mut job) = self.jobs.pop_front() {
            if !self.advance(&mut job) {
                self.jobs.push_front(job);
                break;
            }
        }
        self.ship() && self.jobs.is_empty()
    }

    /// Turns a job into requests. False if part of it has to wait.
    #[inline(always)]
    fn advance(&mut self, job: &mut Job<H>) -> bool {
        match job.operation {
            Operation::Put(from)
                if from.len() <= tuning::SMALL
                    && HEADER + Request::HEAD + from.len() <= self.frame_limit =>
            {
                self.append(
                    job,
                    Request::Put(from.bytes()),
                    Request::HEAD + from.len(),
                    0,
                    Span::EMPTY,
                    true,
                )
            }
            Operation::Put(from) => self.advance_put(job, from),
            Operation::Get(into) => self.advance_get(job, into),
            Operation::Atomic(atomic, into) => self.append(
                job,
                Request::Atomic(atomic),
                Request::LONGEST,
                atomic.width.bytes(),
                into,
                true,
            ),
        }
    }

    /// Adds a request of at most `size` bytes to the frame. Its reply has `len` bytes.
    #[inline(always)]
    fn append(
        &mut self,
        job: &mut Job<H>,
        request: Request,
        size: usize,
        len: usize,
        into: Span,
        last: bool,
    ) -> bool {
        if self.frame.len() + size > self.frame_limit && !self.ship() {
            return false;
        }
        request.append(job.target, &mut self.frame);
        self.owed += len;
        self.awaited.push_back(Awaited { len, into, pending: job.pending.take_if(|_| last) });
        true
    }

    #[inline]
    fn advance_get(&mut self, job: &mut Job<H>, mut rest: Span) -> bool {
        while !rest.is_empty() {
            let pushed = self.pushes && rest.len() >= tuning::PUSH_FROM;
            let into = rest.take(if pushed {
                Request::MAX_LEN
            } else {
                self.link.frame - size_of::<Replies>()
            });
            let (len, last) = (into.len() as u32, rest.is_empty());
            let appended = if pushed {
                self.append(
                    job,
                    Request::Push { len, to: into.address() },
                    Request::LONGEST,
                    0,
                    Span::EMPTY,
                    last,
                )
            } else {
                self.owed < tuning::OWED
                    && self.append(job, Request::Get { len }, Request::HEAD, into.len(), into, last)
            };
            if !appended {
                return false;
            }
            job.operation = Operation::Get(rest);
            job.target.address += u64::from(len);
        }
        true
    }

    /// A long put leaves from where it lies, in frames of its own.
    #[inline(never)]
    fn advance_put(&mut self, job: &mut Job<H>, mut rest: Span) -> bool {
        if !self.ship() {
            return false;
        }
        while !rest.is_empty() {
            let from = rest.take(self.link.frame - HEADER - Request::HEAD);
            let mut head = [0; HEADER + Request::HEAD];
            head[..HEADER].copy_from_slice(&self.frame);
            head[HEADER..].copy_from_slice(&Request::put_head(job.target, from.len()));
            if !self.send(&head, from.bytes()) {
                return false;
            }
            self.awaited.push_back(Awaited {
                len: 0,
                into: Span::EMPTY,
                pending: job.pending.take_if(|_| rest.is_empty()),
            });
            job.operation = Operation::Put(rest);
            job.target.address += from.len() as u64;
        }
        true
    }

    /// Sends the frame. True if it is empty afterwards.
    #[inline]
    pub fn ship(&mut self) -> bool {
        if let Some(greeting) = &self.greeting {
            if !self.link.post(|endpoint| endpoint.send(id::GREETING, greeting, &[])) {
                return false;
            }
            self.greeting = None;
        }
        if self.frame.len() > HEADER && !self.send(&self.frame, &[]) {
            return false;
        }
        self.frame.truncate(HEADER);
        true
    }

    #[inline]
    fn send(&self, head: &[u8], body: &[u8]) -> bool {
        let sent = self.link.post(|endpoint| endpoint.send(id::REQUESTS, head, body));
        if sent {
            self.link.wake();
        }
        sent
    }

    /// Checks a whole reply before it stores any of it.
    #[inline]
    pub fn absorb(
        &mut self,
        finished: usize,
        mut fetched: &[u8],
        mut finish: impl FnMut(Pending<H>),
    ) -> Result<(), Malformed> {
        if finished > self.awaited.len()
            || self.awaited.range(..finished).map(|awaited| awaited.len).sum::<usize>()
                != fetched.len()
        {
            return Err(Malformed::Field("reply"));
        }
        self.owed -= fetched.len();
        for _ in 0..finished {
            let Awaited { len, into, pending } =
                self.awaited.pop_front().expect("the count was checked");
            into.write(&fetched[..into.len()]);
            fetched = &fetched[len..];
            if let Some(pending) = pending {
                finish(pending);
            }
        }
        Ok(())
    }
}
