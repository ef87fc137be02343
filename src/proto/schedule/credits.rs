//! When a bank may be used again.
//!
//! Collectives are numbered by *generation*, take the banks in sequence, and run in order on every rank.
//! One without a root ends on no rank before all have begun it, which proves that all have left every
//! earlier bank. A *credit* is a bank so proven free. The last credit is kept for a barrier, which wins
//! the others back. All ranks count alike, so credits take no messages of their own.

use super::Algorithm;

#[derive(Clone, Copy, Debug)]
pub struct Credits {
    banks: u64,
    next: u64,
    /// Every rank has finished the generations below this.
    left: u64,
}

impl Credits {
    /// A barrier holds one bank and one is kept for the next, so fewer would leave none.
    /// cbindgen:ignore
    pub const FEWEST_BANKS: usize = 3;

    pub fn new(banks: usize) -> Self {
        assert!(banks >= Self::FEWEST_BANKS);
        Self { banks: banks as u64, next: 0, left: 0 }
    }

    /// The generation of the next collective, or `None` if a barrier must come first.
    #[inline]
    pub fn take(&mut self, algorithm: Algorithm) -> Option<u64> {
        if !algorithm.has_root() {
            self.left = self.next;
        } else if self.next + 1 >= self.left + self.banks {
            return None;
        }
        self.next += 1;
        Some(self.next - 1)
    }
}
