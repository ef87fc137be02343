//! How two processes divide a large copy, through two words of shared memory.
//!
//! The origin claims chunks from the front, and the target from the back for as long as it has time.
//! A target that is computing claims none, and so delays nobody.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

const INDEX_BITS: u32 = 12;
pub const MAX_CHUNKS: usize = (1 << INDEX_BITS) - 1;
/// Copies are numbered modulo this, so that a late request cannot claim a chunk of a later copy.
pub const SEQUENCE_END: u64 = 1 << (64 - 2 * INDEX_BITS);
const FAILED: u64 = 1 << 32;

#[derive(Clone, Copy)]
pub struct SplitCopy<'a> {
    /// The sequence number, the first chunk not taken, and the chunk after the last not taken.
    pub claims: &'a AtomicU64,
    /// How many chunks the target has finished, and above them how many of those failed.
    pub finished: &'a AtomicU64,
}

impl SplitCopy<'_> {
    /// The origin starts a copy, once the last one has an [`outcome`](Self::outcome).
    pub fn open(self, sequence: u64, chunks: usize) {
        assert!(sequence < SEQUENCE_END && chunks <= MAX_CHUNKS);
        self.finished.store(0, Relaxed);
        self.claims.store(sequence << (2 * INDEX_BITS) | chunks as u64, Release);
    }

    pub fn take_front(self, sequence: u64) -> Option<usize> {
        self.take(sequence, |claims| claims + (1 << INDEX_BITS)).map(|(front, _)| front)
    }

    pub fn take_back(self, sequence: u64) -> Option<usize> {
        self.take(sequence, |claims| claims - 1).map(|(_, back)| back - 1)
    }

    /// The target is done with a chunk that it took.
    pub fn finish(self, copied: bool) {
        self.finished.fetch_add(if copied { 1 } else { FAILED + 1 }, Release);
    }

    /// For an origin that has found nothing more to take: whether the target copied all that it took.
    /// `None` while it is still at work.
    pub fn outcome(self, chunks: usize) -> Option<bool> {
        let (_, back) = ends(self.claims.load(Relaxed));
        let finished = self.finished.load(Acquire);
        (finished % FAILED == (chunks - back) as u64).then_some(finished < FAILED)
    }

    fn take(self, sequence: u64, shrink: impl Fn(u64) -> u64) -> Option<(usize, usize)> {
        let has_more = |&claims: &u64| {
            claims >> (2 * INDEX_BITS) == sequence && ends(claims).0 < ends(claims).1
        };
        self.claims
            .fetch_update(AcqRel, Acquire, |claims| Some(claims).filter(has_more).map(&shrink))
            .ok()
            .map(ends)
    }
}

fn ends(claims: u64) -> (usize, usize) {
    ((claims >> INDEX_BITS) as usize & MAX_CHUNKS, claims as usize & MAX_CHUNKS)
}
