//! Memory that the other processes of a node can map. A page exists only once it is touched, and
//! none of it counts against the size of `/dev/shm`.

use super::Span;
use crate::wire::Share;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::MetadataExt;
use std::ptr;
use std::sync::atomic::AtomicU64;

pub struct Mapping {
    span: Span,
    /// Peers open it through our table of descriptors.
    file: Option<File>,
    unmaps: bool,
}

// SAFETY: it hands out only spans and atomics.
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
    /// `pages` are whole pages, and hold nothing.
    pub unsafe fn replace(pages: Span) -> io::Result<Self> {
        // SAFETY: from the caller.
        unsafe { Self::map(Some(pages.as_ptr()), pages.len(), Some(new_file(pages.len())?)) }
    }

    /// Maps what a process of this node shares.
    pub fn attach(share: &Share) -> io::Result<Self> {
        let path = format!("/proc/{}/fd/{}", share.pid, share.descriptor);
        // Seen from another namespace, the numbers may name any file.
        let found = fs::metadata(&path)?;
        if (found.dev(), found.ino(), found.len()) != (share.device, share.inode, share.len) {
            return Err(io::Error::other("its process is in another PID namespace"));
        }
        let file = File::options().read(true).write(true).open(path)?;
        // SAFETY: the kernel chooses the place.
        let mut mapping = unsafe { Self::map(None, share.len as usize, Some(file)) }?;
        mapping.file = None;
        Ok(mapping)
    }

    /// # Safety
    /// Nothing of value lies at `place`.
    unsafe fn map(place: Option<*mut u8>, len: usize, file: Option<File>) -> io::Result<Self> {
        let private = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        let (kind, fd) = file.as_ref().map_or((private, -1), |f| (libc::MAP_SHARED, f.as_raw_fd()));
        let flags = kind | place.map_or(0, |_| libc::MAP_FIXED);
        let (wanted, access) =
            (place.unwrap_or(ptr::null_mut()), libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: from the caller. The span is valid for as long as the mapping.
        unsafe {
            match libc::mmap(wanted.cast(), len, access, flags, fd, 0) {
                libc::MAP_FAILED => Err(io::Error::last_os_error()),
                start => {
                    Ok(Self { span: Span::new(start.cast(), len), file, unmaps: place.is_none() })
                }
            }
        }
    }

    /// What peers give to [`Self::attach`].
    pub fn share(&self) -> Option<Share> {
        let (file, pid) = (self.file.as_ref()?, std::process::id());
        let (found, descriptor) = (file.metadata().ok()?, file.as_raw_fd() as u32);
        Some(Share { pid, descriptor, device: found.dev(), inode: found.ino(), len: found.len() })
    }

    /// Frees the descriptor, once every peer has attached. The pages can then no longer be cleared.
    pub(super) fn stop_sharing(&mut self) {
        self.file = None;
    }

    /// Valid for as long as the mapping.
    #[inline]
    pub fn span(&self) -> Span {
        self.span
    }

    #[inline]
    pub fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(8));
        // SAFETY: the word is aligned and in the mapping, and every process uses it as an atomic.
        unsafe { AtomicU64::from_ptr(self.span.slice(offset, 8).as_ptr().cast()) }
    }

    /// Gives whole pages back to the kernel. They read as zeros afterwards.
    pub fn clear(&self, offset: usize, len: usize) {
        let pages = self.span.slice(offset, len).as_ptr();
        let advice = if self.file.is_some() { libc::MADV_REMOVE } else { libc::MADV_DONTNEED };
        // SAFETY: the range is in the mapping. Pages that the program has locked stay, and are wiped.
        unsafe {
            if libc::madvise(pages.cast(), len, advice) != 0 {
                pages.write_bytes(0, len);
            }
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.unmaps {
            // SAFETY: the mapping is ours, and its spans end with it.
            unsafe { libc::munmap(self.span.as_ptr().cast(), self.span.len()) };
        }
    }
}

fn new_file(len: usize) -> io::Result<File> {
    // Growing a file past the limit would raise a signal.
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: the output is valid.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
    if limit.rlim_cur < len as u64 {
        return Err(io::Error::other("ulimit -f is too low"));
    }
    // SAFETY: a result other than -1 is a new descriptor that nothing else owns.
    let file = unsafe {
        match libc::memfd_create(c"btl-uct".as_ptr(), libc::MFD_CLOEXEC) {
            -1 => return Err(io::Error::last_os_error()),
            fd => File::from_raw_fd(fd),
        }
    };
    file.set_len(len as u64)?;
    Ok(file)
}
