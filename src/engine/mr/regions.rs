//! The table of regions: the memory that peers may reach through this process's CPU.

use crate::mem::{Accelerator, Atomic, Buffer, BufferMut, Device};
use crate::proto::wire::{Handle, PackedKey, Target};
use crate::uct::MemoryHandle;
use rustc_hash::FxHashMap;
use slab::Slab;
use std::ops::Range;
use std::ptr;
use std::sync::{Arc, Weak};

/// The low bits of a region's number are its index in the table. The bits above count registrations,
/// so that a stale number misses whichever region has that index now.
const INDEX_BITS: u32 = 22;

#[derive(Default)]
pub struct Regions {
    table: Slab<Region>,
    added: u32,
    /// The registrations that peers' NICs may write to, by slot and key.
    keys: FxHashMap<(u8, PackedKey), Weak<MemoryHandle>>,
}

struct Region {
    /// It has no length if the CPU must not touch the memory.
    bounds: Handle,
    writable: bool,
    /// Then this has the length, and the way there.
    on_device: Option<(u64, &'static dyn Accelerator)>,
}

/// A GPU's bytes that a peer may reach.
pub struct OnDevice<'a> {
    bytes: BufferMut<'a, Device>,
    accelerator: &'static dyn Accelerator,
}

impl OnDevice<'_> {
    pub fn write(self, from: Buffer) {
        self.accelerator.copy(self.bytes, from);
    }

    pub fn read(self, into: BufferMut) {
        self.accelerator.copy(into, self.bytes.read_only());
    }

    /// Returns the old value. Only the service's lock makes it atomic.
    pub fn atomic(self, atomic: Atomic) -> u64 {
        let mut word = [0; 8];
        let copy = BufferMut::from(&mut word[..self.bytes.len()]);
        self.accelerator.copy(copy, self.bytes.read_only());
        let old = copy.atomic(atomic);
        self.write(copy.read_only());
        old
    }
}

impl Regions {
    /// Returns the region's number, which keeps the handle's [`Handle::ATTACHED`]. `None` if the table
    /// is full.
    ///
    /// # Safety
    /// Until it is removed, all that the handle [covers](Handle::covers) can be read, and also written
    /// if it is `writable`: by the CPU, or else by the `accelerator`.
    pub unsafe fn add(
        &mut self,
        handle: Handle,
        writable: bool,
        accelerator: Option<&'static dyn Accelerator>,
    ) -> Option<u32> {
        let entry = self.table.vacant_entry();
        if entry.key() >> INDEX_BITS != 0 {
            return None;
        }
        self.added = self.added % ((Handle::ON_DEVICE - 1) >> INDEX_BITS) + 1;
        let marks = handle.region & Handle::ATTACHED | accelerator.map_or(0, |_| Handle::ON_DEVICE);
        let region = marks | self.added << INDEX_BITS | entry.key() as u32;
        let (len, on_device) =
            (accelerator.map_or(handle.len, |_| 0), accelerator.map(|it| (handle.len, it)));
        entry.insert(Region { bounds: Handle { region, len, ..handle }, writable, on_device });
        Some(region)
    }

    pub fn remove(&mut self, region: u32) {
        self.table.remove(index_of(region));
    }

    /// Lets peers [revoke](Self::revoke) a registration.
    ///
    /// # Safety
    /// From now on it is only kept, and dropped.
    pub unsafe fn add_key(&mut self, slot: u8, key: PackedKey, memory: &Arc<MemoryHandle>) {
        if self.keys.len() == self.keys.capacity() {
            self.keys.retain(|_, memory| memory.strong_count() > 0);
            self.keys.reserve(self.keys.len());
        }
        self.keys.insert((slot, key), Arc::downgrade(memory));
    }

    /// A key that is no longer valid is ignored.
    #[cold]
    pub fn revoke(&self, slot: u8, key: PackedKey) {
        if let Some(memory) = self.keys.get(&(slot, key)).and_then(Weak::upgrade) {
            // SAFETY: from the caller of `add_key`.
            unsafe { memory.revoke() }
        }
    }

    /// The bytes that a peer names, if they lie in a region.
    #[inline]
    pub fn readable(&self, target: Target, len: usize) -> Option<Buffer<'_>> {
        let start = ptr::with_exposed_provenance(target.address as usize);
        // SAFETY: `add`'s caller vouches for the region, which stays while `self` is borrowed.
        self.allows(target, len, false).then(|| unsafe { Buffer::new(start, len) })
    }

    #[inline]
    pub fn writable(&self, target: Target, len: usize) -> Option<BufferMut<'_>> {
        let start = ptr::with_exposed_provenance(target.address as usize);
        // SAFETY: as above, and the region is writable.
        self.allows(target, len, true).then(|| unsafe { BufferMut::new(start, len) })
    }

    #[inline]
    fn allows(&self, target: Target, len: usize, writes: bool) -> bool {
        let allows = |Region { bounds, writable, .. }: &Region| {
            bounds.len > 0 && bounds.covers(target.address, len as u64) && (*writable || !writes)
        };
        let named = self.table.get(index_of(target.region));
        named.filter(|named| named.bounds.region == target.region).is_some_and(allows)
            || (target.region & Handle::ATTACHED != 0 && self.attached().any(allows))
    }

    /// The same for a region in a GPU's memory.
    #[cold]
    pub fn on_device(&self, target: Target, len: usize, writes: bool) -> Option<OnDevice<'_>> {
        let named = self
            .table
            .get(index_of(target.region))
            .filter(|named| named.bounds.region == target.region);
        let others = self.attached().filter(|_| target.region & Handle::ATTACHED != 0);
        let accelerator = named.into_iter().chain(others).find_map(
            |Region { bounds, writable, on_device }| {
                let (whole, accelerator) = (*on_device)?;
                let is_allowed = Handle { len: whole, ..*bounds }
                    .covers(target.address, len as u64)
                    && (*writable || !writes);
                is_allowed.then_some(accelerator)
            },
        )?;
        // SAFETY: `add`'s caller vouches for the region, which stays while `self` is borrowed.
        let bytes =
            unsafe { BufferMut::new(ptr::with_exposed_provenance(target.address as usize), len) };
        Some(OnDevice { bytes, accelerator })
    }

    fn attached(&self) -> impl Iterator<Item = &Region> {
        self.table.iter().map(|(_, region)| region).filter(|region| region.bounds.is_attached())
    }

    /// Whether an attached region has some of the bytes in `range`.
    pub fn is_attached_within(&self, range: &Range<u64>) -> bool {
        let mut all = self.attached().map(|region| region.bounds);
        all.any(|Handle { base, len, .. }| base < range.end && range.start < base + len)
    }

    /// The handle of a writable region that has these bytes and is registered with a NIC.
    pub fn native_handle(&self, address: u64, len: u64) -> Option<Handle> {
        let writable = self.table.iter().filter(|(_, region)| region.writable);
        let mut all = writable.map(|(_, region)| region.bounds);
        all.find(|bounds| bounds.key_mask != 0 && bounds.covers(address, len))
    }
}

pub fn index_of(region: u32) -> usize {
    (region % (1 << INDEX_BITS)) as usize
}
