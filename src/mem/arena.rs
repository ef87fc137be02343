//! Any number of shared allocations for one descriptor.
//!
//! The arena is a sparse file as long as the address space, and each allocation is the part of it at its
//! own address. So a neighbour that knows the address can map it, at any time.

use super::buffer::BufferMut;
use super::mapping::{SharedFile, new_file};
use nix::sys::mman::{self, MapFlags, MmapAdvise, ProtFlags};
use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::num::NonZero;
use std::ptr::NonNull;

/// The kernel gives out no higher address unless it is asked to.
const ADDRESS_END: usize = 1 << 48;
const ACCESS: ProtFlags = ProtFlags::PROT_READ.union(ProtFlags::PROT_WRITE);

pub struct Arena {
    file: File,
    pub shared: SharedFile,
}

/// Mapped pages, which read as zeros at first.
pub struct Pages {
    start: NonNull<c_void>,
    len: usize,
    /// Whether they are ours in an arena, which keeps them until it is told otherwise.
    is_in_arena: bool,
}

// SAFETY: it hands out only buffers, and other processes write the same bytes at any time anyway.
unsafe impl Send for Pages {}
// SAFETY: as above.
unsafe impl Sync for Pages {}

impl Arena {
    pub fn new() -> Option<Self> {
        let file = new_file(ADDRESS_END).ok()?;
        Some(Self { shared: SharedFile::of(&file)?, file })
    }

    /// Starts as a private allocation, which the kernel refuses if it is far more than the machine has.
    pub fn allocate(&self, len: NonZero<usize>) -> io::Result<Pages> {
        let mut pages = Pages::private(len)?;
        let (place, flags) = (pages.start.addr(), MapFlags::MAP_SHARED | MapFlags::MAP_FIXED);
        // SAFETY: it replaces only the pages that we have just got.
        unsafe { mman::mmap(Some(place), len, ACCESS, flags, &self.file, place.get() as i64) }?;
        pages.is_in_arena = true;
        Ok(pages)
    }
}

impl Pages {
    pub fn private(len: NonZero<usize>) -> io::Result<Self> {
        // SAFETY: the kernel chooses the place.
        let start = unsafe { mman::mmap_anonymous(None, len, ACCESS, MapFlags::MAP_PRIVATE) }?;
        Ok(Self { start, len: len.get(), is_in_arena: false })
    }

    /// Maps what a process of this node has at `address`, the start of a page, in its arena.
    pub fn attach(arena: &SharedFile, address: u64, len: NonZero<usize>) -> io::Result<Self> {
        let (file, offset) = (arena.open()?, address as i64);
        // SAFETY: the kernel chooses the place.
        let start = unsafe { mman::mmap(None, len, ACCESS, MapFlags::MAP_SHARED, file, offset) }?;
        Ok(Self { start, len: len.get(), is_in_arena: false })
    }

    #[inline]
    pub(crate) fn buffer(&self) -> BufferMut<'_> {
        // SAFETY: the range stays mapped until the drop.
        unsafe { BufferMut::new(self.start.as_ptr().cast(), self.len) }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and its buffers borrow from it. The kernel removes no page that the
        // program has locked.
        unsafe {
            if self.is_in_arena {
                _ = mman::munlock(self.start, self.len);
                _ = mman::madvise(self.start, self.len, MmapAdvise::MADV_REMOVE);
            }
            _ = mman::munmap(self.start, self.len);
        }
    }
}
