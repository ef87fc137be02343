//! Buffers that the engine may use while a test holds on to them.

use btl_uct::engine::Operation;
use btl_uct::mem::{Atomic, Buffer, BufferMut, Lent};

/// Starts on a word. It must outlive every operation on its buffers.
pub struct Memory {
    words: *mut [u64],
    len: usize,
}

// SAFETY: tests give each thread its own range, or wait for an operation before they look.
unsafe impl Sync for Memory {}
// SAFETY: it owns its words.
unsafe impl Send for Memory {}

pub fn lend<A>(buffer: Buffer<A>) -> Lent<A> {
    // SAFETY: each test keeps its memory until its job has ended.
    unsafe { Lent::new(buffer) }
}

pub fn put(from: BufferMut) -> Operation {
    Operation::Put(lend(from.read_only()))
}

pub fn get(into: BufferMut) -> Operation {
    Operation::Get(lend(into))
}

pub fn atomic(atomic: Atomic, into: BufferMut) -> Operation {
    Operation::Atomic(atomic, lend(into))
}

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

    pub fn all(&self) -> BufferMut<'_> {
        // SAFETY: the words are writable, and no reference to them is kept.
        unsafe { BufferMut::new(self.words.cast(), self.len) }
    }

    pub fn slice(&self, offset: usize, len: usize) -> BufferMut<'_> {
        self.all().slice(offset, len)
    }

    pub fn address(&self, offset: usize) -> u64 {
        self.all().address() + offset as u64
    }

    pub fn to_vec(&self) -> Vec<u8> {
        self.all().to_vec()
    }

    /// The number in `len` bytes, which are at most 8.
    pub fn number(&self, offset: usize, len: usize) -> u64 {
        self.slice(offset, len)
            .to_vec()
            .iter()
            .rev()
            .fold(0, |sum, &byte| sum << 8 | u64::from(byte))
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
