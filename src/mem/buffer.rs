//! Memory that the program, a peer or a NIC may be using too, and so cannot be a Rust slice.

use super::copy::{copy, copy_blocks, copy_once};
use std::marker::PhantomData;
use std::ptr;

#[derive(Debug)]
pub enum ReadOnly {}
#[derive(Debug)]
pub enum Writable {}

/// Memory that the CPU can touch.
#[derive(Debug)]
pub enum Host {}
/// A GPU's memory. A buffer of this type has no method that reads or writes it.
#[derive(Debug)]
pub enum Device {}

/// An address and a length, valid for `'a`, with an access `A` and a memory type `M`.
///
/// Like `&[Cell<u8>]` it can be copied freely, and its bytes can only be copied in and out.
///
/// ```compile_fail,E0599
/// # use btl_uct::mem::Buffer;
/// Buffer::from(&[0][..]).write(&[1]); // It is read-only.
/// ```
/// ```compile_fail,E0597
/// # use btl_uct::mem::Buffer;
/// let buffer = {
///     let bytes = vec![0; 8];
///     Buffer::from(&bytes[..]) // It cannot outlive its memory.
/// };
/// ```
#[derive(Debug)]
pub struct Buffer<'a, A = ReadOnly, M = Host> {
    start: *mut u8,
    len: usize,
    kind: PhantomData<(&'a [u8], A, M)>,
}

pub type BufferMut<'a, M = Host> = Buffer<'a, Writable, M>;

impl<A, M> Clone for Buffer<'_, A, M> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<A, M> Copy for Buffer<'_, A, M> {}

impl<'a, A, M> Buffer<'a, A, M> {
    pub const EMPTY: Self = Self { start: ptr::dangling_mut(), len: 0, kind: PhantomData };

    /// # Safety
    /// For `'a`, the range is memory of type `M` that allows the access `A`, and no Rust reference to
    /// it is in use. If `len` is 0, `start` may be anything.
    #[inline(always)]
    pub unsafe fn new(start: *const u8, len: usize) -> Self {
        Self { start: start.cast_mut(), len, kind: PhantomData }
    }

    #[inline(always)]
    pub fn as_ptr(self) -> *mut u8 {
        self.start
    }

    /// The address as peers name it.
    #[inline(always)]
    pub fn address(self) -> u64 {
        self.start.expose_provenance() as u64
    }

    #[inline(always)]
    pub fn len(self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    #[inline(always)]
    pub fn read_only(self) -> Buffer<'a, ReadOnly, M> {
        Buffer { start: self.start, len: self.len, kind: PhantomData }
    }

    #[inline(always)]
    pub fn slice(self, offset: usize, len: usize) -> Self {
        assert!(offset <= self.len && len <= self.len - offset);
        Self { start: self.start.wrapping_add(offset), len, kind: PhantomData }
    }

    /// Removes and returns up to `len` bytes from the front.
    #[inline(always)]
    pub fn take(&mut self, len: usize) -> Self {
        let front = self.slice(0, len.min(self.len));
        *self = self.slice(front.len, self.len - front.len);
        front
    }
}

impl<A> Buffer<'_, A> {
    #[inline(always)]
    pub fn read(self, into: &mut [u8]) {
        BufferMut::from(into).copy_from(self);
    }

    #[inline(always)]
    pub fn append_to(self, bytes: &mut Vec<u8>) {
        bytes.reserve(self.len);
        // SAFETY: the vector has room, and the copy initialises what is added to its length.
        unsafe {
            copy(self.start, bytes.as_mut_ptr().add(bytes.len()), self.len);
            bytes.set_len(bytes.len() + self.len);
        }
    }

    #[inline]
    pub fn has_same_bytes(self, other: Buffer) -> bool {
        // SAFETY: both are valid for this length.
        let compare = || unsafe { libc::memcmp(self.start.cast(), other.start.cast(), self.len) };
        self.len == other.len && (self.len == 0 || compare() == 0)
    }

    pub fn to_vec(self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.append_to(&mut bytes);
        bytes
    }
}

impl BufferMut<'_> {
    #[inline(always)]
    pub fn write(self, bytes: &[u8]) {
        self.copy_from(Buffer::from(bytes));
    }

    /// The fastest copy, for a source that does not overlap this buffer.
    #[inline(always)]
    pub fn copy_from<A>(self, source: Buffer<A>) {
        assert!(source.len == self.len);
        // SAFETY: both are valid for this length.
        unsafe { copy(source.start, self.start, source.len) }
    }

    /// Copies `count` blocks, which lie `stride` apart here and `its_stride` apart in the source.
    #[inline]
    pub(super) fn copy_blocks<A>(
        self,
        stride: usize,
        (source, its_stride): (Buffer<A>, usize),
        (count, block): (usize, usize),
    ) {
        let holds = |len: usize, stride: usize| {
            let last = count.saturating_sub(1).checked_mul(stride);
            last.and_then(|last| len.checked_sub(last)).is_some_and(|rest| rest >= block)
        };
        assert!(holds(self.len, stride) && holds(source.len, its_stride));
        // SAFETY: both hold their last blocks.
        unsafe { copy_blocks((source.start, its_stride), (self.start, stride), count, block) }
    }

    /// Copies the bytes of a put: the source may overlap, and a word is written with a single store.
    #[inline(always)]
    pub fn put_from<A>(self, source: Buffer<A>) {
        assert!(source.len == self.len);
        // SAFETY: both are valid for this length.
        unsafe { copy_once(source.start, self.start, source.len) }
    }
}

/// Adds `len` zeros to `bytes`, and returns them.
#[inline]
pub fn extend(bytes: &mut Vec<u8>, len: usize) -> BufferMut<'_> {
    let start = bytes.len();
    bytes.resize(start + len, 0);
    (&mut bytes[start..]).into()
}

impl<'a> From<&'a [u8]> for Buffer<'a> {
    #[inline(always)]
    fn from(bytes: &'a [u8]) -> Self {
        Self { start: bytes.as_ptr().cast_mut(), len: bytes.len(), kind: PhantomData }
    }
}

impl<'a> From<&'a mut [u8]> for BufferMut<'a> {
    #[inline(always)]
    fn from(bytes: &'a mut [u8]) -> Self {
        Self { start: bytes.as_mut_ptr(), len: bytes.len(), kind: PhantomData }
    }
}
