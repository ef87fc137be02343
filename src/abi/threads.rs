//! Notices that the host has turned threads on after the engine opened without them, as a later MPI
//! session may. The host tells nobody, so each entry point looks at its flag.

use super::{ENGINE, shim};
use parking_lot::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};

static NEVER: AtomicBool = AtomicBool::new(false);
/// The host's flag while the engine takes no locks, and otherwise [`NEVER`].
static WATCHED: AtomicPtr<AtomicBool> = AtomicPtr::new((&raw const NEVER).cast_mut());

/// For an engine that has just opened, with or without `threads`.
pub fn watch(threads: bool) {
    let flag = if threads { &raw const NEVER } else { shim::btl_uct_shim_threads_flag().cast() };
    WATCHED.store(flag.cast_mut(), Release);
}

/// Call it before touching the engine.
#[inline(always)]
pub fn follow() {
    // 4.1 has no sessions.
    if cfg!(not(feature = "ompi-4-1")) {
        catch_up();
    }
}

/// Call it once all BTLs have opened, too: btl/tcp may start a progress thread after we have.
#[inline(always)]
pub fn catch_up() {
    if have_started() {
        start_locking();
    }
}

#[inline(always)]
fn have_started() -> bool {
    // SAFETY: both flags are static bytes that hold 0 or 1.
    unsafe { &*WATCHED.load(Acquire) }.load(Relaxed)
}

/// No thread is in the engine: each that came after the host set its flag waits here.
#[cold]
#[inline(never)]
fn start_locking() {
    static FIRST: Mutex<()> = Mutex::new(());
    let _first = FIRST.lock();
    if have_started() {
        // SAFETY: the host makes no other call while it closes the last component.
        if let Some(engine) = unsafe { ENGINE.load(Relaxed).as_ref() } {
            engine.lock_contexts();
        }
        watch(true);
    }
}
