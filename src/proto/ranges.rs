//! A cache of address ranges, in which every operation takes logarithmic time.

use std::collections::BTreeMap;
use std::ops::Range;

/// Keeps the most recently used of its entries, each a value for a range of a device.
///
/// No entry's range contains another's of the same device. So the entries that are in the order of
/// their starts are also in the order of their ends, and the last one that starts at or before an address
/// reaches furthest beyond it.
pub struct RangeCache<T> {
    capacity: usize,
    by_start: BTreeMap<Key, Entry<T>>,
    by_last_use: BTreeMap<u64, Key>,
    clock: u64,
}

/// A device and a start.
type Key = (u8, u64);

struct Entry<T> {
    end: u64,
    last_use: u64,
    value: T,
}

impl<T> RangeCache<T> {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, by_start: BTreeMap::new(), by_last_use: BTreeMap::new(), clock: 0 }
    }

    /// An entry that contains `range`. This counts as a use of it.
    pub fn find(&mut self, device: u8, range: &Range<u64>) -> Option<&T> {
        let nearest = self.by_start.range_mut((device, 0)..=(device, range.start)).next_back();
        let (&key, entry) = nearest.filter(|(_, entry)| range.end <= entry.end)?;
        if entry.last_use != self.clock {
            self.clock += 1;
            self.by_last_use.remove(&std::mem::replace(&mut entry.last_use, self.clock));
            self.by_last_use.insert(self.clock, key);
        }
        Some(&entry.value)
    }

    /// Adds an entry, unless one contains its range. It replaces those that it contains.
    pub fn insert(&mut self, device: u8, range: Range<u64>, value: T) {
        if self.find(device, &range).is_some() {
            return;
        }
        let key = (device, range.start);
        while let Some((&inner, entry)) = self.by_start.range(key..(device, range.end)).next()
            && entry.end <= range.end
        {
            self.remove(inner);
        }
        self.clock += 1;
        self.by_start.insert(key, Entry { end: range.end, last_use: self.clock, value });
        self.by_last_use.insert(self.clock, key);
        if self.by_start.len() > self.capacity
            && let Some((_, &oldest)) = self.by_last_use.first_key_value()
        {
            self.remove(oldest);
        }
    }

    /// Removes the entries of all devices that have any of `range`.
    pub fn invalidate(&mut self, range: &Range<u64>) {
        let mut next = self.by_start.first_key_value().map(|(&(device, _), _)| device);
        while let Some(device) = next {
            while let Some((&key, entry)) =
                self.by_start.range((device, 0)..(device, range.end)).next_back()
                && range.start < entry.end
            {
                self.remove(key);
            }
            next = self.by_start.range((device, u64::MAX)..).next().map(|(&(device, _), _)| device);
        }
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.capacity);
    }

    fn remove(&mut self, key: Key) {
        if let Some(entry) = self.by_start.remove(&key) {
            self.by_last_use.remove(&entry.last_use);
        }
    }
}
