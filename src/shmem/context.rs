//! OpenSHMEM's contexts, fence and quiet.
//!
//! An OpenSHMEM context is a pair of scopes. Its operations go through the calling thread's context of
//! the engine, and a quiet waits for this OpenSHMEM context's operations alone.

use super::segments::Place;
use super::{Library, Shmem};
use crate::engine::{Counter, Counters, Operation, Scope, SendMode, SendOptions, Waits};
use crate::mem::ordering;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU64};

/// A program that only reads may be waiting for something, so once in this many reads the library makes
/// progress.
const PROGRESS_EVERY: u64 = 256;

#[repr(align(128))]
pub struct Context {
    counters: Arc<Counters>,
    /// Whether several threads may use it at once.
    is_shared: bool,
    reads: AtomicU64,
    /// Counts the operations that were left unfinished, and those of them that a quiet has seen end. While
    /// the two are equal, a quiet need not enter the engine.
    started: AtomicU64,
    finished: AtomicU64,
    /// Whether any went to a peer whose operations can overtake each other.
    is_unordered: AtomicBool,
    /// For the operations that a quiet waits for, and for those that their own call waits for.
    until_quiet: Scope,
    blocking: Scope,
}

impl Context {
    /// Counts an operation that the CPU did on mapped memory.
    #[inline(always)]
    pub(super) fn count_mapped(&self) {
        self.counters.add_among(self.is_shared, Counter::MappedOperations, 1);
    }

    #[inline]
    fn is_quiet(&self) -> bool {
        self.started.load(Acquire) == self.finished.load(Acquire)
    }
}

impl<L: Library> Shmem<L> {
    pub fn create_context(&self, is_shared: bool) -> Context {
        let (reads, started, finished, is_unordered) = Default::default();
        let (until_quiet, blocking) =
            (self.engine.open_scope_of_signals(), self.engine.open_scope_of_signals());
        let counters = self.engine.new_counters();
        Context {
            counters,
            is_shared,
            reads,
            started,
            finished,
            is_unordered,
            until_quiet,
            blocking,
        }
    }

    /// Waits for the context's operations first.
    pub fn destroy_context(&self, Context { until_quiet, blocking, .. }: Context) {
        for scope in [until_quiet, blocking] {
            self.or_abort(self.engine.close_scope(scope));
        }
        ordering::complete();
    }

    #[inline]
    pub fn quiet(&self, context: &Context) {
        self.wait_for_started(context);
        ordering::complete();
    }

    /// Waits for the operations of all contexts, also of those that the program never destroyed.
    pub fn quiet_all(&self) {
        self.or_abort(self.engine.flush_all());
    }

    #[inline]
    pub fn fence(&self, context: &Context) {
        match context.is_quiet() {
            true => {}
            false if context.is_unordered.load(Relaxed) => self.quiet(context),
            // What follows a fence is often awaited. A progress ends the burst, so that it leaves at once.
            false => _ = self.engine.progress(),
        }
        ordering::publish();
    }

    /// A quiet without its memory barrier.
    #[inline]
    pub fn wait_for_started(&self, context: &Context) {
        if !context.is_quiet() {
            let started = context.started.load(Acquire);
            self.or_abort(self.engine.flush(&context.until_quiet));
            context.finished.fetch_max(started, AcqRel);
        }
    }

    /// Starts an operation that the next quiet waits for.
    #[inline(never)]
    pub(super) fn start(
        &self,
        context: &Context,
        place: Place,
        operation: Operation,
        options: SendOptions,
    ) {
        self.submit(&context.until_quiet, place, operation, options);
        if !self.engine.keeps_order(self.peer(place.pe)) {
            context.is_unordered.store(true, Relaxed);
        }
        context.started.fetch_add(1, AcqRel);
    }

    /// Does an operation to its end.
    #[inline(never)]
    pub(super) fn complete(&self, context: &Context, place: Place, operation: Operation) {
        let options = SendOptions { mode: SendMode::Now, waits: Waits::UntilFlushed };
        self.submit(&context.blocking, place, operation, options);
        self.or_abort(self.engine.flush(&context.blocking));
        self.count_read(context);
    }

    #[inline(always)]
    pub(super) fn count_read(&self, context: &Context) {
        let reads = context.reads.load(Relaxed) + 1;
        context.reads.store(reads, Relaxed);
        if reads.is_multiple_of(PROGRESS_EVERY) {
            self.library.progress();
        }
    }

    #[inline]
    fn submit(&self, scope: &Scope, place: Place, operation: Operation, options: SendOptions) {
        let (peer, transfer) = (self.peer(place.pe), self.transfer(place, operation));
        let progress = || self.library.progress();
        // SAFETY: no handler calls OpenSHMEM, and where several threads may, the contexts are locked.
        self.or_abort(unsafe {
            self.engine.start_unattended(peer, transfer, scope, options, progress)
        });
    }
}
