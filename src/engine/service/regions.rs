//! The memory that peers may reach in software, and the operations on it.

use crate::uct::Span;
use crate::wire::{Atomic, AtomicOp, Handle, Target, Width};
use slab::Slab;
use std::ops::Range;
use std::ptr;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};

/// A region's number is its place in the table, under a count that tells it from earlier tenants.
const PLACE_BITS: u32 = 22;

#[derive(Default)]
pub struct Regions {
    table: Slab<Region>,
    added: u32,
}

struct Region {
    bounds: Handle,
    writable: bool,
}

impl Regions {
    /// The handle's range stays valid until it is removed, and its number keeps
    /// [`Handle::ATTACHED`]. `None` if the table is full.
    pub fn add(&mut self, handle: Handle, writable: bool) -> Option<u32> {
        let place = self.table.vacant_entry();
        if place.key() >> PLACE_BITS != 0 {
            return None;
        }
        self.added = self.added % (!Handle::ATTACHED >> PLACE_BITS) + 1;
        let region =
            handle.region & Handle::ATTACHED | self.added << PLACE_BITS | place.key() as u32;
        place.insert(Region { bounds: Handle { region, ..handle }, writable });
        Some(region)
    }

    pub fn remove(&mut self, region: u32) {
        self.table.remove(place(region));
    }

    fn attached(&self) -> impl Iterator<Item = &Region> {
        self.table.iter().map(|(_, region)| region).filter(|region| region.bounds.is_attached())
    }

    /// Whether an attached region has some of the bytes in `range`.
    pub fn is_attached_within(&self, range: &Range<u64>) -> bool {
        let mut all = self.attached().map(|region| region.bounds);
        all.any(|Handle { base, len, .. }| base < range.end && range.start < base + len)
    }

    pub fn covering(&self, address: u64, len: u64) -> Option<Handle> {
        let mut writable = self
            .table
            .iter()
            .filter(|(_, region)| region.writable)
            .map(|(_, region)| region.bounds);
        writable.find(|bounds| bounds.key_mask != 0 && bounds.covers(address, len))
    }

    /// The bytes that a peer names, if they lie in a live region that allows the access.
    #[inline]
    pub fn find(&self, target: Target, len: usize, writes: bool) -> Option<Span> {
        let allows = |region: &Region| {
            let Region { bounds, writable } = region;
            bounds.len > 0 && bounds.covers(target.address, len as u64) && (*writable || !writes)
        };
        let named = self
            .table
            .get(place(target.region))
            .filter(|named| named.bounds.region == target.region);
        let allowed = named.is_some_and(allows)
            || (target.region & Handle::ATTACHED != 0 && self.attached().any(allows));
        // SAFETY: the range lies in a span that is valid until its removal, or in the rest of its
        // first and last words, which are on the same pages.
        allowed.then(|| unsafe {
            Span::new(ptr::with_exposed_provenance_mut(target.address as usize), len)
        })
    }
}

pub fn place(region: u32) -> usize {
    (region % (1 << PLACE_BITS)) as usize
}

/// Applies an atomic to `word` and returns the old value. An unaligned word is atomic only with
/// other calls under the same lock.
#[inline]
pub fn apply(atomic: Atomic, word: Span) -> u64 {
    assert_eq!(word.len(), atomic.width.bytes());
    if !word.address().is_multiple_of(word.len() as u64) {
        let mut old = [0; 8];
        old[..word.len()].copy_from_slice(word.bytes());
        word.write(&atomic.apply(u64::from_le_bytes(old)).to_le_bytes()[..word.len()]);
        return u64::from_le_bytes(old);
    }
    let start = ptr::with_exposed_provenance_mut::<u64>(word.address() as usize);
    match atomic.width {
        Width::Bits64 => {
            // SAFETY: the span is valid, and aligned to its length.
            let word = unsafe { AtomicU64::from_ptr(start) };
            if atomic.op == AtomicOp::Add {
                return word.fetch_add(atomic.operand, SeqCst);
            }
            word.fetch_update(SeqCst, SeqCst, |old| Some(atomic.apply(old)))
                .unwrap_or_else(|old| old)
        }
        Width::Bits32 => {
            // SAFETY: as above.
            let word = unsafe { AtomicU32::from_ptr(start.cast()) };
            word.fetch_update(SeqCst, SeqCst, |old| Some(atomic.apply(old.into()) as u32))
                .unwrap_or_else(|old| old)
                .into()
        }
    }
}
