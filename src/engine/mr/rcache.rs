//! The registration cache. Memory hooks invalidate a range when it is unmapped.

use crate::engine::counters::{Counter, Counters};
use crate::engine::error::Error;
use crate::engine::lanes::Lanes;
use crate::engine::os;
use crate::lane;
use crate::mem::{Accelerator, Buffer, Device, ReadOnly};
use crate::proto::ranges::RangeCache;
use crate::uct::{Access, MemoryHandle};
use crossbeam_queue::ArrayQueue;
use parking_lot::Mutex;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

/// The most ranges that are kept registered for later.
const CAPACITY: usize = 1024;
/// The most read-only mappings that are remembered.
const READ_ONLY_CAPACITY: usize = 64;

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

pub enum NotRegistered {
    /// UCX always asks the kernel for write access, so it cannot register read-only pages. Nor does every
    /// NIC reach a GPU. Nothing is wrong.
    OutOfReach,
    Failed(Error),
}

impl NotRegistered {
    pub fn failed((lanes, lane): (&Lanes, u8), range: &Range<u64>, cause: lane::Error) -> Self {
        let (device, len) = (lanes.lane(lane).offer.domain.name.clone(), range.end - range.start);
        Self::Failed(Error::Registration { device, len, cause: cause.0 })
    }
}

fn rounded<M>(buffer: Buffer<ReadOnly, M>, unit: u64) -> Range<u64> {
    buffer.address() / unit * unit..(buffer.address() + buffer.len() as u64).next_multiple_of(unit)
}

pub struct Rcache {
    /// Whether every unmapping reaches [`note_unmapped`]. If not, nothing is kept.
    pub is_caching: bool,
    cache: Mutex<Cache>,
    pub counters: Counters,
}

struct Cache {
    /// By lane.
    registered: RangeCache<Arc<MemoryHandle>>,
    /// The same for a GPU's memory, which no hook sees freed. So each has the number of its allocation.
    on_device: RangeCache<(u64, Arc<MemoryHandle>)>,
    /// Mappings that were found to be read-only, all under lane 0.
    read_only: RangeCache<()>,
}

impl Rcache {
    pub fn new(is_caching: bool) -> Self {
        if is_caching {
            UNMAPPED.get_or_init(|| ArrayQueue::new(1024));
        }
        let [registered, read_only] = [CAPACITY, READ_ONLY_CAPACITY];
        let cache = Cache {
            registered: RangeCache::new(registered),
            on_device: RangeCache::new(registered),
            read_only: RangeCache::new(read_only),
        };
        Self { is_caching, cache: cache.into(), counters: Counters::default() }
    }

    /// Registers the pages of `buffer`, which is not empty, with a lane's device, for this process's own
    /// operations and for peers' gets.
    pub fn register(
        &self,
        lanes: &Lanes,
        lane: u8,
        buffer: Buffer,
        writable: bool,
    ) -> Result<Arc<MemoryHandle>, NotRegistered> {
        let pages = rounded(buffer, os::page_size());
        let mut cache = self.cache.lock();
        cache.forget_unmapped();
        if let Some(memory) = cache.registered.find(lane, &pages) {
            self.counters.add(Counter::RegistrationHits, 1);
            return Ok(memory.clone());
        }
        let mut ends = [pages.start, pages.end - 1].into_iter();
        if !writable && ends.any(|end| cache.read_only.find(0, &(end..end + 1)).is_some()) {
            return Err(NotRegistered::OutOfReach);
        }
        let memory = self.register_anew(&mut cache, (lanes, lane), pages.clone(), Access::Get)?;
        if self.is_caching {
            cache.registered.insert(lane, pages, memory.clone());
        }
        Ok(memory)
    }

    /// Registers `buffer`, rounded outward to a `unit`, for peers to write. Nothing else shares the
    /// registration, so its key covers no more than that and ends with it.
    pub fn expose(
        &self,
        lane: (&Lanes, u8),
        (buffer, unit): (Buffer, u64),
        access: Access,
    ) -> Result<Arc<MemoryHandle>, NotRegistered> {
        self.register_anew(&mut self.cache.lock(), lane, rounded(buffer, unit), access)
    }

    /// Registers a GPU's memory, if the lane's device can reach it. With more than [`Access::Get`] it is
    /// as for [`Self::expose`].
    pub fn register_on_device(
        &self,
        (lanes, lane): (&Lanes, u8),
        (buffer, accelerator): (Buffer<ReadOnly, Device>, &dyn Accelerator),
        access: Access,
    ) -> Option<Arc<MemoryHandle>> {
        lanes.lane(lane).caps.reaches_gpus.then_some(())?;
        // osc/rdma rounds its accesses to a window outward to 8 bytes.
        let range = rounded(buffer, if access == Access::Get { 1 } else { 8 });
        let allocation = accelerator.allocation_at(buffer.as_ptr())?;
        let cached = &mut self.cache.lock().on_device;
        match cached.find(lane, &range).filter(|_| access == Access::Get) {
            Some((id, memory)) if *id == allocation => {
                self.counters.add(Counter::RegistrationHits, 1);
                return Some(memory.clone());
            }
            Some(_) => cached.invalidate(&range),
            None => {}
        }
        let register = || MemoryHandle::new(lanes.domain(lane.into()), range.clone(), access).ok();
        let memory = Arc::new(register().or_else(|| {
            cached.clear();
            register()
        })?);
        self.counters.add(Counter::DeviceRegistrations, 1);
        if access == Access::Get {
            cached.insert(lane, range, (allocation, memory.clone()));
        }
        Some(memory)
    }

    fn register_anew(
        &self,
        cache: &mut Cache,
        (lanes, lane): (&Lanes, u8),
        range: Range<u64>,
        access: Access,
    ) -> Result<Arc<MemoryHandle>, NotRegistered> {
        let register = || MemoryHandle::new(lanes.domain(lane.into()), range.clone(), access);
        let memory = register().or_else(|_| {
            if let Some(mapping) = os::read_only_mapping(&range) {
                if self.is_caching {
                    cache.read_only.insert(0, mapping, ());
                }
                return Err(NotRegistered::OutOfReach);
            }
            // The cache may be what has used up the locked memory.
            cache.registered.clear();
            register().map_err(|cause| NotRegistered::failed((lanes, lane), &range, cause))
        })?;
        self.counters.add(Counter::Registrations, 1);
        Ok(memory.into())
    }

    /// Gives unmapped pages back to the kernel, without waiting for the next registration.
    pub fn release_unmapped(&self) {
        if let Some(mut cache) = self.is_caching.then(|| self.cache.try_lock()).flatten() {
            cache.forget_unmapped();
        }
    }
}

impl Cache {
    fn forget_unmapped(&mut self) {
        while let Some(gone) = UNMAPPED.get().and_then(ArrayQueue::pop) {
            self.registered.invalidate(&gone);
            self.read_only.invalidate(&gone);
        }
        if OVERFLOWED.load(SeqCst) && OVERFLOWED.swap(false, SeqCst) {
            self.registered.clear();
            self.read_only.clear();
        }
    }
}
