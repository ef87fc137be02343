//! One rank's part of a window, as a process that has it mapped reaches it: the owner, or a neighbour.
//!
//! An allocated part has its locks in the page before its base.

use super::device_memory;
use super::error::{Error, Result};
use super::kernel::{Kernel, Library};
use super::locks::Locks;
use crate::engine;
use crate::mem::{Accelerator, Arena, Buffer, BufferMut, Pages, SharedFile, Strided};
use crate::proto::wire::window::Lock;
use parking_lot::{Mutex, MutexGuard};
use std::collections::BTreeMap;
use std::num::NonZero;
use std::ptr::{self, NonNull};
use std::sync::{Arc, OnceLock};

pub struct Memory {
    base: *mut u8,
    len: usize,
    locks: NonNull<Locks>,
    /// `Some` in a dynamic window.
    attached: Option<Mutex<Attached>>,
    /// Set once it has had memory of a GPU. [`Self::block`] is then not for use.
    pub accelerator: OnceLock<&'static dyn Accelerator>,
    /// One of these holds the locks.
    _pages: Option<Pages>,
    _locks: Option<Arc<Locks>>,
}

// SAFETY: it hands out only buffers and atomics, and whoever made it vouches for them on every thread.
unsafe impl Send for Memory {}
// SAFETY: as above.
unsafe impl Sync for Memory {}

#[derive(Default)]
struct Attached {
    /// The end of each buffer, by its start.
    ends: BTreeMap<u64, u64>,
    /// The addresses of those that have no bytes.
    empty: Vec<u64>,
}

/// Blocks that lie in the window, and stay attached for as long as this lives.
pub struct Reach<'a> {
    start: *mut u8,
    blocks: Strided,
    memory: &'a Memory,
    _attached: Option<MutexGuard<'a, Attached>>,
}

impl Memory {
    /// # Safety
    /// `buffer` stays valid until the drop.
    pub unsafe fn created(buffer: BufferMut) -> Self {
        let owner = Arc::<Locks>::default();
        let (base, len, locks) = (buffer.as_ptr(), buffer.len(), NonNull::from(&*owner));
        Self {
            base,
            len,
            locks,
            attached: None,
            accelerator: OnceLock::new(),
            _pages: None,
            _locks: Some(owner),
        }
    }

    pub fn dynamic() -> Self {
        // SAFETY: it has no bytes.
        Self { attached: Some(Mutex::default()), ..unsafe { Self::created(Buffer::EMPTY) } }
    }

    /// The base is a multiple of `alignment` and of the page size. Without an arena it is private.
    pub fn allocate(len: usize, alignment: usize, arena: Option<&Arena>) -> Result<Self> {
        let alignment = alignment.max(page_size()).next_power_of_two();
        let room = NonZero::new(len.saturating_add(alignment)).expect("a page is not empty");
        let pages = arena.map_or_else(|| Pages::private(room), |arena| arena.allocate(room));
        let pages = pages.map_err(|cause| Error::Allocation { len, cause: cause.to_string() })?;
        let start = pages.buffer().address() as usize;
        Ok(Self::within(pages, (start + 1).next_multiple_of(alignment) - start, len))
    }

    /// What a neighbour has allocated in its arena.
    pub fn map(arena: &SharedFile, base: u64, len: usize) -> std::io::Result<Self> {
        let room = NonZero::new(page_size() + len).expect("a page is not empty");
        Ok(Self::within(Pages::attach(arena, base - page_size() as u64, room)?, page_size(), len))
    }

    fn within(pages: Pages, base: usize, len: usize) -> Self {
        let locks = pages.buffer().slice(base - page_size(), size_of::<Locks>()).as_ptr().cast();
        let locks = NonNull::new(locks).expect("it is mapped");
        let base = pages.buffer().slice(base, len).as_ptr();
        Self {
            base,
            len,
            locks,
            attached: None,
            accelerator: OnceLock::new(),
            _pages: Some(pages),
            _locks: None,
        }
    }

