//! Copy loops that beat `memcpy` on the lengths that frames have.

use super::prefetch::{is_amd, streams_lines};
use std::ptr;

/// Copies of up to this many bytes are inlined.
pub const SMALL_COPY: usize = 64;
/// Up to this length glibc copies with vector instructions on every processor.
const VECTOR_COPY: usize = 2048;
const STREAMED_COPY: usize = (4 << 10) + 64;

/// Copies `len` bytes. If the ranges overlap, the bytes that arrive are unspecified.
///
/// # Safety
/// `len` bytes can be read at `from` and written at `to`.
#[inline(always)]
pub(super) unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: from the caller.
    unsafe {
        if len <= SMALL_COPY {
            copy_small(from, to, len)
        } else if len > VECTOR_COPY && is_amd() {
            copy_long_on_amd(from, to, len)
        } else {
            ptr::copy(from, to, len)
        }
    }
}

/// Copies `count` blocks. Each side is its first block, and the distance to the next.
///
/// # Safety
/// As for [`copy`], for each block.
#[inline(never)]
pub(super) unsafe fn copy_blocks(
    from: (*const u8, usize),
    to: (*mut u8, usize),
    count: usize,
    block: usize,
) {
    let pairs =
        (0..count).map(|at| (from.0.wrapping_add(at * from.1), to.0.wrapping_add(at * to.1)));
    // SAFETY: from the caller.
    unsafe {
        match block {
            4 => pairs.for_each(|(from, to)| copy_word::<u32>(from, to)),
            8 => pairs.for_each(|(from, to)| copy_word::<u64>(from, to)),
            16 => pairs.for_each(|(from, to)| copy_word::<u128>(from, to)),
            _ => pairs.for_each(|(from, to)| copy(from, to, block)),
        }
    }
}

/// Whether a copy of this length writes whole cache lines without first fetching them. If another core has
/// those lines, that is up to three times as fast as any other way of writing them.
#[inline]
pub fn is_streamed(len: usize) -> bool {
    len >= STREAMED_COPY && streams_lines()
}

/// Unless it is [streamed](is_streamed), it copies in steps that are too short for glibc to choose
/// `rep movsb`.
///
/// # Safety
/// As for [`copy`].
#[inline(never)]
unsafe fn copy_long_on_amd(from: *const u8, to: *mut u8, len: usize) {
    #[cfg(target_arch = "x86_64")]
    if is_streamed(len) {
        // Only a copy of whole lines is streamed.
        let head = to.addr().wrapping_neg() % 64;
        let lines = (len - head) / 64 * 64;
        // SAFETY: all three parts lie within both ranges. The first line goes last, for a reader that polls it.
        unsafe {
            std::arch::asm!(
                "rep movsb",
                inout("rsi") from.add(head) => _, inout("rdi") to.add(head) => _, inout("rcx") lines => _,
                options(nostack, preserves_flags),
            );
            copy_small(from.add(head + lines), to.add(head + lines), len - head - lines);
            return copy_small(from, to, head);
        }
    }
    for offset in (0..len).step_by(VECTOR_COPY) {
        // SAFETY: the step lies within both ranges.
        unsafe { ptr::copy(from.add(offset), to.add(offset), VECTOR_COPY.min(len - offset)) }
    }
}

/// # Safety
/// As for [`copy`], and `len` is at most [`SMALL_COPY`].
#[inline(always)]
unsafe fn copy_small(from: *const u8, to: *mut u8, len: usize) {
    /// Covers `N` to twice `N` bytes with one move at each end.
    #[inline(always)]
    unsafe fn both_ends<const N: usize>(from: *const u8, to: *mut u8, len: usize) {
        for offset in [0, len - N] {
            // SAFETY: the move lies within both ranges.
            unsafe { copy_word::<[u8; N]>(from.add(offset), to.add(offset)) }
        }
    }
    // SAFETY: each length goes to a width that covers it.
    unsafe {
        if len.wrapping_sub(8) <= 8 {
            return both_ends::<8>(from, to, len);
        }
        match len {
            32.. => both_ends::<32>(from, to, len),
            16.. => both_ends::<16>(from, to, len),
            4.. => both_ends::<4>(from, to, len),
            2.. => both_ends::<2>(from, to, len),
            1 => both_ends::<1>(from, to, len),
            0 => {}
        }
    }
}

/// Copies like `memmove`, but writes a word with a single store. The word's owner may be polling it,
/// and may reset it as soon as it changes: a second store would undo that.
///
/// # Safety
/// As for [`copy`].
#[inline(always)]
pub(super) unsafe fn copy_once(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: from the caller.
    unsafe {
        match len {
            8 => copy_word::<u64>(from, to),
            4 => copy_word::<u32>(from, to),
            2 => copy_word::<u16>(from, to),
            1 => copy_word::<u8>(from, to),
            _ => ptr::copy(from, to, len),
        }
    }
}

/// # Safety
/// As for [`copy`], with the size of `T`.
#[inline(always)]
unsafe fn copy_word<T>(from: *const u8, to: *mut u8) {
    // SAFETY: from the caller.
    unsafe { to.cast::<T>().write_unaligned(from.cast::<T>().read_unaligned()) }
}
