//! A rail: one NIC's endpoint to a peer, and the puts, gets and atomics that are posted on it.
//!
//! No completion of a put says that its bytes are in the target's memory. So each run of puts is
//! followed by a read of the last byte, which the target's NIC answers only after them.

use super::outcome::{Mishap, Outcomes, UsedKey, Whole};
use super::path::Operation;
use super::stream::Job;
use crate::engine::endpoint::{Endpoint, PendingOps};
use crate::engine::tuning;
use crate::lane::{self, CompletionHandler, Posted};
use crate::mem::{Atomic, AtomicOp};
use crate::proto::select::{AtomicCode, Sizes};
use crate::uct::{self, MemoryHandle, Notify, Remote, RemoteKey};
use slab::Slab;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

/// A peer's key, as it travels and as UCT takes it.
pub struct Key {
    pub packed: UsedKey,
    pub unpacked: RemoteKey,
}

/// One rail's share of an operation.
pub struct Part {
    pub operation: Operation,
    pub address: u64,
    pub key: Rc<Key>,
    /// The registration of the local buffer. Without one, UCT copies the bytes.
    pub memory: Option<Arc<MemoryHandle>>,
    /// How many bytes of a put or a get have been posted.
    pub done: usize,
    /// What a compare-and-swap loop expects the word to hold.
    pub guess: u64,
    pub whole: Rc<Whole>,
}

pub struct Rail {
    pub endpoint: Rc<Endpoint>,
    /// The longest put and get that take one post and no registration.
    short: (usize, usize),
    /// The key of the last operation, which the next is likely to have too.
    pub last_key: RefCell<Option<Rc<Key>>>,
    state: RefCell<State>,
    outcomes: Rc<Outcomes>,
}

#[derive(Default)]
struct State {
    unposted: VecDeque<Part>,
    /// The puts that are not known to have landed, oldest first. The last `unread` have no read after them.
    puts: VecDeque<Posting>,
    unread: usize,
    /// What each completion that UCT owes us stands for.
    posted: Slab<Awaited>,
    /// Whether the rail is in its endpoint's queue.
    is_queued: bool,
    /// Whether the last read was refused. On srd that waits for all earlier operations, so no more are added.
    is_read_due: bool,
}

/// What UCT has taken.
enum Posting {
    Short(Job, Rc<Key>),
    Part(Part),
}

enum Awaited {
    /// An atomic, or a get or a piece of one.
    One(Posting),
    /// The read after this many puts.
    Puts(usize),
}

impl Rail {
    pub fn new(endpoint: Rc<Endpoint>, outcomes: Rc<Outcomes>) -> Rc<Self> {
        let short = |bcopy: usize| bcopy.min(tuning::REGISTER_FROM - 1);
        let short = (short(endpoint.caps().put_bcopy), short(endpoint.caps().get_bcopy));
        Rc::new(Self {
            endpoint,
            short,
            last_key: RefCell::default(),
            state: RefCell::default(),
            outcomes,
        })
    }

    /// Posts an operation that needs no parts. It is handed back if it does, or cannot leave now.
    #[inline(always)]
    pub fn try_short(self: &Rc<Self>, job: Job, key: Rc<Key>) -> Option<Job> {
        let state = &mut *self.state.borrow_mut();
        let remote = Remote { address: job.target.address, key: &key.unpacked };
        let (endpoint, notify) = (&self.endpoint, || self.notify(&state.posted));
        let was_posted = state.unposted.is_empty()
            && !state.is_read_due
            && match &job.operation {
                Operation::Put(from) => {
                    from.len() <= self.short.0
                        && endpoint.post_uct(|uct| uct.put_bcopy(from.buffer(), remote))
                }
                Operation::Get(into) => {
                    // SAFETY: the job, with its loan, is kept until the event.
                    let get = |uct: &uct::Endpoint| unsafe {
                        uct.get(into.buffer(), None, remote, notify())
                    };
                    into.len() <= self.short.1 && endpoint.post_uct(get)
                }
                &Operation::Atomic(atomic, _) => {
                    endpoint.caps().code_for(atomic).is_some()
                        && endpoint.post_uct(|uct| post_atomic(uct, (atomic, 0), remote, notify()))
                }
            };
        if !was_posted {
            return Some(job);
        }
        if let Operation::Put(_) = job.operation {
            state.add_put(Posting::Short(job, key));
            self.stay_queued(state);
        } else {
            state.posted.insert(Awaited::One(Posting::Short(job, key)));
        }
        None
    }

