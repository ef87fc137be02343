//! Registered memory, remote keys, and UCX's hooks for unmapped memory.

use super::status::explained;
use super::{Domain, Extensible, padded};
use crate::lane::Error;
use crate::mem::Buffer;
use crate::proto::wire::PackedKey;
use std::ffi::c_void;
use std::ops::Range;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use ucx_sys::{self as sys, ucx};

/// What peers may do to a registration. UCX's verbs domains ask the kernel for everything, but make a
/// second key in the firmware for atomics.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Get,
    PutAndGet,
    Atomics,
}

/// A range that is registered with a device.
pub struct MemoryHandle {
    domain: Arc<Domain>,
    /// Null once it is revoked.
    raw: AtomicPtr<c_void>,
    pub range: Range<u64>,
    /// mlx5 may make a second key while it packs, and does so without a lock.
    key: OnceLock<Result<PackedKey, Error>>,
}

impl MemoryHandle {
    pub fn new(domain: &Arc<Domain>, range: Range<u64>, access: Access) -> Result<Self, Error> {
        let (start, mut raw) =
            (ptr::with_exposed_provenance_mut(range.start as usize), ptr::null_mut());
        let flags = match access {
            Access::Get => sys::UCT_MD_MEM_ACCESS_RMA & !sys::UCT_MD_MEM_ACCESS_REMOTE_PUT,
            Access::PutAndGet => sys::UCT_MD_MEM_ACCESS_RMA,
            Access::Atomics => sys::UCT_MD_MEM_ACCESS_ALL,
        };
        let len = (range.end - range.start) as usize;
        // SAFETY: the kernel checks the range, and nothing here touches it.
        explained(|| unsafe { ucx().uct_md_mem_reg(domain.raw, start, len, flags, &mut raw) })?;
        Ok(Self { domain: domain.clone(), raw: raw.into(), range, key: OnceLock::new() })
    }

    /// What a peer needs to reach it. The domain's keys are no longer than that.
    pub fn pack_key(&self) -> Result<PackedKey, Error> {
        let pack = || {
            let (mut key, packed) = (PackedKey::default(), pack_key(&self.domain, self.raw())?);
            key[..packed.len()].copy_from_slice(&packed);
            Ok(key)
        };
        self.key.get_or_init(pack).clone()
    }

    /// The handle to pass along with `buffer`, which lies in the range.
    pub(super) fn raw_for<A>(&self, buffer: Buffer<A>) -> sys::uct_mem_h {
        let (start, len) = (buffer.address(), buffer.len() as u64);
        assert!(self.range.start <= start && start + len <= self.range.end);
        self.raw()
    }

    fn raw(&self) -> sys::uct_mem_h {
        Some(self.raw.load(Relaxed)).filter(|raw| !raw.is_null()).expect("it is not revoked")
    }

    /// Ends the registration now. The device then refuses its key.
    ///
    /// # Safety
    /// No other method is running, and no operation of this process is using it.
    pub unsafe fn revoke(&self) {
        let raw = self.raw.swap(ptr::null_mut(), Relaxed);
        if !raw.is_null() {
            // SAFETY: the handle is this domain's. The rest is from the caller.
            unsafe { ucx().uct_md_mem_dereg(self.domain.raw, raw) };
        }
    }
}

impl Drop for MemoryHandle {
    fn drop(&mut self) {
        // SAFETY: whoever uses it for an operation keeps it until that has ended.
        unsafe { self.revoke() }
    }
}

pub(super) fn pack_key(domain: &Domain, memory: sys::uct_mem_h) -> Result<Vec<u8>, Error> {
    let mut key = vec![0; domain.attributes.rkey_packed_size];
    // SAFETY: the handle is this domain's, and the buffer has the length that it asked for.
    explained(|| unsafe { ucx().uct_md_mkey_pack(domain.raw, memory, key.as_mut_ptr().cast()) })?;
    Ok(key)
}

/// A peer's key, unpacked.
pub struct RemoteKey {
    domain: Arc<Domain>,
    pub(super) bundle: sys::uct_rkey_bundle,
}

impl RemoteKey {
    pub fn unpack(domain: &Arc<Domain>, packed: &[u8]) -> Result<Self, Error> {
        let (packed, mut bundle) = (padded(packed), Extensible::<sys::uct_rkey_bundle>::default());
        // SAFETY: the buffer is longer than any key, and the output has room.
        explained(|| unsafe {
            ucx().uct_rkey_unpack(domain.component, packed.as_ptr().cast(), bundle.as_mut_ptr())
        })?;
        Ok(Self { domain: domain.clone(), bundle: bundle.value })
    }

    pub(super) fn raw(&self) -> sys::uct_rkey_t {
        self.bundle.rkey
    }
}

impl Drop for RemoteKey {
    fn drop(&mut self) {
        // SAFETY: the bundle came from this component, and is used no more.
        unsafe { ucx().uct_rkey_release(self.domain.component, &self.bundle) };
    }
}

const UNMAPPED: i32 = sys::UCM_EVENT_VM_UNMAPPED as i32;

/// While `on`, UCX installs no hooks to see memory unmapped, and relies on [`forward_unmap`].
pub fn take_over_unmap_events(on: bool) {
    // SAFETY: both only change a set of flags.
    unsafe {
        if on {
            ucx().ucm_set_external_event(UNMAPPED)
        } else {
            ucx().ucm_unset_external_event(UNMAPPED)
        }
    }
}

pub fn forward_unmap(range: Range<u64>) {
    let (start, len) = (ptr::without_provenance_mut(range.start as usize), range.end - range.start);
    // SAFETY: UCX only passes the range on to its handlers.
    unsafe { ucx().ucm_vm_munmap(start, len as usize) }
}

/// Has UCX's own hooks call `unmapped`, for good. False if they cannot be installed.
pub fn watch_unmaps(unmapped: fn(Range<u64>)) -> bool {
    unsafe extern "C" fn handle(
        _kind: sys::ucm_event_type_t,
        event: *mut sys::ucm_event_t,
        unmapped: *mut c_void,
    ) {
        // SAFETY: only this kind of event was asked for, and the argument is the function below.
        let (range, unmapped) = unsafe {
            ((*event).vm_unmapped, std::mem::transmute::<*mut c_void, fn(Range<u64>)>(unmapped))
        };
        let start = range.address.addr() as u64;
        unmapped(start..start + range.size as u64);
    }
    // SAFETY: the library is never unloaded, so the handler and its argument stay valid.
    explained(|| unsafe {
        ucx().ucm_set_event_handler(UNMAPPED, 0, Some(handle), unmapped as *mut c_void)
    })
    .is_ok()
}
