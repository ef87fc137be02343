//! Accesses that the engine carries by itself: long puts and gets, and a NIC's atomics.

use super::error::Result;
use super::origin::{Locked, Window};
use super::request::Request;
use super::short::Short;
use super::target::claim;
use super::transfer::{Access, Layouts};
use crate::engine::{Completion, Operation, Refused, SendMode, Transfer};
use crate::mem::{Atomic, AtomicOp, Buffer, Layout, Lent, Operator, Width};
use std::sync::Arc;

const WORD: usize = 8;

impl Window {
    /// Starts a put or a get for each stretch that is contiguous on both sides.
    pub(super) fn start_direct(
        &self,
        offset: u64,
        access: &Access,
        layouts: &Layouts,
        request: Option<Request>,
    ) -> Result {
        let rank = access.rank;
        let (Access { kernel, size, from, into, .. }, mut done) = (access, 0);
        let local = if kernel.fetches() { &layouts.into } else { &layouts.from };
        self.wait(|locked| {
            while done < *size {
                let [(near, ours), (far, theirs)] =
                    [local, &layouts.target].map(|layout| layout.part(done, size - done));
                let len = ours.block().min(theirs.block());
                let operation = match kernel.fetches() {
                    true => Operation::Get(into.part(near, len)),
                    false => Operation::Put(from.part(near, len)),
                };
                let completion = request.clone().map(|request| {
                    let peer = locked.state.targets[rank].peer.clone();
                    Completion::new(move |status| {
                        status.unwrap_or_else(|why| request.fail(*claim(&peer, why.clone().into())))
                    })
                });
                if !locked.start(
                    rank,
                    operation,
                    offset + far as u64,
                    completion,
                    access.is_on_device,
                )? {
                    return Ok(false);
                }
                done += len;
            }
            Ok(true)
        })
    }

    /// Waits for them. Their end means that they are visible at the target.
    #[inline(always)]
    pub(super) fn flush_direct(&self, rank: usize) -> Result {
        let unflushed = self.locked(|locked| {
            let direct = &locked.state.targets[rank].direct;
            (!direct.is_flushed()).then(|| (direct.scope.clone(), direct.started))
        });
        let Some((Some(scope), started)) = unflushed else { return Ok(()) };
        let _watch = self.engine.watch_losses();
        let outcome = self.engine.flush(&scope);
        self.locked(|locked| {
            let target = &mut locked.state.targets[rank];
            target.direct.flushed = started.max(target.direct.flushed);
            outcome.map_err(|error| claim(&target.peer, error))
        })
    }

    /// Does one word after the other, and waits for each, which keeps them in order.
    pub(super) fn run_native_atomics(
        &self,
        offset: u64,
        access: &Access,
        layouts: &Layouts,
    ) -> Result {
        let (Access { kernel, size, from, into, .. }, rank) = (access, access.rank);
        for done in (0..*size).step_by(WORD) {
            let operand = |index| read_word(&layouts.from, from.buffer(), done + index * WORD);
            let offset = offset + layouts.target.part(done, WORD).0 as u64;
            let run = |op, operand| self.native_atomic(rank, offset, op, operand);
            let old = match kernel.reduction().map(|how| how.operator) {
                None => run(AtomicOp::CompareSwap(operand(1)), operand(0))?,
                Some(Operator::NoOp) => run(AtomicOp::Add, 0)?,
                Some(Operator::Sum) => run(AtomicOp::Add, operand(0))?,
                Some(Operator::BitAnd) => run(AtomicOp::And, operand(0))?,
                Some(Operator::BitOr) => run(AtomicOp::Or, operand(0))?,
                Some(Operator::BitXor) => run(AtomicOp::Xor, operand(0))?,
                Some(Operator::Replace) => run(AtomicOp::Swap, operand(0))?,
                Some(_) => {
                    let (mut guess, operand) = (0u64, operand(0).to_ne_bytes());
                    loop {
                        let mut new = guess.to_ne_bytes();
                        let word = [new.as_mut_slice().into()].into_iter();
                        kernel.apply(word, operand[..].into(), Buffer::EMPTY, &self.client.library);
                        match run(AtomicOp::CompareSwap(guess), u64::from_ne_bytes(new))? {
                            old if old == guess => break old,
                            old => guess = old,
                        }
                    }
                }
            };
            if kernel.fetches() {
                layouts.into.unpack(into.buffer(), done, Buffer::from(&old.to_ne_bytes()[..]));
            }
        }
        Ok(())
    }

