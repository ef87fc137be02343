//! Puts and gets whose local buffer is in a GPU's memory, which the CPU must not touch.
//!
//! Open MPI 5.0 hands such buffers to any BTL: ob1 to get a message into, and osc/rdma as an origin
//! buffer. They are staged in host memory, and copied by the host's accelerator.

use super::host::give_up;
use super::onesided::Completion;
use super::shim::{self, btl_uct_shim_accelerator as ACCELERATOR};
use super::types::*;
use crate::engine::{Fault, Operation};
use crate::uct::Span;
use crate::wire::Handle;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// While this many bytes are staged for windows, further accesses are refused, and osc/rdma waits.
/// Messages are exempt, because ob1 would try again only once another of its own transfers ends.
const BUDGET: usize = 64 << 20;

static STAGED: AtomicUsize = AtomicUsize::new(0);

struct Staged {
    bytes: Vec<u8>,
    /// How much of the budget it holds.
    charge: usize,
    is_get: bool,
    completion: Completion,
}

/// Whether the host has chosen an accelerator.
#[inline(always)]
pub fn is_present() -> bool {
    // SAFETY: the shim sets both fields before it offers a module, and the slot is static.
    cfg!(not(feature = "ompi-4-1"))
        && unsafe { *ACCELERATOR.check_addr != ACCELERATOR.without_devices }
}

/// Starts a put or a get of `len` bytes whose buffer, `completion.local`, may be a device's.
///
/// # Safety
/// As for [`Completion::start`], and the buffer stays until the callback or a flush.
#[cold]
#[inline(never)]
pub unsafe fn start(
    completion: Completion,
    is_get: bool,
    len: usize,
    address: u64,
    handle: *mut mca_btl_base_registration_handle_t,
) -> c_int {
    let operation = if is_get { Operation::Get } else { Operation::Put };
    if !shim::btl_uct_shim_is_on_device(completion.local) {
        // SAFETY: from the caller.
        return unsafe {
            completion.start(operation(Span::new(completion.local.cast(), len)), address, handle)
        };
    }
    // SAFETY: a handle is a peer's or null, and may have any alignment.
    let is_message =
        !handle.is_null() && unsafe { handle.cast::<Handle>().read_unaligned() }.is_message != 0;
    let (mut bytes, charge) = (Vec::new(), if is_message { 0 } else { len });
    if (charge > 0 && STAGED.load(Relaxed) >= BUDGET) || bytes.try_reserve_exact(len).is_err() {
        return BTL_UCT_ERR_OUT_OF_RESOURCE;
    }
    bytes.resize(len, 0);
    STAGED.fetch_add(charge, Relaxed);
    // SAFETY: the bytes stay in place until `finish`, which the operation calls at its end. If it is
    // refused, nothing else has the box.
    unsafe {
        let span = Span::new(bytes.as_mut_ptr(), len);
        if !is_get {
            copy(span.as_ptr().cast(), completion.local, len);
        }
        let staged = Box::into_raw(Box::new(Staged { bytes, charge, is_get, completion }));
        let ours = Completion { callback: Some(finish), context: staged.cast(), ..completion };
        let status = ours.start(operation(span), address, handle);
        if status != BTL_UCT_SUCCESS {
            drop(Box::from_raw(staged));
        }
        status
    }
}

unsafe extern "C" fn finish(
    _: *mut mca_btl_base_module_t,
    _: *mut mca_btl_base_endpoint_t,
    device: *mut c_void,
    _: *mut mca_btl_base_registration_handle_t,
    staged: *mut c_void,
    _: *mut c_void,
    _: c_int,
) {
    // SAFETY: `start` made the pointer from a box, and the device's buffer is as long as its bytes.
    let completion = unsafe {
        let staged = Box::from_raw(staged.cast::<Staged>());
        if staged.is_get {
            copy(device, staged.bytes.as_ptr().cast(), staged.bytes.len());
        }
        staged.completion
    };
    completion.call();
}

impl Drop for Staged {
    fn drop(&mut self) {
        STAGED.fetch_sub(self.charge, Relaxed);
    }
}

/// # Safety
/// Both have `len` bytes, of the host's memory or a device's.
unsafe fn copy(to: *mut c_void, from: *const c_void, len: usize) {
    // SAFETY: from the caller.
    let status = unsafe { shim::btl_uct_shim_device_copy(to, from, len) };
    if status != BTL_UCT_SUCCESS {
        give_up(&Fault::DeviceCopy { len, status });
    }
}
