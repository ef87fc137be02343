//! What a process shows the others on its node for the sake of cma.
//!
//! The kernel would copy into any memory, so an origin first looks here whether the target's region is
//! still registered. Each context also has two words here with which it splits a large copy.

use super::regions::index_of;
use crate::proto::wire::WorkerId;
use crate::uct::SharedWords;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

/// The contexts' words lie two cache lines apart.
const WORDS_PER_CONTEXT: usize = 16;
const WRITABLE: u64 = 1 << 32;

pub struct SharedPage(pub SharedWords<4096>);

impl SharedPage {
    pub fn words_of(&self, context: WorkerId) -> [&AtomicU64; 2] {
        let words = &self.0.words()[context.index() * WORDS_PER_CONTEXT..];
        [&words[0], &words[1]]
    }

    /// Regions beyond the page's room are not shown, and so are reached in software.
    pub fn show(&self, region: u32, writable: bool) {
        self.set(region, u64::from(region) | if writable { WRITABLE } else { 0 });
    }

    pub fn hide(&self, region: u32) {
        self.set(region, 0);
    }

    pub fn allows(&self, region: u32, writes: bool) -> bool {
        let shown = self.word(region).map_or(0, |word| word.load(Acquire));
        region != 0 && shown as u32 == region && (shown & WRITABLE != 0 || !writes)
    }

    fn set(&self, region: u32, value: u64) {
        if let Some(word) = self.word(region) {
            word.store(value, Release);
        }
    }

    fn word(&self, region: u32) -> Option<&AtomicU64> {
        self.0.words().get(WorkerId::END * WORDS_PER_CONTEXT + index_of(region))
    }
}