    /// Posts a part now if it can. The read after a put waits for the next progress, so that a run of
    /// puts needs only one.
    pub fn start(self: &Rc<Self>, part: Part) {
        let state = &mut *self.state.borrow_mut();
        state.unposted.push_back(part);
        self.post_parts(state);
        if state.has_work() {
            self.stay_queued(state);
        }
    }

    #[inline(always)]
    fn stay_queued(self: &Rc<Self>, state: &mut State) {
        if !std::mem::replace(&mut state.is_queued, true) {
            self.endpoint.add_pending_rdma(self.clone());
        }
    }

    pub fn has_posted_all(&self) -> bool {
        self.state.borrow().unposted.is_empty()
    }

    /// Once the endpoint has broken, gives up all that awaits no completion. UCT completes the rest itself.
    /// True if anything was unfinished.
    #[cold]
    pub fn abandon(&self) -> bool {
        let state = &mut *self.state.borrow_mut();
        let had_any = state.has_work() || !state.posted.is_empty();
        let first_unread = state.puts.len() - std::mem::take(&mut state.unread);
        state.puts.drain(first_unread..).for_each(|put| self.lose(put));
        for part in state.unposted.drain(..) {
            part.whole
                .note(Mishap::new(&self.endpoint, (part.done > 0).then_some(part.key.packed)));
        }
        state.is_queued = false;
        had_any
    }

    #[cold]
    fn lose(&self, posting: Posting) {
        let mishap = |key: &Key| Mishap::new(&self.endpoint, Some(key.packed));
        match posting {
            Posting::Short(job, key) => self.outcomes.recover(job, mishap(&key)),
            Posting::Part(part) => {
                let mut mishap = mishap(&part.key);
                let caps = self.endpoint.caps();
                let is_zcopy =
                    part.memory.is_some() && caps.get_zcopy.admits(part.operation.extent());
                mishap.may_still_land = caps.is_srd && is_zcopy;
                part.whole.note(mishap)
            }
        }
    }

    #[inline(always)]
    fn notify(self: &Rc<Self>, posted: &Slab<Awaited>) -> Notify {
        Notify(Rc::downgrade(self) as _, posted.vacant_key())
    }

    fn post_parts(self: &Rc<Self>, state: &mut State) {
        while !state.is_read_due
            && let Some(mut part) = state.unposted.pop_front()
        {
            let mut len = 0;
            if !self
                .endpoint
                .post_uct(|uct| part.post_next(uct, self.notify(&state.posted), &mut len))
            {
                return state.unposted.push_front(part);
            }
            part.done += len;
            let is_whole = part.done == part.operation.extent();
            match &mut part.operation {
                Operation::Put(_) if is_whole => state.add_put(Posting::Part(part)),
                Operation::Put(_) => state.unposted.push_front(part),
                Operation::Get(rest) if !is_whole => {
                    let operation = Operation::Get(rest.take(len));
                    let (key, memory, whole) =
                        (part.key.clone(), part.memory.clone(), part.whole.clone());
                    let piece = Part { operation, key, memory, whole, ..part };
                    state.posted.insert(Awaited::One(Posting::Part(piece)));
                    state.unposted.push_front(Part {
                        address: part.address + len as u64,
                        done: 0,
                        ..part
                    });
                }
                Operation::Get(_) | Operation::Atomic(..) => {
                    _ = state.posted.insert(Awaited::One(Posting::Part(part)))
                }
            }
        }
    }

    #[inline(always)]
    fn read_back(self: &Rc<Self>, state: &mut State) {
        let Some(last) = state.puts.back().filter(|_| state.unread > 0) else { return };
        let (end, key) = match last {
            Posting::Short(job, key) => (job.target.address + job.operation.extent() as u64, key),
            Posting::Part(part) => (part.address + part.done as u64, &part.key),
        };
        let last_byte = Remote { address: end - 1, key: &key.unpacked };
        state.is_read_due =
            !self.endpoint.post_uct(|uct| uct.read_back(last_byte, self.notify(&state.posted)));
        if !state.is_read_due {
            state.posted.insert(Awaited::Puts(std::mem::take(&mut state.unread)));
        }
    }