    fn native_atomic(&self, rank: usize, offset: u64, op: AtomicOp, operand: u64) -> Result<u64> {
        let (atomic, mut old) = (Atomic { op, width: Width::Bits64, operand }, [0; WORD]);
        // SAFETY: the flush returns only once the operation has ended, well or not.
        let operation = Operation::Atomic(atomic, unsafe { Lent::new(old.as_mut_slice().into()) });
        self.locked(|locked| locked.start(rank, operation, offset, None, false))?;
        self.flush_direct(rank)?;
        Ok(u64::from_ne_bytes(old))
    }
}

impl Locked<'_> {
    /// Starts a put, a get, or an atomic that the NIC has. That needs no wait, because a NIC keeps the
    /// order of its atomics.
    #[inline(never)]
    pub(super) fn try_direct(&mut self, access: Short, offset: u64) -> Option<()> {
        let Short { kernel, rank, size, from, into, .. } = access;
        let operation = match kernel.reduction().map(|how| how.operator) {
            _ if !kernel.is_atomic() && kernel.fetches() => Operation::Get(into),
            _ if !kernel.is_atomic() => Operation::Put(from),
            operator => {
                (size == WORD).then_some(())?;
                let word = |index| {
                    let mut word = [0; WORD];
                    from.buffer().slice(index * WORD, WORD).read(&mut word);
                    u64::from_ne_bytes(word)
                };
                let (op, operand) = match operator {
                    None => (AtomicOp::CompareSwap(word(1)), word(0)),
                    Some(Operator::NoOp) => (AtomicOp::Add, 0),
                    Some(Operator::Sum) => (AtomicOp::Add, word(0)),
                    Some(_) => return None,
                };
                let atomic = Atomic { op, width: Width::Bits64, operand };
                let target = &self.state.targets[rank];
                let is_one = self.window.engine.is_one_nic_operation(
                    &target.peer,
                    atomic,
                    target.handle.base + offset,
                );
                is_one.then_some(Operation::Atomic(atomic, into))?
            }
        };
        self.start(rank, operation, offset, None, false).ok()?.then_some(())
    }

    /// False if the engine has no room, which it always has for an atomic.
    fn start(
        &mut self,
        rank: usize,
        operation: Operation,
        offset: u64,
        completion: Option<Completion>,
        is_on_device: bool,
    ) -> Result<bool> {
        let (target, engine) = (&mut self.state.targets[rank], &self.window.engine);
        let scope = target.direct.scope.get_or_insert_with(|| Arc::new(engine.open_scope()));
        let transfer =
            Transfer { operation, address: target.handle.base + offset, handle: &target.handle };
        let started = match is_on_device {
            true => self.context.rma.start_on_device(&target.peer, transfer, scope, completion),
            false => {
                self.context.rma.start(&target.peer, transfer, scope, completion, SendMode::Now)
            }
        };
        match started {
            Ok(()) => target.direct.started += 1,
            Err(Refused::Full) => return Ok(false),
            Err(Refused::Invalid(error)) => return Err(error.into()),
        }
        Ok(true)
    }
}

fn read_word(layout: &Layout, buffer: Buffer, offset: usize) -> u64 {
    let mut word = [0; WORD];
    layout.pack(buffer, offset, word.as_mut_slice().into());
    u64::from_ne_bytes(word)
}
