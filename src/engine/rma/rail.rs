//! A rail: one NIC's endpoint to a peer, and the puts, gets and atomics that are posted on it.
//!
//! No completion of a put says that its bytes are in the target's memory. So each run of puts is
//! followed by a read of the last byte, which the target's NIC answers only after them.

use super::path::Operation;
use crate::engine::endpoint::{Endpoint, PendingOps};
use crate::engine::error::Error;
use crate::engine::scope::{InFlight, Operations};
use crate::lane::{self, CompletionHandler, Posted};
use crate::mem::{Atomic, AtomicOp};
use crate::proto::select::{AtomicCode, Caps, Sizes};
use crate::uct::{self, MemoryHandle, Notify, Remote, RemoteKey};
use slab::Slab;
use std::cell::{OnceCell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

/// An operation, which its parts share. It ends when the last of them is dropped.
pub struct Whole {
    in_flight: Option<InFlight>,
    error: OnceCell<Arc<Error>>,
    operations: Rc<Operations>,
}

impl Whole {
    pub fn new(in_flight: InFlight, operations: Rc<Operations>) -> Rc<Self> {
        Rc::new(Self { in_flight: Some(in_flight), error: OnceCell::new(), operations })
    }

    pub fn fail(&self, error: &Arc<Error>) {
        self.error.get_or_init(|| error.clone());
    }
}

impl Drop for Whole {
    fn drop(&mut self) {
        match (self.in_flight.take(), self.error.get()) {
            (Some(in_flight), None) => self.operations.finish(in_flight),
            (Some(in_flight), Some(error)) => self.operations.fail(in_flight, error),
            (None, _) => {}
        }
    }
}

/// One rail's share of an operation.
pub struct Part {
    pub operation: Operation,
    pub address: u64,
    pub key: Rc<RemoteKey>,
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
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    unposted: VecDeque<Part>,
    /// Puts that are posted, and have no read after them yet.
    unconfirmed: Vec<Part>,
    /// What each completion that UCT owes us stands for.
    posted: Slab<Awaited>,
    /// Whether the rail is in its endpoint's queue.
    is_queued: bool,
}

enum Awaited {
    /// An atomic, or a get or a piece of one.
    One(Part),
    /// The read after these puts.
    Puts(Vec<Part>),
}

impl Rail {
    pub fn new(endpoint: Rc<Endpoint>) -> Rc<Self> {
        Rc::new(Self { endpoint, state: RefCell::default() })
    }

    /// Posts a part now if it can. The read after a put waits for the next progress, so that a run of
    /// puts needs only one.
    pub fn start(self: &Rc<Self>, part: Part) {
        let mut state = self.state.borrow_mut();
        state.unposted.push_back(part);
        self.post_parts(&mut state);
        let has_more = !(state.unposted.is_empty() && state.unconfirmed.is_empty());
        if has_more && !std::mem::replace(&mut state.is_queued, true) {
            drop(state);
            self.endpoint.add_pending_rdma(self.clone());
        }
    }

    pub fn has_posted_all(&self) -> bool {
        self.state.borrow().unposted.is_empty()
    }

    /// Fails the parts that UCT does not hold. It completes the others itself, with an error.
    pub fn abandon(&self, error: &Arc<Error>) -> bool {
        let state = &mut *self.state.borrow_mut();
        state.is_queued = false;
        let parts =
            std::mem::take(&mut state.unposted).into_iter().chain(state.unconfirmed.drain(..));
        parts.map(|part| part.whole.fail(error)).count() + state.posted.len() > 0
    }

    fn notify(self: &Rc<Self>, posted: &Slab<Awaited>) -> Notify {
        Notify(Rc::downgrade(self) as _, posted.vacant_key())
    }

    fn post_parts(self: &Rc<Self>, State { unposted, unconfirmed, posted, .. }: &mut State) {
        while let Some(mut part) = unposted.pop_front() {
            let mut len = 0;
            if !self.endpoint.post_uct(|uct| part.post_next(uct, self.notify(posted), &mut len)) {
                return unposted.push_front(part);
            }
            part.done += len;
            let is_whole = part.done == part.operation.extent();
            match &mut part.operation {
                Operation::Put(_) if is_whole => unconfirmed.push(part),
                Operation::Put(_) => unposted.push_front(part),
                Operation::Get(rest) if !is_whole => {
                    let operation = Operation::Get(rest.take(len));
                    let (key, memory, whole) =
                        (part.key.clone(), part.memory.clone(), part.whole.clone());
                    posted.insert(Awaited::One(Part { operation, key, memory, whole, ..part }));
                    unposted.push_front(Part {
                        address: part.address + len as u64,
                        done: 0,
                        ..part
                    });
                }
                Operation::Get(_) | Operation::Atomic(..) => _ = posted.insert(Awaited::One(part)),
            }
        }
    }
}

impl PendingOps for Rail {
    fn resume(self: Rc<Self>, endpoint: &Endpoint) -> bool {
        let state = &mut *self.state.borrow_mut();
        self.post_parts(state);
        if let Some(Part { address, done, key, .. }) = state.unconfirmed.last() {
            let last_byte = Remote { address: address + *done as u64 - 1, key };
            if endpoint.post_uct(|uct| uct.read_back(last_byte, self.notify(&state.posted))) {
                state.posted.insert(Awaited::Puts(std::mem::take(&mut state.unconfirmed)));
            }
        }
        state.is_queued = !(state.unposted.is_empty() && state.unconfirmed.is_empty());
        !state.is_queued
    }
}

impl CompletionHandler for Rail {
    fn completed(self: Rc<Self>, key: usize, result: Result<u64, lane::Error>) {
        let awaited = self.state.borrow_mut().posted.remove(key);
        match (awaited, result.map_err(|cause| self.endpoint.fail_operation(cause))) {
            (Awaited::One(part), Err(error)) => part.whole.fail(&error),
            (Awaited::Puts(parts), Err(error)) => {
                parts.iter().for_each(|part| part.whole.fail(&error))
            }
            (Awaited::One(part), Ok(old)) => {
                if let Operation::Atomic(atomic, into) = &part.operation {
                    if own_code(*atomic, self.endpoint.caps()).is_none() && old != part.guess {
                        return self.start(Part { guess: old, done: 0, ..part });
                    }
                    into.buffer().write_word(old);
                }
            }
            (Awaited::Puts(_), Ok(_)) => {}
        }
    }
}

impl Part {
    /// Posts the next piece, and sets `len` to its length.
    fn post_next(&self, uct: &uct::Endpoint, notify: Notify, len: &mut usize) -> Posted {
        let (caps, rest) = (uct.caps(), self.operation.extent() - self.done);
        let remote = Remote { address: self.address + self.done as u64, key: &self.key };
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
                let (code, operands) = match (own_code(atomic, caps), atomic.op) {
                    (Some(code), AtomicOp::CompareSwap(expected)) => {
                        (code, (atomic.operand, expected))
                    }
                    (Some(code), _) => (code, (atomic.operand, 0)),
                    (None, _) => (AtomicCode::CompareSwap, (atomic.apply(self.guess), self.guess)),
                };
                uct.atomic((code, atomic.width), operands, remote, notify)
            }
        }
    }
}

/// The NIC's own operation, if it has one. Any other is a loop of compare-and-swap.
fn own_code(atomic: Atomic, caps: &Caps) -> Option<AtomicCode> {
    let code = match atomic.op {
        AtomicOp::Add => AtomicCode::Add,
        AtomicOp::And => AtomicCode::And,
        AtomicOp::Or => AtomicCode::Or,
        AtomicOp::Xor => AtomicCode::Xor,
        AtomicOp::Swap => AtomicCode::Swap,
        AtomicOp::CompareSwap(_) => AtomicCode::CompareSwap,
    };
    caps.atomics(atomic.width).has(code).then_some(code)
}
