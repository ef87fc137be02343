//! Words that the peers of a shared-memory lane can map.
//!
//! `/dev/shm` is small in a container, and the program's own windows need it. So wherever the lane's
//! peers can open our descriptors, the words are in an anonymous file and not in the domain's memory.

use super::memory::pack_key;
use super::status::{check, explained};
use super::{Domain, Extensible, Iface, RemoteKey};
use crate::lane::Error;
use crate::mem::{Mapping, SharedFile};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use ucx_sys::{self as sys, ucx};
use zerocopy::{FromBytes, IntoBytes};

/// Stands for the address of words whose key is a [`SharedFile`].
const IN_A_FILE: u64 = 0;

/// The bytes of `/dev/shm` that are free, and its size.
pub fn free_shared_memory() -> Option<(u64, u64)> {
    // A tmpfs without a limit has no blocks.
    let found = nix::sys::statvfs::statvfs("/dev/shm").ok().filter(|found| found.blocks() > 0)?;
    Some((found.blocks_available() * found.fragment_size(), found.blocks() * found.fragment_size()))
}

/// Whether posix reaches a peer's memory through that peer's descriptors in `/proc`, as it does unless
/// told otherwise.
pub fn posix_uses_proc() -> bool {
    std::env::var("UCX_POSIX_USE_PROC_LINK")
        .map_or(true, |value| !value.starts_with(['n', 'N', '0']))
}

/// Words in memory that the processes of a node share. They start as zeros.
pub struct SharedWords<const N: usize> {
    words: *const [AtomicU64; N],
    backing: Backing,
}

enum Backing {
    Ours { memory: Box<Extensible<sys::uct_allocated_memory>>, _domain: Arc<Domain> },
    Theirs { _mapping: RemoteKey },
    File(Mapping),
}

// SAFETY: the words are atomics, and the backing is touched only on drop.
unsafe impl<const N: usize> Send for SharedWords<N> {}
// SAFETY: as above.
unsafe impl<const N: usize> Sync for SharedWords<N> {}

impl<const N: usize> SharedWords<N> {
    /// Also returns the address and packed key that peers give to [`Self::attach`].
    pub fn allocate(iface: &Iface) -> Result<(Self, (u64, Vec<u8>)), Error> {
        if !iface.is_posix {
            return Self::allocate_in_domain(iface);
        }
        let file = posix_uses_proc().then(|| Mapping::new(N * 8));
        if let Some((share, mapping)) =
            file.and_then(Result::ok).and_then(|m| Some((m.share()?, m)))
        {
            return Ok((Self::in_file(mapping), (IN_A_FILE, share.as_bytes().to_vec())));
        }
        if free_shared_memory().is_some_and(|(free, size)| free < size / 8 * 7) {
            return Err(Error("the rest of /dev/shm is left to the program".into()));
        }
        Self::allocate_in_domain(iface)
    }

    fn in_file(mapping: Mapping) -> Self {
        Self { words: mapping.buffer().as_ptr().cast(), backing: Backing::File(mapping) }
    }

    fn allocate_in_domain(iface: &Iface) -> Result<(Self, (u64, Vec<u8>)), Error> {
        let mut memory = Box::<Extensible<sys::uct_allocated_memory>>::default();
        // SAFETY: the interface is open, and the output has room.
        explained(|| unsafe {
            ucx().uct_iface_mem_alloc(
                iface.raw,
                N * 8,
                sys::UCT_MD_MEM_ACCESS_ALL,
                c"btl/uct".as_ptr(),
                memory.as_mut_ptr(),
            )
        })?;
        let sys::uct_allocated_memory { address, method, memh, .. } = memory.value;
        let page = Self {
            words: address.cast(),
            backing: Backing::Ours { memory, _domain: iface.domain.clone() },
        };
        if method != sys::UCT_ALLOC_METHOD_MD {
            return Err(Error("no shared memory is left".into()));
        }
        // SAFETY: the allocation has that many words, and no peer knows of it yet.
        unsafe { address.cast::<u64>().write_bytes(0, N) };
        Ok((page, (address.addr() as u64, pack_key(&iface.domain, memh)?)))
    }

    /// # Safety
    /// The address and the key are what [`Self::allocate`] returned for as many words, in this process or
    /// in a peer.
    pub unsafe fn attach(
        domain: &Arc<Domain>,
        address: u64,
        packed_key: &[u8],
    ) -> Result<Self, Error> {
        if address == IN_A_FILE {
            let share = SharedFile::read_from_bytes(packed_key)
                .ok()
                .filter(|share| share.len == N as u64 * 8);
            let share = share.ok_or_else(|| Error("the key is not that of such words".into()))?;
            return Mapping::attach(&share)
                .map(Self::in_file)
                .map_err(|why| Error(why.to_string()));
        }
        let (mut mapping, mut local) = (RemoteKey::unpack(domain, packed_key)?, ptr::null_mut());
        // SAFETY: the key was just unpacked, which maps the peer's allocation.
        check(unsafe {
            ucx().uct_rkey_ptr(domain.component, &mut mapping.bundle, address, &mut local)
        })?;
        Ok(Self { words: local.cast(), backing: Backing::Theirs { _mapping: mapping } })
    }

    /// No further peer will attach.
    pub(crate) fn stop_sharing(&mut self) {
        if let Backing::File(mapping) = &mut self.backing {
            mapping.stop_sharing();
        }
    }

    #[inline(always)]
    pub fn words(&self) -> &[AtomicU64; N] {
        // SAFETY: the backing keeps the words mapped, and every process uses them as atomics.
        unsafe { &*self.words }
    }
}

impl<const N: usize> Drop for SharedWords<N> {
    fn drop(&mut self) {
        if let Backing::Ours { memory, .. } = &mut self.backing {
            // SAFETY: this is what the allocation returned, and its domain is still open.
            unsafe { ucx().uct_mem_free(memory.as_mut_ptr()) };
        }
    }
}
