//! The protocol of a ring: frames from one writer to one reader, through shared memory.
//!
//! A frame is a header word and its bytes, in whole units. The reader polls the place of the next
//! header, which the writer zeroes before it publishes the one before. No store is locked, and a small
//! frame costs the reader one cache line.

use core::cell::Cell;
use core::sync::atomic::Ordering::{self, Acquire, Relaxed, Release, SeqCst};

const HEADER: usize = 8;
const UNIT: usize = 32;
pub const LINE: usize = 64;
/// A writer claims this much more than it needs, so that the trips for those lines overlap.
const CLAIMED_AT_ONCE: usize = 12 * LINE;
/// A header is this bit, the id, and in the upper half the length.
const FRAME: u64 = 1 << 8;
/// The header that sends the reader back to the start.
const WRAP: u64 = 1 << 9;

/// The words of a ring, which start as zeros.
pub trait Words {
    /// The bytes for frames: a power of two. The reader's position is the word that follows them.
    const SIZE: usize;
    /// The longest frame. Two of them fit beside the quarter that the reader has not yet given back.
    const LONGEST: usize = Self::SIZE / 4 - HEADER;
    /// The offset of a word past the reader's position. A reader sets it before it sleeps, and
    /// whichever end wakes the reader clears it.
    const ASLEEP: usize;
    /// The offset of another such word, which is set once no frame will follow.
    const CLOSED: usize;

    /// `offset` is a multiple of 8, and at most [`Self::SIZE`]; or it is one of those above.
    fn load(&self, offset: usize, order: Ordering) -> u64;
    fn store(&self, offset: usize, value: u64, order: Ordering);
    fn swap(&self, offset: usize, value: u64, order: Ordering) -> u64;
    fn fence(order: Ordering);

    fn close(&self) {
        self.store(Self::CLOSED, 1, Release);
    }
}

#[inline(always)]
const fn room(len: usize) -> usize {
    (HEADER + len + UNIT - 1) & !(UNIT - 1)
}

/// A position counts all bytes ever written; modulo the size it is an offset.
#[derive(Default)]
pub struct Writer {
    position: Cell<usize>,
    /// A frame that ends before this position neither wraps nor catches up with the reader.
    clear: Cell<usize>,
    /// The start of the first line that [`Self::claim`] has not come to.
    claimed: Cell<usize>,
}

impl Writer {
    /// The offset for a frame's bytes, or `None` until the reader has made room.
    #[inline(always)]
    pub fn reserve<W: Words>(&self, words: &W, len: usize) -> Option<usize> {
        if self.position.get() + room(len) >= self.clear.get() && !self.make_room(words, room(len))
        {
            return None;
        }
        // Zero the next header before the frame is written, and not after: stores land in order, so
        // a late one would let the polling reader take the frame's line back before its header is set.
        let offset = self.position.get() % W::SIZE;
        words.store(offset + room(len), 0, Relaxed);
        Some(offset + HEADER)
    }

    #[inline(never)]
    fn make_room<W: Words>(&self, words: &W, room: usize) -> bool {
        let (position, free_until) =
            (self.position.get(), (words.load(W::SIZE, Acquire) as usize).wrapping_add(W::SIZE));
        let lap_end = (position / W::SIZE + 1) * W::SIZE;
        let start = if position + room < lap_end { position } else { lap_end };
        if start + room >= free_until {
            return false;
        }
        if start != position {
            words.store(0, 0, Relaxed);
            words.store(position % W::SIZE, WRAP, Release);
            self.position.set(start);
        }
        self.clear.set(free_until.min((start / W::SIZE + 1) * W::SIZE));
        true
    }

    /// Publishes the frame just reserved and filled. Returns the offset of the next one, and how many
    /// bytes from there are known to be free.
    #[inline(always)]
    pub fn commit<W: Words>(&self, words: &W, id: u8, len: usize) -> (usize, usize) {
        let offset = self.position.get() % W::SIZE;
        self.position.set(self.position.get() + room(len));
        words.store(offset, (len as u64) << 32 | FRAME | u64::from(id), Release);
        (offset + room(len), self.clear.get() - self.position.get())
    }

    /// After a frame: whether the reader went to sleep without it, and it is for us to wake it.
    #[inline]
    pub fn should_wake<W: Words>(&self, words: &W) -> bool {
        // With the fence in `arm`: the reader sees the frame, or we see that it sleeps.
        W::fence(SeqCst);
        words.load(W::ASLEEP, Relaxed) != 0 && words.swap(W::ASLEEP, 0, Relaxed) != 0
    }

    /// Between frames: takes the free lines of the next `len` bytes out of the reader's cache, by storing
    /// to them. The line that the reader polls stays with it.
    #[inline(always)]
    pub fn claim<W: Words>(&self, words: &W, len: usize) {
        let position = self.position.get();
        if position + len <= self.claimed.get() {
            return;
        }
        let end = (position + len + CLAIMED_AT_ONCE).min(self.clear.get());
        let mut line = self.claimed.get().max((position / LINE + 1) * LINE);
        while line < end {
            words.store(line % W::SIZE, 0, Relaxed);
            line += LINE;
        }
        self.claimed.set(line);
    }
}

#[derive(Default)]
pub struct Reader {
    position: Cell<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Nothing,
    Frame {
        id: u8,
        offset: usize,
        len: usize,
    },
    /// The header is none that a writer makes.
    Damaged,
}

impl Reader {
    #[inline(always)]
    pub fn is_idle<W: Words>(&self, words: &W) -> bool {
        words.load(self.offset::<W>(), Relaxed) == 0
    }

    #[inline(always)]
    pub fn offset<W: Words>(&self) -> usize {
        self.position.get() % W::SIZE
    }

    /// Whether nothing more will come.
    pub fn has_ended<W: Words>(&self, words: &W) -> bool {
        words.load(W::CLOSED, Acquire) != 0 && self.peek(words) == Next::Nothing
    }

    /// Says whether the writer has to wake us for its next frame. False if one is waiting already.
    pub fn arm<W: Words>(&self, words: &W, asleep: bool) -> bool {
        if words.load(W::ASLEEP, Relaxed) != u64::from(asleep) {
            words.store(W::ASLEEP, asleep.into(), Relaxed);
        }
        W::fence(SeqCst);
        self.peek(words) == Next::Nothing
    }

    /// A frame's bytes stay as they are until [`Self::release`].
    #[inline(always)]
    pub fn peek<W: Words>(&self, words: &W) -> Next {
        loop {
            let offset = self.offset::<W>();
            let header = words.load(offset, Acquire);
            let len = (header >> 32) as usize;
            match header {
                0 => return Next::Nothing,
                _ if header & FRAME != 0 && offset + room(len) < W::SIZE => {
                    return Next::Frame { id: header as u8, offset: offset + HEADER, len };
                }
                WRAP if offset != 0 => self.advance(words, W::SIZE - offset),
                _ => return Next::Damaged,
            }
        }
    }

    #[inline(always)]
    pub fn release<W: Words>(&self, words: &W, len: usize) {
        self.advance(words, room(len));
    }

    /// The writer hears of it once a quarter, so that the two seldom touch the same word.
    #[inline(always)]
    fn advance<W: Words>(&self, words: &W, by: usize) {
        let before = self.position.replace(self.position.get() + by);
        if (before ^ (before + by)) >= W::SIZE / 4 {
            words.store(W::SIZE, (before + by) as u64, Release);
        }
    }
}