    #[inline]
    pub fn buffer(&self) -> BufferMut<'_> {
        // SAFETY: each constructor has it valid until the drop.
        unsafe { BufferMut::new(self.base, self.len) }
    }

    #[inline(always)]
    fn locks(&self) -> &Locks {
        // SAFETY: they are in the pages or the allocation that this owns.
        unsafe { self.locks.as_ref() }
    }

    #[inline(always)]
    pub fn try_lock(&self, lock: Lock) -> bool {
        self.locks().try_lock(lock)
    }

    #[inline]
    pub fn unlock(&self, lock: Lock) {
        self.locks().unlock(lock)
    }

    /// # Safety
    /// `buffer` stays valid until it is detached, or this is dropped.
    pub unsafe fn attach(&self, buffer: BufferMut) -> Result {
        let Attached { ends, empty } =
            &mut *self.attached.as_ref().ok_or(Error::NotDynamic)?.lock();
        let (address, len) = (buffer.address(), buffer.len());
        let end = address.saturating_add(len as u64);
        match ends.range(..end).next_back() {
            _ if len == 0 => empty.push(address),
            Some((_, &other)) if other > address => return Error::Overlap { address, len }.raise(),
            _ => _ = ends.insert(address, end),
        }
        Ok(())
    }

    pub fn detach(&self, address: u64) -> Result {
        let Attached { ends, empty } =
            &mut *self.attached.as_ref().ok_or(Error::NotDynamic)?.lock();
        match empty.iter().position(|&other| other == address) {
            Some(index) => _ = empty.swap_remove(index),
            None => _ = ends.remove(&address).ok_or(Error::Detach(address))?,
        }
        Ok(())
    }

    /// `None` unless the window has these bytes for as long as it lives, which a dynamic one never does.
    #[inline(always)]
    pub fn block(&self, offset: u64, len: usize) -> Option<BufferMut<'_>> {
        if offset > self.len as u64 || len > self.len - offset as usize {
            return None;
        }
        Some(self.buffer().slice(offset as usize, len))
    }

    /// See [`Kernel::apply`]. The blocks are this window's.
    #[inline(always)]
    pub fn apply<'a>(
        &self,
        kernel: Kernel,
        blocks: impl Iterator<Item = BufferMut<'a>> + Clone,
        data: Buffer,
        fetched: BufferMut,
        library: &Arc<dyn Library>,
    ) {
        self.locks().accumulate(
            kernel.is_atomic(),
            #[inline(always)]
            || kernel.apply(blocks, data, fetched, library),
        );
    }

    /// `None` if a block is not wholly in the window.
    #[inline(always)]
    pub fn reach(&self, offset: u64, blocks: Strided) -> Option<Reach<'_>> {
        let end = offset.checked_add(blocks.extent() as u64)?;
        let (start, _attached) = match &self.attached {
            None if end <= self.len as u64 => (self.base.wrapping_add(offset as usize), None),
            None => return None,
            Some(attached) => {
                let attached =
                    Some(attached.lock()).filter(|all| all.has_blocks(offset, blocks))?;
                (ptr::with_exposed_provenance_mut(offset as usize), Some(attached))
            }
        };
        Some(Reach { start, blocks, memory: self, _attached })
    }
}

impl Attached {
    #[inline(never)]
    fn has_blocks(&self, address: u64, blocks: Strided) -> bool {
        let has_block =
            |at: usize| self.has(address + (at * blocks.stride()) as u64, blocks.block());
        self.has(address, blocks.extent()) || (0..blocks.count()).all(has_block)
    }

    /// The bytes may span buffers that touch.
    fn has(&self, address: u64, len: usize) -> bool {
        let first = self.ends.range(..=address).next_back().map(|(_, &end)| end);
        std::iter::successors(first, |end| self.ends.get(end).copied())
            .any(|end| end >= address + len as u64)
    }
}

impl Reach<'_> {
    /// See [`Kernel::apply`].
    #[inline(always)]
    pub fn apply(
        &self,
        kernel: Kernel,
        data: Buffer,
        fetched: BufferMut,
        library: &Arc<dyn Library>,
    ) {
        let (start, blocks) = (self.start, self.blocks);
        // SAFETY: each block was checked to be in the window.
        let block = |at| unsafe { BufferMut::new(start.add(at * blocks.stride()), blocks.block()) };
        let (memory, blocks) = (self.memory, (0..blocks.count()).map(block));
        match memory.accelerator.get() {
            None => memory.apply(kernel, blocks, data, fetched, library),
            Some(&gpu) => memory.locks().accumulate(kernel.is_atomic(), || {
                device_memory::apply((kernel, gpu), blocks, (data, fetched), library)
            }),
        }
    }
}

fn page_size() -> usize {
    engine::page_size() as usize
}
