//! Atomic operations on 32-bit and 64-bit words.

use super::buffer::BufferMut;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Width {
    Bits32 = 4,
    Bits64 = 8,
}

impl Width {
    pub fn bytes(self) -> usize {
        self as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AtomicOp {
    Add,
    And,
    Or,
    Xor,
    Swap,
    /// Swaps if the word holds this value.
    CompareSwap(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Atomic {
    pub op: AtomicOp,
    pub width: Width,
    pub operand: u64,
}

impl Atomic {
    /// The word's value after the operation. Bits above the width are ignored, and come out zero.
    #[inline]
    pub fn apply(self, old: u64) -> u64 {
        let mask = u64::MAX >> (64 - 8 * self.width.bytes());
        mask & match self.op {
            AtomicOp::Add => old.wrapping_add(self.operand),
            AtomicOp::And => old & self.operand,
            AtomicOp::Or => old | self.operand,
            AtomicOp::Xor => old ^ self.operand,
            AtomicOp::CompareSwap(expected) if (old ^ expected) & mask != 0 => old,
            AtomicOp::Swap | AtomicOp::CompareSwap(_) => self.operand,
        }
    }
}

impl BufferMut<'_> {
    /// Does an atomic operation on this buffer, which is one word, and returns the old value. On an
    /// unaligned word it is atomic only with other calls under the same lock.
    #[inline]
    pub fn atomic(self, atomic: Atomic) -> u64 {
        assert!(self.len() == atomic.width.bytes());
        if self.address() & (self.len() as u64 - 1) != 0 {
            let mut old = [0; 8];
            self.read(&mut old[..self.len()]);
            self.write_word(atomic.apply(u64::from_le_bytes(old)));
            return u64::from_le_bytes(old);
        }
        match atomic.width {
            Width::Bits64 => {
                // SAFETY: the buffer is writable, and aligned to its length.
                let word = unsafe { AtomicU64::from_ptr(self.as_ptr().cast()) };
                if atomic.op == AtomicOp::Add {
                    return word.fetch_add(atomic.operand, SeqCst);
                }
                word.fetch_update(SeqCst, SeqCst, |old| Some(atomic.apply(old)))
                    .unwrap_or_else(|old| old)
            }
            Width::Bits32 => {
                // SAFETY: as above.
                let word = unsafe { AtomicU32::from_ptr(self.as_ptr().cast()) };
                word.fetch_update(SeqCst, SeqCst, |old| Some(atomic.apply(old.into()) as u32))
                    .unwrap_or_else(|old| old)
                    .into()
            }
        }
    }

    /// Writes the low bytes of `value`, as many as the buffer has: 0, 4 or 8 for an atomic's result.
    #[inline]
    pub fn write_word(self, value: u64) {
        self.write(&value.to_le_bytes()[..self.len()]);
    }
}
