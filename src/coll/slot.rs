//! The words through which the two ends of a link hand a bank back and forth.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// The head of a bank.
pub struct Slot<'a> {
    pub stamp: &'a AtomicU64,
    /// How many pieces its writer has taken from the other direction.
    pub taken: &'a AtomicU64,
}

impl Slot<'_> {
    /// Once the bank is filled.
    #[inline(always)]
    pub fn publish(&self, stamp: u64, taken: u64) {
        self.taken.store(taken, Relaxed);
        self.stamp.store(stamp, Release);
    }

    /// If it is the awaited one, the bank and [`Self::taken`] may be read.
    #[inline(always)]
    pub fn stamp(&self) -> u64 {
        self.stamp.load(Acquire)
    }

    #[inline(always)]
    pub fn taken(&self) -> u64 {
        self.taken.load(Relaxed)
    }
}

/// How many pieces a receiver has finished with. Their banks may be filled again.
pub struct Taken<'a>(pub &'a AtomicU64);

impl Taken<'_> {
    #[inline(always)]
    pub fn set(&self, count: u64) {
        self.0.store(count, Release);
    }

    #[inline(always)]
    pub fn get(&self) -> u64 {
        self.0.load(Acquire)
    }
}
