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
    /// For each round: of how many barriers it has arrived.
    rounds: [AtomicU64; ROUNDS],
    /// A rank that a barrier has found to be gone.
    pub lost: OnceLock<usize>,
    /// How many posts of each rank no access epoch has used yet.
    posts: Mutex<FxHashMap<u32, u32>>,
    /// Whether there are any, so that a wait need not take the lock.
    has_posts: AtomicBool,
    completes: AtomicU64,
}

impl Exposure {
    pub fn new(memory: Memory) -> Self {
        let (rounds, lost, posts, has_posts, completes) = Default::default();
        Self { memory: memory.into(), rounds, lost, posts, has_posts, completes }
    }

    #[inline]
    pub fn barriers(&self, round: usize) -> u64 {
        self.rounds[round].load(Acquire)
    }

    #[inline]
    pub fn completes(&self) -> u64 {
        self.completes.load(Acquire)
    }

    #[inline]
    pub fn take_post(&self, rank: usize) -> bool {
        if !self.has_posts.load(Relaxed) {
            return false;
        }
        let posts = &mut *self.posts.lock();
        match posts.entry(rank as u32) {
            Entry::Vacant(_) => return false,
            Entry::Occupied(last) if *last.get() == 1 => _ = last.remove(),
            Entry::Occupied(mut several) => *several.get_mut() -= 1,
        }
        self.has_posts.store(!posts.is_empty(), Relaxed);
        true
    }

    /// Takes note of a request that only tells something.
    #[inline(always)]
    pub fn note(&self, request: Request) {
        match request {
            Request::Post { rank } => {
                let posts = &mut *self.posts.lock();
                *posts.entry(rank).or_default() += 1;
                self.has_posts.store(true, Relaxed);
            }
            Request::Complete => _ = self.completes.fetch_add(1, Release),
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
