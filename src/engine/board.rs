//! How two processes divide a large copy, through two words of shared memory.
//!
//! The owner takes chunks from the front, and its guest from the back for as long as it has time.
//! A guest that is computing takes none, and so delays nobody.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

const INDEX_BITS: u32 = 12;
pub const MAX_CHUNKS: usize = (1 << INDEX_BITS) - 1;
/// Turns count modulo this, which no stale invitation outlives.
pub const TURNS: u64 = 1 << (64 - 2 * INDEX_BITS);
const FAILED: u64 = 1 << 32;

#[derive(Clone, Copy)]
pub struct Board<'a> {
    /// The turn, the first chunk not taken, and the chunk after the last not taken.
    pub claims: &'a AtomicU64,
    /// How many chunks the guest has finished, and above them how many of those failed.
    pub finished: &'a AtomicU64,
}

impl Board<'_> {
    /// The owner starts a turn, once the last one has an [`outcome`](Self::outcome).
    pub fn open(self, turn: u64, chunks: usize) {
        assert!(turn < TURNS && chunks <= MAX_CHUNKS);
        self.finished.store(0, Relaxed);
        self.claims.store(turn << (2 * INDEX_BITS) | chunks as u64, Release);
    }

    pub fn take_front(self, turn: u64) -> Option<usize> {
        self.take(turn, |claims| claims + (1 << INDEX_BITS)).map(|(front, _)| front)
    }

    pub fn take_back(self, turn: u64) -> Option<usize> {
        self.take(turn, |claims| claims - 1).map(|(_, back)| back - 1)
    }

    /// The guest is done with a chunk that it took.
    pub fn finish(self, copied: bool) {
        self.finished.fetch_add(if copied { 1 } else { FAILED + 1 }, Release);
    }

    /// For an owner that has found nothing more to take: whether the guest copied all that it took.
    /// `None` while it is still at work.
    pub fn outcome(self, chunks: usize) -> Option<bool> {
        let (_, back) = ends(self.claims.load(Relaxed));
        let finished = self.finished.load(Acquire);
        (finished % FAILED == (chunks - back) as u64).then_some(finished < FAILED)
    }

    fn take(self, turn: u64, shrink: impl Fn(u64) -> u64) -> Option<(usize, usize)> {
        let has_more =
            |&claims: &u64| claims >> (2 * INDEX_BITS) == turn && ends(claims).0 < ends(claims).1;
        self.claims
            .fetch_update(AcqRel, Acquire, |claims| Some(claims).filter(has_more).map(&shrink))
            .ok()
            .map(ends)
    }
}

fn ends(claims: u64) -> (usize, usize) {
    ((claims >> INDEX_BITS) as usize & MAX_CHUNKS, claims as usize & MAX_CHUNKS)
}
