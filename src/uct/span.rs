//! Memory that belongs to someone else for the length of an operation.

use super::prefetch::is_amd;
use std::ptr;

/// glibc copies this much with vectors on any processor.
const VECTOR_COPY: usize = 2048;

/// A range of the application's memory. Whoever makes one promises that it outlives its uses.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    start: *mut u8,
    len: usize,
}

// SAFETY: a span is only an address; its maker's promise holds on every thread.
unsafe impl Send for Span {}

impl Span {
    pub const EMPTY: Self = Self { start: ptr::dangling_mut(), len: 0 };

    /// # Safety
    /// Until the operation that takes the span has completed, the range can be read, and also
    /// written if that operation stores into it. No Rust reference to it is used meanwhile.
    #[inline]
    pub unsafe fn new(start: *mut u8, len: usize) -> Self {
        if len == 0 { Self::EMPTY } else { Self { start, len } }
    }

    #[inline]
    pub fn address(self) -> u64 {
        self.start.expose_provenance() as u64
    }

    #[inline]
    pub fn len(self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    #[inline]
    pub fn slice(self, offset: usize, len: usize) -> Self {
        assert!(offset <= self.len && len <= self.len - offset);
        Self { start: self.start.wrapping_add(offset), len }
    }

    /// Removes and returns up to `len` bytes from the front.
    #[inline]
    pub fn take(&mut self, len: usize) -> Self {
        let front = self.slice(0, len.min(self.len));
        *self = self.slice(front.len, self.len - front.len);
        front
    }

    /// The bytes, to be copied at once.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the maker's promise.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }

    #[inline]
    pub fn write(self, bytes: &[u8]) {
        assert_eq!(bytes.len(), self.len);
        // SAFETY: the maker's promise, and the lengths are equal.
        unsafe { copy(bytes, self.start) }
    }

    #[inline]
    pub fn read(self, into: &mut [u8]) {
        assert_eq!(into.len(), self.len);
        // SAFETY: the lengths are equal, and a span overlaps no reference.
        unsafe { copy(self.bytes(), into.as_mut_ptr()) }
    }

    /// Copies from a span that may overlap this one.
    #[inline(always)]
    pub fn copy_from(self, source: Self) {
        // SAFETY: the source's maker's promise.
        unsafe { self.land(source.start, source.len) }
    }

    /// Writes the bytes of a put.
    #[inline(always)]
    pub fn put(self, bytes: &[u8]) {
        // SAFETY: a slice can be read.
        unsafe { self.land(bytes.as_ptr(), bytes.len()) }
    }

    /// A word takes a single store. Its owner may reset it as soon as it sees it, and a general copy
    /// could store it again after that.
    ///
    /// # Safety
    /// `len` bytes at `from` can be read.
    #[inline(always)]
    unsafe fn land(self, from: *const u8, len: usize) {
        #[inline(always)]
        unsafe fn word<T>(from: *const u8, to: *mut u8) {
            // SAFETY: both have a word's length.
            unsafe { to.cast::<T>().write_unaligned(from.cast::<T>().read_unaligned()) }
        }
        assert_eq!(len, self.len);
        // SAFETY: the caller's and the maker's promises, and the lengths are equal.
        unsafe {
            match len {
                8 => word::<u64>(from, self.start),
                4 => word::<u32>(from, self.start),
                2 => word::<u16>(from, self.start),
                1 => word::<u8>(from, self.start),
                _ => ptr::copy(from, self.start, len),
            }
        }
    }

    pub fn as_ptr(self) -> *mut u8 {
        self.start
    }
}

/// Copies, without a call for the few bytes of a header or a small message.
///
/// # Safety
/// `to` has room for `from`, and does not overlap it.
#[inline(always)]
pub(super) unsafe fn copy(from: &[u8], to: *mut u8) {
    // SAFETY: from the caller.
    unsafe {
        if from.len() <= 64 {
            copy_small(from, to)
        } else if from.len() > VECTOR_COPY && is_amd() {
            copy_by_vectors(from, to)
        } else {
            ptr::copy_nonoverlapping(from.as_ptr(), to, from.len())
        }
    }
}

/// # Safety
/// As for [`copy`].
#[inline(never)]
unsafe fn copy_by_vectors(from: &[u8], to: *mut u8) {
    for (index, part) in from.chunks(VECTOR_COPY).enumerate() {
        // SAFETY: the part lies at this offset in both.
        unsafe { ptr::copy_nonoverlapping(part.as_ptr(), to.add(index * VECTOR_COPY), part.len()) }
    }
}

/// # Safety
/// As for [`copy`], and `from` is at most 64 bytes.
#[inline(always)]
pub(super) unsafe fn copy_small(from: &[u8], to: *mut u8) {
    /// Covers `N` to twice `N` bytes from both ends.
    #[inline(always)]
    unsafe fn both_ends<const N: usize>(from: &[u8], to: *mut u8) {
        for offset in [0, from.len() - N] {
            // SAFETY: the move lies within both ranges.
            unsafe {
                to.add(offset)
                    .cast::<[u8; N]>()
                    .write(from.as_ptr().add(offset).cast::<[u8; N]>().read())
            }
        }
    }
    // SAFETY: each length goes to a width that covers it.
    unsafe {
        if from.len().wrapping_sub(8) <= 8 {
            return both_ends::<8>(from, to);
        }
        match from.len() {
            32.. => both_ends::<32>(from, to),
            16.. => both_ends::<16>(from, to),
            4.. => both_ends::<4>(from, to),
            2.. => both_ends::<2>(from, to),
            1 => both_ends::<1>(from, to),
            0 => {}
        }
    }
}
