//! OpenSHMEM's contexts, fence and quiet.
//!
//! A context only knows whether it has anything to wait for. Its operations go through the engine's
//! context of the calling thread, so a quiet that waits at all waits for every context.

use super::space;
use super::space::Place;
use crate::abi::onesided::Completion;
use crate::abi::{engine, host, shim};
use crate::engine::{Counter, Counters, Manner, Operation};
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, fence};

/// A program that only reads mapped memory may be waiting, so it makes progress once in so many reads.
const PROGRESS_EVERY: u64 = 256;

#[repr(align(128))]
pub struct ShmemContext {
    counters: Arc<Counters>,
    threads: bool,
    reads: AtomicU64,
    /// Counts the operations that were left unfinished, and those of them that a quiet has seen end.
    started: AtomicU64,
    finished: AtomicU64,
    /// Whether any went to a peer whose operations can overtake each other.
    unordered: AtomicBool,
}

impl ShmemContext {
    /// Counts an operation that the CPU did on mapped memory.
    #[inline(always)]
    pub(super) fn count_mapped(&self) {
        self.counters.add_among(self.threads, Counter::MappedOperations, 1);
    }

    #[inline(always)]
    pub(super) fn count_mapped_read(&self) {
        self.count_mapped();
        let reads = self.reads.load(Relaxed) + 1;
        self.reads.store(reads, Relaxed);
        if reads.is_multiple_of(PROGRESS_EVERY) {
            shim::btl_uct_shim_progress();
        }
    }

    /// Starts an operation that the next quiet waits for.
    #[inline(never)]
    pub(super) fn start(&self, place: Place, operation: Operation, manner: Manner) {
        submit(place, operation, None, manner);
        if !engine().keeps_order(space().peer(place.pe)) {
            self.unordered.store(true, Relaxed);
        }
        self.started.fetch_add(1, AcqRel);
    }

    /// Waits for the operations that it has started.
    #[inline]
    pub(super) fn finish(&self) {
        if !self.is_quiet() {
            let started = self.started.load(Acquire);
            assert!(engine().flush(), "OpenSHMEM was called from inside a callback of MPI");
            self.finished.fetch_max(started, AcqRel);
        }
    }

    #[inline]
    fn is_quiet(&self) -> bool {
        self.started.load(Acquire) == self.finished.load(Acquire)
    }
}

/// Does an operation to its end.
#[inline(never)]
pub(super) fn complete(place: Place, operation: Operation) {
    let done = AtomicBool::new(false);
    let manner = Manner { patient: false, stays: false };
    // SAFETY: the flag stays until it is raised.
    submit(place, operation, Some(unsafe { Completion::raising(&done) }), manner);
    while !done.load(Acquire) {
        shim::btl_uct_shim_progress();
    }
}

#[inline]
fn submit(place: Place, operation: Operation, done: Option<Completion>, manner: Manner) {
    let (peer, transfer) = (space().peer(place.pe), space().transfer(place, operation));
    if !engine().start_unattended(peer, transfer, done, manner, || shim::btl_uct_shim_progress()) {
        host::stop();
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn mca_spml_uct_create_context(threads: bool) -> *mut ShmemContext {
    let [reads, started, finished] = Default::default();
    let (counters, unordered) = (engine().lend_counters(), false.into());
    Box::into_raw(Box::new(ShmemContext { counters, threads, reads, started, finished, unordered }))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_spml_uct_destroy_context(context: *mut ShmemContext) {
    if !context.is_null() {
        // SAFETY: the host gives up a context that we made from a box.
        mca_spml_uct_quiet(Some(&*unsafe { Box::from_raw(context) }));
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn mca_spml_uct_quiet(context: Option<&ShmemContext>) {
    context.inspect(|context| context.finish());
    fence(SeqCst);
}

#[unsafe(no_mangle)]
pub extern "C" fn mca_spml_uct_fence(context: Option<&ShmemContext>) {
    match context.filter(|context| !context.is_quiet()) {
        Some(context) if context.unordered.load(Relaxed) => mca_spml_uct_quiet(Some(context)),
        // What follows a fence is often awaited, so it should not count as part of a burst.
        Some(_) => _ = engine().progress(),
        None => {}
    }
    fence(Release);
}
