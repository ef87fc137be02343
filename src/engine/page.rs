//! What a process shows its node on its shared page: a board for each context, and which of its
//! registrations are live, because the kernel would copy into any memory.

use super::board::Board;
use super::service::place;
use crate::uct::SharedWords;
use crate::wire::{MAX_CONTEXTS, PortId};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

/// Boards lie two cache lines apart.
const BOARD_WORDS: usize = 16;
const WRITABLE: u64 = 1 << 32;

pub struct Page(pub SharedWords<4096>);

impl Page {
    pub fn board(&self, context: PortId) -> Board<'_> {
        let words = &self.0.words()[context.index() * BOARD_WORDS..];
        Board { claims: &words[0], finished: &words[1] }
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
        self.0.words().get(MAX_CONTEXTS * BOARD_WORDS + place(region))
    }
}
