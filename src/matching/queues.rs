//! The receives that wait for a message, and the messages that wait for a receive, in MPI's order.
//!
//! Every operation takes constant time on average, whatever the depth of the queue and the wildcards.

use slab::Slab;

/// `MPI_ANY_SOURCE` and `MPI_ANY_TAG`.
/// cbindgen:ignore
pub const ANY: i32 = -1;

/// A source and a tag. Those of a receive may be [`ANY`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pattern(u64);

/// The four kinds of pattern, each as the bits that its wildcards set.
const WILDCARDS: [u64; 4] = [0, u32::MAX as u64, (u32::MAX as u64) << 32, u64::MAX];

impl Pattern {
    #[inline(always)]
    pub fn new(source: i32, tag: i32) -> Self {
        Self(u64::from(source as u32) << 32 | u64::from(tag as u32))
    }

    #[inline(always)]
    pub fn source(self) -> i32 {
        (self.0 >> 32) as i32
    }

    #[inline(always)]
    pub fn tag(self) -> i32 {
        self.0 as i32
    }

    /// Its index in `WILDCARDS`.
    #[inline]
    fn kind(self) -> usize {
        usize::from(self.tag() == ANY) | usize::from(self.source() == ANY) << 1
    }

    /// The pattern of this kind that matches a message. Negative tags are the collectives' own, and no
    /// wildcard matches them.
    #[inline]
    fn widened(self, kind: usize) -> Option<Self> {
        (kind & 1 == 0 || self.tag() >= 0).then_some(Self(self.0 | WILDCARDS[kind]))
    }

    #[inline(always)]
    pub fn matches(self, message: Self) -> bool {
        self == message || message.widened(self.kind()) == Some(self)
    }
}

pub struct Posted<T> {
    /// The newest receives. Messages mostly come in this order, and are then matched without hashing.
    line: Line<T>,
    /// The older ones, which some message has passed over.
    passed: Table<T>,
    /// How many of those have each kind of pattern.
    kinds: [u32; 4],
}

impl<T> Default for Posted<T> {
    fn default() -> Self {
        Self {
            line: Line { slots: Vec::new(), first: 0, end: 0 },
            passed: Table::default(),
            kinds: [0; 4],
        }
    }
}

impl<T> Posted<T> {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.line.first == self.line.end && self.passed.entries.is_empty()
    }

    #[inline(always)]
    pub fn push(&mut self, pattern: Pattern, receive: T) {
        self.line.push(pattern, receive);
    }

    /// Removes the oldest receive that matches a message.
    #[inline(always)]
    pub fn take(&mut self, message: Pattern) -> Option<T> {
        if self.passed.entries.is_empty() && self.line.first()?.matches(message) {
            return self.line.pop().map(|(_, receive)| receive);
        }
        self.search(message)
    }

    #[inline(never)]
    fn search(&mut self, message: Pattern) -> Option<T> {
        let mut oldest: Option<(u64, usize)> = None;
        for kind in (0..4).filter(|&kind| self.kinds[kind] > 0) {
            let found = message.widened(kind).and_then(|key| self.passed.find(0, key, |_| true));
            let found = found.map(|place| (self.passed.entries[place].order, place));
            oldest = oldest.into_iter().chain(found).min();
        }
        match oldest {
            Some((_, place)) => Some(self.remove_passed(place)),
            None => self.pass_until(|pattern, _| pattern.matches(message)),
        }
    }

    /// Removes the oldest receive with this pattern for which `is_it` holds.
    pub fn cancel(&mut self, pattern: Pattern, is_it: impl Fn(&T) -> bool) -> Option<T> {
        match self.passed.find(0, pattern, &is_it) {
            Some(place) => Some(self.remove_passed(place)),
            None => self.pass_until(|its, receive| its == pattern && is_it(receive)),
        }
    }

    #[inline]
    fn pass_until(&mut self, is_it: impl Fn(Pattern, &T) -> bool) -> Option<T> {
        loop {
            let (pattern, receive) = self.line.pop()?;
            if is_it(pattern, &receive) {
                return Some(receive);
            }
            self.kinds[pattern.kind()] += 1;
            self.passed.insert(pattern, receive);
        }
    }

    #[inline]
    fn remove_passed(&mut self, place: usize) -> T {
        let (pattern, receive) = self.passed.remove(place);
        self.kinds[pattern.kind()] -= 1;
        receive
    }
}