    fn finish_part(self: &Rc<Self>, part: Part, old: u64) {
        if let Operation::Atomic(atomic, into) = &part.operation {
            if self.endpoint.caps().code_for(*atomic).is_none() && old != part.guess {
                return self.start(Part { guess: old, done: 0, ..part });
            }
            into.buffer().write_word(old);
        }
    }

    #[inline(always)]
    fn finish(self: &Rc<Self>, posting: Posting, old: u64) {
        match posting {
            Posting::Short(Job { operation, in_flight, .. }, _) => {
                if let Operation::Atomic(_, into) = operation {
                    into.buffer().write_word(old);
                }
                self.outcomes.operations.finish(in_flight);
            }
            Posting::Part(part) => self.finish_part(part, old),
        }
    }
}

impl State {
    #[inline(always)]
    fn add_put(&mut self, put: Posting) {
        self.puts.push_back(put);
        self.unread += 1;
    }

    fn has_work(&self) -> bool {
        !self.unposted.is_empty() || self.unread > 0
    }
}

impl PendingOps for Rail {
    fn resume(self: Rc<Self>, endpoint: &Endpoint) -> bool {
        if endpoint.breakage().is_some() {
            self.abandon();
            return true;
        }
        let state = &mut *self.state.borrow_mut();
        if !state.unposted.is_empty() {
            if state.is_read_due {
                self.read_back(state);
            }
            self.post_parts(state);
        }
        self.read_back(state);
        state.is_queued = state.has_work();
        !state.is_queued
    }
}

impl CompletionHandler for Rail {
    fn completed(self: Rc<Self>, key: usize, result: Result<u64, lane::Error>) {
        let mut state = self.state.borrow_mut();
        match (state.posted.remove(key), result.map_err(|cause| self.endpoint.fail(cause.0))) {
            (Awaited::One(posting), Ok(old)) => {
                drop(state);
                self.finish(posting, old)
            }
            (Awaited::One(posting), Err(())) => self.lose(posting),
            // Reads may end in any order, so once one has failed, the others no longer say which puts landed.
            (Awaited::Puts(count), _) if self.endpoint.breakage().is_some() => {
                state.puts.drain(..count).for_each(|put| self.lose(put))
            }
            (Awaited::Puts(count), _) => {
                for _ in 0..count {
                    self.finish(state.puts.pop_front().expect("they were counted"), 0);
                }
            }
        }
    }
}

impl Part {
    /// Posts the next piece, and sets `len` to its length.
    fn post_next(&self, uct: &uct::Endpoint, notify: Notify, len: &mut usize) -> Posted {
        let (caps, rest) = (uct.caps(), self.operation.extent() - self.done);
        let remote = Remote { address: self.address + self.done as u64, key: &self.key.unpacked };
        let mut choose = |zcopy: Sizes, bcopy: usize| {
            let memory = self.memory.as_deref().filter(|_| zcopy.admits(rest.min(zcopy.max)));
            *len = rest.min(if memory.is_some() { zcopy.max } else { bcopy });
            (memory, *len)
        };
        match &self.operation {
            Operation::Put(from) => match choose(caps.put_zcopy, caps.put_bcopy) {
                (None, len) => uct.put_bcopy(from.buffer().slice(self.done, len), remote),
                // SAFETY: the part, with its loan and its registration, is kept until the read after it.
                (Some(memory), len) => unsafe {
                    uct.put_zcopy(from.buffer().slice(self.done, len), memory, remote)
                },
            },
            Operation::Get(into) => {
                let (memory, len) = choose(caps.get_zcopy, caps.get_bcopy);
                // SAFETY: this piece of the loan, and the registration, are kept until the event.
                unsafe { uct.get(into.buffer().slice(0, len), memory, remote, notify) }
            }
            &Operation::Atomic(atomic, _) => {
                *len = rest;
                post_atomic(uct, (atomic, self.guess), remote, notify)
            }
        }
    }
}

#[inline(always)]
fn post_atomic(
    uct: &uct::Endpoint,
    (atomic, guess): (Atomic, u64),
    on: Remote,
    notify: Notify,
) -> Posted {
    let (code, operands) = match (uct.caps().code_for(atomic), atomic.op) {
        (Some(code), AtomicOp::CompareSwap(expected)) => (code, (atomic.operand, expected)),
        (Some(code), _) => (code, (atomic.operand, 0)),
        (None, _) => (AtomicCode::CompareSwap, (atomic.apply(guess), guess)),
    };
    uct.atomic((code, atomic.width), operands, on, notify)
}
