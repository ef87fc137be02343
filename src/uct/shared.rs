//! Memory from a shared-memory domain, which peers on the node can map.

use super::memory::pack_key;
use super::status::{check, explained};
use super::{Domain, Error, Iface, RemoteKey, Roomy};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use ucx_sys as sys;

/// Words in memory that the processes of a node share. They start as zeros.
pub struct SharedWords<const N: usize> {
    words: *const [AtomicU64; N],
    backing: Backing,
}

enum Backing {
    Ours { memory: Box<Roomy<sys::uct_allocated_memory>>, _domain: Arc<Domain> },
    Theirs { _mapping: RemoteKey },
}

// SAFETY: the words are atomics, and the backing is touched only on drop.
unsafe impl<const N: usize> Send for SharedWords<N> {}
// SAFETY: as above.
unsafe impl<const N: usize> Sync for SharedWords<N> {}

impl<const N: usize> SharedWords<N> {
    /// Also returns the address and packed key that peers give to [`Self::attach`].
    pub fn allocate(iface: &Iface) -> Result<(Self, (u64, Vec<u8>)), Error> {
        let mut memory = Box::<Roomy<sys::uct_allocated_memory>>::default();
        // SAFETY: the interface is open, and the output has room.
        explained(|| unsafe {
            sys::uct_iface_mem_alloc(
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

    pub fn attach(domain: &Arc<Domain>, address: u64, packed_key: &[u8]) -> Result<Self, Error> {
        let (mut mapping, mut local) = (RemoteKey::unpack(domain, packed_key)?, ptr::null_mut());
        // SAFETY: the key was just unpacked, which maps the peer's allocation.
        check(unsafe {
            sys::uct_rkey_ptr(domain.component, &mut mapping.bundle, address, &mut local)
        })?;
        Ok(Self { words: local.cast(), backing: Backing::Theirs { _mapping: mapping } })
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
            unsafe { sys::uct_mem_free(memory.as_mut_ptr()) };
        }
    }
}
