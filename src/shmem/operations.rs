//! OpenSHMEM's puts, gets and atomics.
//!
//! Each takes a symmetric address, which is one in this PE's own copy of a segment. A `blocking` call is
//! done with its local buffer when it returns, and any other by the next quiet.

use super::context::Context;
use super::segments::Place;
use super::{Library, Shmem};
use crate::engine::{MAX_BCOPY_PUT, Operation, SendMode, SendOptions, Waits};
use crate::mem::ordering;
use crate::mem::{Atomic, AtomicOp, BufferMut, Lent, LentMut, Width};
use std::ffi::c_int;

/// What a put with signal does to a 64-bit word once its data has landed.
pub struct Signal {
    pub address: usize,
    pub op: AtomicOp,
    pub operand: u64,
}

const fn options(mode: SendMode, waits_until_sent: bool) -> SendOptions {
    SendOptions { mode, waits: if waits_until_sent { Waits::UntilSent } else { Waits::Not } }
}

const fn in_burst(waits_until_sent: bool) -> SendOptions {
    options(SendMode::Aggregate, waits_until_sent)
}

impl<L: Library> Shmem<L> {
    #[inline(always)]
    pub fn put(
        &self,
        context: Option<&Context>,
        target: usize,
        from: Lent,
        pe: c_int,
        blocking: bool,
    ) {
        let Some(place) = self.range("shmem_put", target, from.len(), pe) else { return };
        let context = self.valid("shmem_put", context);
        if let Some(to) = self.mapped(place) {
            to.put_from(from.buffer());
            context.count_mapped();
        } else if blocking
            && from.len() > MAX_BCOPY_PUT
            && !self.engine.keeps_order(self.peer(place.pe))
        {
            self.complete(context, place, Operation::Put(from));
        } else {
            self.start(context, place, Operation::Put(from), in_burst(blocking));
        }
    }

    #[inline(always)]
    pub fn get(
        &self,
        context: Option<&Context>,
        source: usize,
        into: LentMut,
        pe: c_int,
        blocking: bool,
    ) {
        let Some(place) = self.range("shmem_get", source, into.len(), pe) else { return };
        let context = self.valid("shmem_get", context);
        match self.mapped(place) {
            Some(from) => {
                into.buffer().put_from(from);
                ordering::observe();
                context.count_mapped();
                self.count_read(context);
            }
            None if blocking => self.complete(context, place, Operation::Get(into)),
            None => self.start(context, place, Operation::Get(into), in_burst(false)),
        }
    }

    /// The old value goes to `fetched`, unless that is empty.
    #[inline(always)]
    pub fn atomic(
        &self,
        context: Option<&Context>,
        target: usize,
        (atomic, fetched): (Atomic, LentMut),
        pe: c_int,
        blocking: bool,
    ) {
        let context = self.valid("shmem_atomic", context);
        let place = self.place("shmem_atomic", target, atomic.width.bytes(), pe);
        if self.apply_if_mapped(context, place, atomic, fetched.buffer()) {
        } else if blocking && !fetched.is_empty() {
            self.complete(context, place, Operation::Atomic(atomic, fetched));
        } else {
            self.start(context, place, Operation::Atomic(atomic, fetched), in_burst(blocking));
        }
    }

    pub fn put_signal(
        &self,
        context: Option<&Context>,
        (target, from): (usize, Lent),
        Signal { address, op, operand }: Signal,
        pe: c_int,
        blocking: bool,
    ) {
        const ROUTINE: &str = "shmem_put_signal";
        let (word, valid) = (self.place(ROUTINE, address, 8, pe), self.valid(ROUTINE, context));
        match self.range(ROUTINE, target, from.len(), pe) {
            Some(data)
                if !self.engine.keeps_order(self.peer(word.pe)) && self.mapped(data).is_none() =>
            {
                self.complete(valid, data, Operation::Put(from))
            }
            _ => self.put(context, target, from, pe, blocking),
        }
        ordering::publish();
        let atomic = Atomic { op, width: Width::Bits64, operand };
        if !self.apply_if_mapped(valid, word, atomic, BufferMut::EMPTY) {
            let options = options(SendMode::Now, blocking);
            self.start(valid, word, Operation::Atomic(atomic, Lent::EMPTY), options);
        }
    }

    /// Where a PE's copy of a symmetric address is mapped, if it is.
    pub fn pointer(&self, address: usize, pe: c_int) -> Option<*mut u8> {
        self.mapped(self.place("shmem_ptr", address, 1, pe)).map(BufferMut::as_ptr)
    }

    /// Ends the job unless another PE could ever store to `address`.
    pub fn check_symmetric(&self, routine: &str, address: usize, len: usize) {
        self.range(routine, address, len, self.my_pe() as c_int);
    }

    /// The CPU must keep off a word that a NIC acts on, and off an unaligned one, which only the lock of
    /// the target's service protects.
    #[inline(always)]
    fn apply_if_mapped(
        &self,
        context: &Context,
        place: Place,
        atomic: Atomic,
        fetched: BufferMut,
    ) -> bool {
        let Some(word) = self.mapped(place).filter(|word| {
            word.address() & (word.len() as u64 - 1) == 0
                && !self.peer(place.pe).route.atomics.is_native(atomic.width, 0)
        }) else {
            return false;
        };
        fetched.write_word(word.atomic(atomic));
        context.count_mapped();
        if !fetched.is_empty() {
            self.count_read(context);
        }
        true
    }

    #[inline(always)]
    fn valid<'a>(&self, routine: &str, context: Option<&'a Context>) -> &'a Context {
        let refuse =
            || self.library.refuse(routine, format_args!("its context is SHMEM_CTX_INVALID"));
        context.unwrap_or_else(refuse)
    }

    /// `None` for no bytes, which may be at any address.
    #[inline(always)]
    fn range(&self, routine: &str, address: usize, len: usize, pe: c_int) -> Option<Place<'_>> {
        self.check_pe(routine, pe);
        (len > 0).then(|| self.place(routine, address, len, pe))
    }
}
