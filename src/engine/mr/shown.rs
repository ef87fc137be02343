//! The word of a shared page that says whether a region is registered.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

const WRITABLE: u64 = 1 << 32;

pub struct Shown<'a>(pub &'a AtomicU64);

impl Shown<'_> {
    /// Whoever finds the region allowed also sees what it held by now.
    pub fn show(&self, region: u32, writable: bool) {
        self.0.store(u64::from(region) | if writable { WRITABLE } else { 0 }, Release);
    }

    pub fn hide(&self) {
        self.show(0, false);
    }

    pub fn allows(&self, region: u32, writes: bool) -> bool {
        let shown = self.0.load(Acquire);
        region != 0 && shown as u32 == region && (shown & WRITABLE != 0 || !writes)
    }
}