/// A queue whose operations are inlined whole.
struct Line<T> {
    /// Their number is a power of two, and positions wrap around it.
    slots: Vec<Option<(Pattern, T)>>,
    first: usize,
    end: usize,
}

impl<T> Line<T> {
    #[inline(always)]
    fn push(&mut self, pattern: Pattern, value: T) {
        if self.end - self.first == self.slots.len() {
            self.grow();
        }
        let place = self.place(self.end);
        self.slots[place] = Some((pattern, value));
        self.end += 1;
    }

    #[cold]
    fn grow(&mut self) {
        let (start, len) = (self.place(self.first).min(self.slots.len()), self.slots.len());
        self.slots.rotate_left(start);
        self.slots.resize_with((2 * len).max(4), || None);
        (self.first, self.end) = (0, len);
    }

    #[inline(always)]
    fn first(&self) -> Option<Pattern> {
        self.slots.get(self.place(self.first))?.as_ref().map(|&(pattern, _)| pattern)
    }

    #[inline(always)]
    fn pop(&mut self) -> Option<(Pattern, T)> {
        let place = self.place(self.first);
        let first = self.slots.get_mut(place)?.take()?;
        self.first += 1;
        Some(first)
    }

    #[inline(always)]
    fn place(&self, position: usize) -> usize {
        position & self.slots.len().wrapping_sub(1)
    }
}

pub struct Unexpected<T>(Table<T>);

impl<T> Default for Unexpected<T> {
    fn default() -> Self {
        Self(Table::default())
    }
}

impl<T> Unexpected<T> {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.entries.is_empty()
    }

    pub fn push(&mut self, envelope: Pattern, message: T) {
        self.0.insert(envelope, message);
    }

    /// The oldest message that matches a receive, with its source and tag.
    pub fn peek(&mut self, receive: Pattern) -> Option<(Pattern, &T)> {
        let place = self.find(receive)?;
        let Entry { key, value, .. } = &self.0.entries[place];
        Some((*key, value))
    }

    pub fn take(&mut self, receive: Pattern) -> Option<(Pattern, T)> {
        self.find(receive).map(|place| self.0.remove(place))
    }

    /// Removes the oldest message with this source and tag for which `is_it` holds.
    pub fn cancel(&mut self, envelope: Pattern, is_it: impl Fn(&T) -> bool) -> Option<T> {
        self.0.find(0, envelope, is_it).map(|place| self.0.remove(place).1)
    }

    pub fn into_messages(self) -> impl Iterator<Item = (Pattern, T)> {
        self.0.entries.into_iter().map(|(_, entry)| (entry.key, entry.value))
    }

    fn find(&mut self, receive: Pattern) -> Option<usize> {
        self.0.find(receive.kind(), receive, |_| true)
    }
}

/// Values in the order of their insertion, which are found by their keys or by wildcards for those.
struct Table<T> {
    entries: Slab<Entry<T>>,
    inserted: u64,
    /// For each kind of pattern. One is built by the first search of its kind.
    indexes: [Option<Index>; 4],
}

struct Entry<T> {
    key: Pattern,
    order: u64,
    value: T,
}

/// A table that has had more entries than this gives its memory back once it is empty.
const KEPT: usize = 1 << 14;

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { entries: Slab::new(), inserted: 0, indexes: Default::default() }
    }
}

impl<T> Table<T> {
    #[inline]
    fn insert(&mut self, key: Pattern, value: T) {
        if self.entries.len() == self.entries.capacity() {
            self.grow();
        }
        self.inserted += 1;
        let place = self.entries.insert(Entry { key, order: self.inserted, value });
        for (kind, index) in self.indexes.iter_mut().enumerate() {
            if let (Some(index), Some(key)) = (index, key.widened(kind)) {
                index.append(key, place);
            }
        }
    }

