//! Memory that the other processes of a node can map. It is an anonymous file, so a page exists only
//! once it is touched, and none of it counts against the size of `/dev/shm`.

use super::buffer::BufferMut;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::mman::{self, MapFlags, MmapAdvise, ProtFlags};
use nix::sys::resource::{Resource, getrlimit};
use std::ffi::c_void;
use std::fs::{self, File};
use std::io;
use std::num::NonZero;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// What another process of the node needs to open a mapping's file through `/proc`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct SharedFile {
    pub pid: u32,
    pub descriptor: u32,
    pub device: u64,
    pub inode: u64,
    pub len: u64,
}

impl SharedFile {
    pub(super) fn of(file: &File) -> Option<Self> {
        let (found, descriptor) = (file.metadata().ok()?, file.as_raw_fd() as u32);
        let (device, inode, len) = (found.dev(), found.ino(), found.len());
        Some(Self { pid: std::process::id(), descriptor, device, inode, len })
    }

    pub(super) fn open(&self) -> io::Result<File> {
        let path = format!("/proc/{}/fd/{}", self.pid, self.descriptor);
        // Seen from another namespace, the numbers may name any file.
        let found = fs::metadata(&path)?;
        if (found.dev(), found.ino(), found.len()) != (self.device, self.inode, self.len) {
            return Err(io::Error::other("its process is in another PID namespace"));
        }
        File::options().read(true).write(true).open(path)
    }
}

pub struct Mapping {
    start: NonNull<c_void>,
    len: usize,
    /// Open for as long as peers may attach.
    file: Option<File>,
    unmaps: bool,
}

// SAFETY: it hands out only buffers and atomics. Other processes write the same bytes at any time, so
// every user already orders its accesses through the atomics.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// `len` bytes of zeros. If the kernel refuses to share them, they are private.
    pub fn new(len: usize) -> io::Result<Self> {
        // SAFETY: the kernel chooses the place.
        unsafe { Self::map(None, len, new_file(len).ok()) }
    }

    /// Puts shared zeros in the place of `pages`, which stay mapped after the drop.
    ///
    /// # Safety
    /// `pages` are whole pages that hold nothing, and nobody unmaps them before the drop.
    pub unsafe fn replace(pages: BufferMut) -> io::Result<Self> {
        let place = NonZero::new(pages.address() as usize);
        // SAFETY: from the caller.
        unsafe { Self::map(place, pages.len(), Some(new_file(pages.len())?)) }
    }

    /// Maps what a process of this node shares.
    pub fn attach(shared: &SharedFile) -> io::Result<Self> {
        // SAFETY: the kernel chooses the place.
        let mut mapping = unsafe { Self::map(None, shared.len as usize, Some(shared.open()?)) }?;
        mapping.stop_sharing();
        Ok(mapping)
    }

    /// # Safety
    /// Nothing of value lies at `place`.
    unsafe fn map(
        place: Option<NonZero<usize>>,
        len: usize,
        file: Option<File>,
    ) -> io::Result<Self> {
        let size = NonZero::new(len).ok_or(io::ErrorKind::InvalidInput)?;
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        let fixed = place.map_or(MapFlags::empty(), |_| MapFlags::MAP_FIXED);
        let private = MapFlags::MAP_PRIVATE | MapFlags::MAP_NORESERVE;
        // SAFETY: from the caller.
        let start = unsafe {
            match &file {
                Some(file) => {
                    mman::mmap(place, size, access, fixed | MapFlags::MAP_SHARED, file, 0)
                }
                None => mman::mmap_anonymous(place, size, access, fixed | private),
            }
        }?;
        Ok(Self { start, len, file, unmaps: place.is_none() })
    }

    /// What peers give to [`Self::attach`].
    pub fn share(&self) -> Option<SharedFile> {
        SharedFile::of(self.file.as_ref()?)
    }

    /// Closes the descriptor, once every peer has attached. [`Self::clear`] no longer works then.
    pub(crate) fn stop_sharing(&mut self) {
        self.file = None;
    }

    /// Whoever uses it orders its accesses through [`Self::word`], which is why it is not public.
    #[inline]
    pub(crate) fn buffer(&self) -> BufferMut<'_> {
        // SAFETY: the range stays mapped until the drop.
        unsafe { BufferMut::new(self.start.as_ptr().cast(), self.len) }
    }

    #[inline]
    pub fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(8));
        // SAFETY: the word is aligned and in the mapping, and every process uses it as an atomic.
        unsafe { AtomicU64::from_ptr(self.buffer().slice(offset, 8).as_ptr().cast()) }
    }

    /// Gives whole pages back to the kernel. They read as zeros afterwards.
    pub fn clear(&self, offset: usize, len: usize) {
        assert!(offset <= self.len && len <= self.len - offset);
        let is_shared = self.file.is_some();
        let advice = if is_shared { MmapAdvise::MADV_REMOVE } else { MmapAdvise::MADV_DONTNEED };
        // SAFETY: the range is in the mapping. Pages that the program has locked stay, and are wiped.
        unsafe {
            let pages = self.start.byte_add(offset);
            if mman::madvise(pages, len, advice).is_err() {
                pages.cast::<u8>().write_bytes(0, len);
            }
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.unmaps {
            // SAFETY: the mapping is ours, and its buffers borrow from it.
            _ = unsafe { mman::munmap(self.start, self.len) };
        }
    }
}

pub(super) fn new_file(len: usize) -> io::Result<File> {
    // Growing a file past the limit would raise a signal.
    if getrlimit(Resource::RLIMIT_FSIZE)?.0 < len as u64 {
        return Err(io::Error::other("ulimit -f is too low"));
    }
    let file = File::from(memfd_create(c"btl-uct", MFdFlags::MFD_CLOEXEC)?);
    file.set_len(len as u64)?;
    Ok(file)
}
