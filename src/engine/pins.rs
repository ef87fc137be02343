//! Registration with RDMA devices, through a cache that forgets what is unmapped.

use super::counters::{Counter, Counters};
use super::fabric::Fabric;
use super::{Fault, system};
use crate::uct::{Pinned, Span};
use crossbeam_queue::ArrayQueue;
use parking_lot::Mutex;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

/// The most ranges that are kept registered for later.
const CAPACITY: usize = 1024;
/// The most read-only mappings that are remembered.
const READ_ONLY: usize = 64;

/// Ranges unmapped since the cache last looked. The hooks run inside `free`, on any thread and
/// perhaps under the cache's own lock, so they neither lock nor allocate.
static UNMAPPED: OnceLock<ArrayQueue<Range<u64>>> = OnceLock::new();
static OVERFLOWED: AtomicBool = AtomicBool::new(false);

/// Tells the cache that a range is about to be unmapped.
pub fn note_unmapped(range: Range<u64>) {
    if UNMAPPED.get().is_some_and(|queue| queue.push(range).is_err()) {
        OVERFLOWED.store(true, SeqCst);
    }
}

/// Why a range was not registered.
pub enum Unpinned {
    /// UCX always asks the kernel for write access, so it cannot register such pages. Nothing is wrong.
    ReadOnly,
    Failed(Fault),
}

pub struct Pins {
    /// Whether every unmapping reaches [`note_unmapped`]. If not, nothing is kept.
    pub caches: bool,
    cache: Mutex<Cache>,
    pub counters: Counters,
}

#[derive(Default)]
struct Cache {
    /// By lane, start and end; with the time of last use.
    entries: BTreeMap<(u8, u64, u64), (Arc<Pinned>, u64)>,
    clock: u64,
    /// Mappings that were found to be read-only, oldest first.
    read_only: VecDeque<Range<u64>>,
}

impl Pins {
    pub fn new(caches: bool) -> Self {
        if caches {
            UNMAPPED.get_or_init(|| ArrayQueue::new(1024));
        }
        Self { caches, cache: Mutex::default(), counters: Counters::default() }
    }

    /// Registers the pages of `span`, which is not empty, with a lane's device.
    pub fn pin(
        &self,
        fabric: &Fabric,
        lane: u8,
        span: Span,
        writable: bool,
    ) -> Result<Arc<Pinned>, Unpinned> {
        let page = system::page_size();
        let range = span.address() / page * page
            ..(span.address() + span.len() as u64).next_multiple_of(page);
        let mut cache = self.cache.lock();
        cache.forget_unmapped();
        if let Some(pinned) = cache.find(lane, &range) {
            self.counters.add(Counter::RegistrationHits, 1);
            return Ok(pinned);
        }
        if !writable && cache.read_only.iter().any(|known| overlap(known, &range)) {
            return Err(Unpinned::ReadOnly);
        }
        // A buffer that is sent from is often received into next, so this asks for write access too.
        let register = || Pinned::new(&fabric.domains[usize::from(lane)], range.clone());
        let pinned = register().or_else(|_| {
            if let Some(mapping) = system::read_only_mapping(&range) {
                cache.read_only.extend(self.caches.then_some(mapping));
                let excess = cache.read_only.len().saturating_sub(READ_ONLY);
                cache.read_only.drain(..excess);
                return Err(Unpinned::ReadOnly);
            }
            // The cache may be what has used up the locked memory.
            cache.entries.clear();
            register().map_err(|cause| {
                Unpinned::Failed(Fault::Registration {
                    device: fabric.plan.lanes[usize::from(lane)].offer.domain.name.clone(),
                    len: span.len() as u64,
                    cause: cause.0,
                })
            })
        });
        let pinned = Arc::new(pinned?);
        self.counters.add(Counter::Registrations, 1);
        if self.caches {
            cache.keep(lane, pinned.clone());
        }
        Ok(pinned)
    }

    /// Gives unmapped pages back to the kernel, without waiting for the next registration.
    pub fn tidy(&self) {
        if let Some(mut cache) = self.caches.then(|| self.cache.try_lock()).flatten() {
            cache.forget_unmapped();
        }
    }
}

impl Cache {
    fn forget_unmapped(&mut self) {
        while let Some(gone) = UNMAPPED.get().and_then(ArrayQueue::pop) {
            self.entries.retain(|&(_, start, end), _| !overlap(&(start..end), &gone));
            self.read_only.retain(|mapping| !overlap(mapping, &gone));
        }
        if OVERFLOWED.load(SeqCst) && OVERFLOWED.swap(false, SeqCst) {
            self.entries.clear();
            self.read_only.clear();
        }
    }

    fn find(&mut self, lane: u8, range: &Range<u64>) -> Option<Arc<Pinned>> {
        let mut starting_before =
            self.entries.range_mut((lane, 0, 0)..=(lane, range.start, u64::MAX)).rev();
        let (_, (pinned, used)) = starting_before.find(|((.., end), _)| range.end <= *end)?;
        self.clock += 1;
        *used = self.clock;
        Some(pinned.clone())
    }

    fn keep(&mut self, lane: u8, pinned: Arc<Pinned>) {
        if self.entries.len() == CAPACITY {
            let oldest = self.entries.values().map(|&(_, used)| used).min();
            self.entries.retain(|_, &mut (_, used)| Some(used) != oldest);
        }
        self.clock += 1;
        self.entries.insert((lane, pinned.range.start, pinned.range.end), (pinned, self.clock));
    }
}

fn overlap(one: &Range<u64>, other: &Range<u64>) -> bool {
    one.start < other.end && other.start < one.end
}
