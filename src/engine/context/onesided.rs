//! Chooses how each put, get and atomic is done.

use super::{Context, Pending};
use crate::engine::counters::Counter;
use crate::engine::{Fault, Host, Peer, tuning};
use crate::select::Atomics;
use crate::uct::Span;
use crate::wire::{Atomic, Handle, Target};

#[derive(Clone, Copy, Debug)]
pub enum Operation {
    Put(Span),
    Get(Span),
    /// The span takes the old value, unless it is empty.
    Atomic(Atomic, Span),
}

impl Operation {
    /// How many of the target's bytes it touches.
    #[inline]
    pub(super) fn extent(&self) -> usize {
        match self {
            Self::Put(span) | Self::Get(span) => span.len(),
            Self::Atomic(atomic, _) => atomic.width.bytes(),
        }
    }
}

/// An operation, and where in a peer's registration it acts.
#[derive(Clone, Copy, Debug)]
pub struct Transfer<'a> {
    pub operation: Operation,
    pub address: u64,
    pub handle: &'a Handle,
}

impl Transfer<'_> {
    #[inline]
    pub(super) fn target(&self) -> Target {
        Target { region: self.handle.region, address: self.address }
    }

    #[inline(always)]
    fn out_of_range(self, peer: &Peer) -> Fault {
        let len = self.operation.extent() as u64;
        Fault::OutOfRange { peer: peer.name, address: self.address, len }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refused {
    /// Too many operations are unfinished. Try again after progress.
    Full,
    /// The host has been told of a fault.
    Failed,
}

impl<H: Host> Context<H> {
    /// Starts an operation. The host's `done` follows if there is a token, perhaps before this returns.
    ///
    /// In software, puts and gets wait for company until the next progress. An atomic leaves at once and
    /// takes them along, because the host releases a lock with one and returns without progress.
    #[inline(always)]
    pub fn start(
        &self,
        peer: &Peer,
        transfer: Transfer,
        done: Option<H::Done>,
    ) -> Result<(), Refused> {
        self.start_with(peer, transfer, done, matches!(transfer.operation, Operation::Atomic(..)))
    }

    /// One that `hurries` waits for no company.
    #[inline(always)]
    pub(super) fn start_with(
        &self,
        peer: &Peer,
        mut transfer: Transfer,
        done: Option<H::Done>,
        hurries: bool,
    ) -> Result<(), Refused> {
        let len = transfer.operation.extent();
        if !transfer.handle.covers(transfer.address, len as u64) {
            if transfer.handle.is_attached() {
                transfer.handle = &Handle::ANY_ATTACHED;
            } else if len > 0 {
                return self.refuse(transfer.out_of_range(peer));
            }
        }
        let counters = self.counters();
        let (count, bytes) = match transfer.operation {
            Operation::Put(_) => (Counter::Puts, Counter::PutBytes),
            Operation::Get(_) => (Counter::Gets, Counter::GetBytes),
            Operation::Atomic(atomic, _) => {
                counters.add(Counter::Atomics, 1);
                return self.start_atomic(peer, transfer, atomic, done, hurries);
            }
        };
        if self.unfinished() >= tuning::OPERATIONS {
            return Err(Refused::Full);
        }
        counters.add(count, 1);
        counters.add(bytes, len);
        if peer.is_self || len == 0 {
            return self.do_here(peer, transfer, done);
        }
        let pending = Pending { is_message: transfer.handle.is_message != 0, ..self.begin(done) };
        if peer.has_rails() && transfer.handle.key_mask != 0 {
            self.start_on_rails(peer, transfer, pending);
        } else if len >= tuning::COPY_FROM && peer.copies() {
            self.start_copy(peer, transfer, pending);
        } else {
            self.start_in_software(peer, transfer.operation, transfer.target(), pending, hurries);
        }
        Ok(())
    }

    /// Never refused for lack of room: the host starts atomics from inside completions.
    #[inline]
    fn start_atomic(
        &self,
        peer: &Peer,
        transfer: Transfer,
        atomic: Atomic,
        done: Option<H::Done>,
        hurries: bool,
    ) -> Result<(), Refused> {
        match peer.route.atomics {
            native @ Atomics::Native { lanes, key_slot, .. }
                if native.is_native(atomic.width, transfer.address) =>
            {
                let Some((lanes, key)) = lanes.zip(transfer.handle.key(key_slot)) else {
                    let unreachable = Fault::AtomicsOutOfReach(peer.name);
                    return self.refuse(if transfer.handle.len == 0 {
                        transfer.out_of_range(peer)
                    } else {
                        unreachable
                    });
                };
                self.start_native_atomic(peer, lanes, key, transfer, self.begin(done));
            }
            _ if peer.is_self => return self.do_here(peer, transfer, done),
            _ => self.start_in_software(
                peer,
                transfer.operation,
                transfer.target(),
                self.begin(done),
                hurries,
            ),
        }
        Ok(())
    }

    #[inline(always)]
    fn begin(&self, done: Option<H::Done>) -> Pending<H> {
        Pending { done, epoch: self.ledger.borrow_mut().begin(), is_message: false }
    }

    /// An operation on this process's own memory, or on no memory.
    #[inline(never)]
    fn do_here(
        &self,
        peer: &Peer,
        transfer: Transfer,
        done: Option<H::Done>,
    ) -> Result<(), Refused> {
        let (service, target) = (&self.shared.service, transfer.target());
        let found = match transfer.operation {
            Operation::Put(span) | Operation::Get(span) if span.is_empty() => Some(()),
            Operation::Put(from) => {
                service.find(target, from.len(), true).map(|to| to.copy_from(from))
            }
            Operation::Get(into) => {
                service.find(target, into.len(), false).map(|from| into.copy_from(from))
            }
            Operation::Atomic(atomic, into) => service
                .atomic(target, atomic)
                .map(|old| into.write(&old.to_le_bytes()[..into.len()])),
        };
        if found.is_none() {
            return self.refuse(transfer.out_of_range(peer));
        }
        if let Some(done) = done {
            self.shared.host.done(done);
        }
        Ok(())
    }

    #[cold]
    fn refuse(&self, fault: Fault) -> Result<(), Refused> {
        self.shared.host.fail(&fault, true);
        Err(Refused::Failed)
    }
}
