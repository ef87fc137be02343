//! Notices that Open MPI has turned threads on after the engine opened without them, as a later MPI
//! session may. Open MPI tells nobody, so each entry point looks at its flag.

use super::OPEN;
use crate::ompi::shim;
use parking_lot::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};

static NEVER: AtomicBool = AtomicBool::new(false);
/// Open MPI's flag while the engine takes no locks, and otherwise [`NEVER`].
static WATCHED: AtomicPtr<AtomicBool> = AtomicPtr::new((&raw const NEVER).cast_mut());

/// For an engine that has just opened, with or without `threads`.
pub fn watch(threads: bool) {
    let flag = if threads { &raw const NEVER } else { shim::btl_uct_shim_threads_flag().cast() };
    WATCHED.store(flag.cast_mut(), Release);
}

/// Call it before touching the engine.
#[inline(always)]
pub fn follow_threads() {
    // 4.1 has no sessions.
    if cfg!(not(feature = "ompi-4-1")) {
        follow_threads_now();
    }
}

/// The same on any series. Call it once all BTLs have opened: btl/tcp may start a progress thread after we have.
#[inline(always)]
pub fn follow_threads_now() {
    if have_started() {
        start_locking();
    }
}

#[inline(always)]
fn have_started() -> bool {
    // SAFETY: both flags are static bytes that hold 0 or 1.
    unsafe { &*WATCHED.load(Acquire) }.load(Relaxed)
}

/// No thread is in the engine: each that came after Open MPI set its flag waits here.
#[cold]
#[inline(never)]
fn start_locking() {
    static FIRST: Mutex<()> = Mutex::new(());
    let _first = FIRST.lock();
    if have_started() {
        // SAFETY: no other thread is in the engine.
        OPEN.try_with(|open| unsafe { open.engine.lock_contexts() });
        watch(true);
    }
}
