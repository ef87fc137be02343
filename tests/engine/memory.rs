//! Buffers that the engine may use while a test holds on to them.

use btl_uct::uct::Span;

/// Starts on a word. It must outlive every operation on its spans.
pub struct Memory {
    words: *mut [u64],
    len: usize,
}

// SAFETY: tests give each thread its own range, or wait for an operation before they look.
unsafe impl Sync for Memory {}

impl Memory {
    pub fn zeroed(len: usize) -> Self {
        Self { words: Box::into_raw(vec![0; len.div_ceil(8)].into_boxed_slice()), len }
    }

    pub fn random(len: usize, seed: u64) -> Self {
        let (memory, mut bytes) = (Self::zeroed(len), vec![0; len]);
        fastrand::Rng::with_seed(seed).fill(&mut bytes);
        memory.all().write(&bytes);
        memory
    }

    pub fn all(&self) -> Span {
        // SAFETY: the words are writable, and no reference to them is kept.
        unsafe { Span::new(self.words.cast(), self.len) }
    }

    pub fn span(&self, offset: usize, len: usize) -> Span {
        self.all().slice(offset, len)
    }

    pub fn address(&self, offset: usize) -> u64 {
        self.all().address() + offset as u64
    }

    pub fn to_vec(&self) -> Vec<u8> {
        self.all().bytes().to_vec()
    }

    /// The number in `len` bytes, which are at most 8.
    pub fn number(&self, offset: usize, len: usize) -> u64 {
        self.span(offset, len).bytes().iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // A test that has failed may leave operations in flight.
        if !std::thread::panicking() {
            // SAFETY: the pointer came from a box, and nothing uses it any more.
            drop(unsafe { Box::from_raw(self.words) });
        }
    }
}
