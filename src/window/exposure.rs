//! The target's side of a window: its memory, and what origins have told it.

use super::memory::Memory;
use crate::engine::Local;
use crate::proto::wire::window::{ROUNDS, Request};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::collections::hash_map::Entry;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};

/// By the window's number.
pub type Exposures = Arc<Local<FxHashMap<u32, Arc<Exposure>>>>;

pub struct Exposure {
    pub memory: Arc<Memory>,
    /// Counts the barriers' requests that have arrived, for each round of a barrier.
    rounds: [AtomicU64; ROUNDS],
    /// A rank that a barrier has found to be gone.
    pub lost: OnceLock<usize>,
    pub posts: Signals,
    pub completes: Signals,
}

/// How often each rank has said something that no call has taken yet.
#[derive(Default)]
pub struct Signals {
    counts: Mutex<FxHashMap<u32, u32>>,
    /// Spares a wait the lock until something has come.
    has_any: AtomicBool,
}

impl Exposure {
    pub fn new(memory: Memory) -> Self {
        let (rounds, lost, posts, completes) = Default::default();
        Self { memory: memory.into(), rounds, lost, posts, completes }
    }

    #[inline]
    pub fn barriers(&self, round: usize) -> u64 {
        self.rounds[round].load(Acquire)
    }

    /// Takes note of a request that only tells something.
    #[inline(always)]
    pub fn note(&self, request: Request) {
        match request {
            Request::Post { rank } => self.posts.add(rank),
            Request::Complete { rank } => self.completes.add(rank),
            Request::Barrier { round, lost } => {
                lost.map(|rank| self.lost.set(rank as usize));
                // Only the service writes it.
                let count = &self.rounds[usize::from(round)];
                count.store(count.load(Relaxed) + 1, Release);
            }
            Request::Unlock(lock) => self.memory.unlock(lock),
            Request::Flush | Request::Access { .. } | Request::Lock { .. } => {}
        }
    }
}

impl Signals {
    fn add(&self, rank: u32) {
        let counts = &mut *self.counts.lock();
        *counts.entry(rank).or_default() += 1;
        self.has_any.store(true, Relaxed);
    }

    #[inline]
    pub fn take(&self, rank: usize) -> bool {
        if !self.has_any.load(Relaxed) {
            return false;
        }
        let counts = &mut *self.counts.lock();
        match counts.entry(rank as u32) {
            Entry::Vacant(_) => return false,
            Entry::Occupied(last) if *last.get() == 1 => _ = last.remove(),
            Entry::Occupied(mut several) => *several.get_mut() -= 1,
        }
        self.has_any.store(!counts.is_empty(), Relaxed);
        true
    }
}