    /// By an eighth, so that little room is unused.
    #[cold]
    fn grow(&mut self) {
        self.entries.reserve_exact(self.entries.len() / 8 + 16);
        let room = self.entries.capacity();
        for slot in &mut self.indexes {
            // The next search builds one with more buckets.
            slot.take_if(|index| room >= 2 * index.firsts.len());
            if let Some(Index { links, .. }) = slot {
                links.reserve_exact(room - links.len());
                links.resize(room, [0; 2]);
            }
        }
    }

    #[inline]
    fn remove(&mut self, place: usize) -> (Pattern, T) {
        let Entry { key, value, .. } = self.entries.remove(place);
        for (kind, index) in self.indexes.iter_mut().enumerate() {
            if let (Some(index), Some(key)) = (index, key.widened(kind)) {
                index.remove(key, place);
            }
        }
        if self.entries.is_empty() && self.entries.capacity() > KEPT {
            *self = Self::default();
        }
        (key, value)
    }

    /// The place of the oldest entry whose key, widened to `kind`, is `key`.
    #[inline]
    fn find(&mut self, kind: usize, key: Pattern, is_it: impl Fn(&T) -> bool) -> Option<usize> {
        let Self { entries, indexes, .. } = self;
        if entries.is_empty() {
            return None;
        }
        let index = indexes[kind].get_or_insert_with(|| Index::of(entries, kind));
        index.chain(key).find(|&place| {
            let entry = &entries[place];
            entry.key.0 | WILDCARDS[kind] == key.0 && is_it(&entry.value)
        })
    }
}

/// A hash table whose buckets are circular lists of places, oldest first.
struct Index {
    firsts: Vec<u32>,
    /// By place: the one before, and the one after.
    links: Vec<[u32; 2]>,
}

const NONE: u32 = u32::MAX;

impl Index {
    #[cold]
    fn of<T>(entries: &Slab<Entry<T>>, kind: usize) -> Self {
        let room = entries.capacity();
        let mut index = Self { firsts: vec![NONE; 1 << room.ilog2()], links: vec![[0; 2]; room] };
        let mut places: Vec<_> = entries.iter().map(|(place, _)| place as u32).collect();
        places.sort_unstable_by_key(|&place| entries[place as usize].order);
        for place in places.into_iter().map(|place| place as usize) {
            if let Some(key) = entries[place].key.widened(kind) {
                index.append(key, place);
            }
        }
        index
    }

    #[inline]
    fn bucket(&self, key: Pattern) -> usize {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        (key.0.wrapping_mul(GOLDEN_RATIO) >> (64 - self.firsts.len().trailing_zeros())) as usize
    }

    #[inline]
    fn append(&mut self, key: Pattern, place: usize) {
        let (bucket, new) = (self.bucket(key), place as u32);
        match self.firsts[bucket] {
            NONE => (self.firsts[bucket], self.links[place]) = (new, [new; 2]),
            first => {
                let last = std::mem::replace(&mut self.links[first as usize][0], new);
                (self.links[last as usize][1], self.links[place]) = (new, [last, first]);
            }
        }
    }

    #[inline]
    fn remove(&mut self, key: Pattern, place: usize) {
        let (bucket, [before, after]) = (self.bucket(key), self.links[place]);
        (self.links[before as usize][1], self.links[after as usize][0]) = (after, before);
        if self.firsts[bucket] == place as u32 {
            self.firsts[bucket] = if after == place as u32 { NONE } else { after };
        }
    }

    #[inline]
    fn chain(&self, key: Pattern) -> impl Iterator<Item = usize> {
        let first = self.firsts[self.bucket(key)];
        let after = move |&place: &u32| Some(self.links[place as usize][1]).filter(|&p| p != first);
        std::iter::successors((first != NONE).then_some(first), after).map(|place| place as usize)
    }
}
