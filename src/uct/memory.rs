//! Registered memory, remote keys, and UCX's hooks for unmapped memory.

use super::status::explained;
use super::{Domain, Extensible, padded};
use crate::lane::Error;
use crate::mem::Buffer;
use std::ffi::c_void;
use std::ops::Range;
use std::ptr;
use std::sync::Arc;
use ucx_sys::{self as sys, ucx};

/// A range that is registered with a device.
pub struct MemoryHandle {
    domain: Arc<Domain>,
    raw: sys::uct_mem_h,
    pub range: Range<u64>,
    pub packed_key: Vec<u8>,
}

// SAFETY: a registration belongs to its domain, which any thread may use.
unsafe impl Send for MemoryHandle {}
// SAFETY: as above.
unsafe impl Sync for MemoryHandle {}

impl MemoryHandle {
    pub fn new(domain: &Arc<Domain>, range: Range<u64>) -> Result<Self, Error> {
        let (start, mut raw) =
            (ptr::with_exposed_provenance_mut(range.start as usize), ptr::null_mut());
        // SAFETY: the kernel checks the range, and nothing here touches it.
        explained(|| unsafe {
            ucx().uct_md_mem_reg(
                domain.raw,
                start,
                (range.end - range.start) as usize,
                sys::UCT_MD_MEM_ACCESS_ALL,
                &mut raw,
            )
        })?;
        let mut handle = Self { domain: domain.clone(), raw, range, packed_key: Vec::new() };
        handle.packed_key = pack_key(domain, raw)?;
        Ok(handle)
    }

    /// The handle to pass along with `buffer`, which lies in the range.
    pub(super) fn raw_for<A>(&self, buffer: Buffer<A>) -> sys::uct_mem_h {
        let (start, len) = (buffer.address(), buffer.len() as u64);
        assert!(self.range.start <= start && start + len <= self.range.end);
        self.raw
    }
}

impl Drop for MemoryHandle {
    fn drop(&mut self) {
        // SAFETY: the handle is this domain's, and is used no more.
        unsafe { ucx().uct_md_mem_dereg(self.domain.raw, self.raw) };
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
