//! What a process shows the others on its node for the sake of cma.
//!
//! The kernel would copy into any memory, so an origin first looks here whether the target's region is
//! still registered. Each context also has two words here with which it splits a large copy.

use super::regions::index_of;
use super::shown::Shown;
use crate::proto::wire::WorkerId;
use crate::uct::SharedWords;
use std::sync::atomic::AtomicU64;

/// The contexts' words lie two cache lines apart.
const WORDS_PER_CONTEXT: usize = 16;

pub struct SharedPage(pub SharedWords<4096>);

impl SharedPage {
    pub fn words_of(&self, context: WorkerId) -> [&AtomicU64; 2] {
        let words = &self.0.words()[context.index() * WORDS_PER_CONTEXT..];
        [&words[0], &words[1]]
    }

    /// Regions beyond the page's room are not shown, and so are reached in software.
    pub fn show(&self, region: u32, writable: bool) {
        self.word(region).inspect(|word| word.show(region, writable));
    }

    pub fn hide(&self, region: u32) {
        self.word(region).inspect(|word| word.hide());
    }

    pub fn allows(&self, region: u32, writes: bool) -> bool {
        self.word(region).is_some_and(|word| word.allows(region, writes))
    }

    fn word(&self, region: u32) -> Option<Shown<'_>> {
        self.0.words().get(WorkerId::END * WORDS_PER_CONTEXT + index_of(region)).map(Shown)
    }
}
