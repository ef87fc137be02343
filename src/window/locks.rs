//! The two locks of a window's part. They may lie in shared memory, and only CPUs touch them.

use crate::proto::wire::window::Lock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

const EXCLUSIVE: u64 = 1 << 63;
/// A waiter for the accumulate lock gives up its core after this many tries: the holder may need it.
const SPINS: u32 = 1024;

#[derive(Default)]
#[repr(C, align(64))]
pub struct Locks {
    /// [`EXCLUSIVE`], or the number of shared holders.
    window: AtomicU64,
    accumulate: AtomicU64,
}

impl Locks {
    /// A shared lock is granted whenever no exclusive one is held. If it waited behind one that is only
    /// wanted, two ranks that lock all and touch targets in opposite orders could deadlock.
    #[inline(always)]
    pub fn try_lock(&self, lock: Lock) -> bool {
        let take = |holders| match lock {
            Lock::Shared => (holders != EXCLUSIVE).then(|| holders + 1),
            Lock::Exclusive => (holders == 0).then_some(EXCLUSIVE),
        };
        self.window.fetch_update(Acquire, Relaxed, take).is_ok()
    }

    #[inline]
    pub fn unlock(&self, lock: Lock) {
        match lock {
            Lock::Shared => _ = self.window.fetch_sub(1, Release),
            Lock::Exclusive => self.window.store(0, Release),
        }
    }

    /// Holds the accumulate lock during `work`, if that `is_atomic`.
    #[inline(always)]
    pub fn accumulate(&self, is_atomic: bool, work: impl FnOnce()) {
        if is_atomic && !take(&self.accumulate) {
            wait_for(&self.accumulate);
        }
        work();
        if is_atomic {
            self.accumulate.store(0, Release);
        }
    }
}

#[inline(always)]
fn take(lock: &AtomicU64) -> bool {
    lock.compare_exchange(0, 1, Acquire, Relaxed).is_ok()
}

#[cold]
fn wait_for(lock: &AtomicU64) {
    let mut spins = 0..SPINS;
    while lock.load(Relaxed) != 0 || !take(lock) {
        if spins.next().is_some() { std::hint::spin_loop() } else { std::thread::yield_now() }
    }
}
