//! A GPU's memory, which only Open MPI's accelerator may touch.

use super::error::Error;
use super::output;
use super::shim::{self, btl_uct_shim_accelerator as ACCELERATOR};
use super::types::BTL_UCT_SUCCESS;
use crate::mem::{Buffer, BufferMut, ReadOnly};
use std::ffi::c_void;

/// Whether Open MPI has chosen an accelerator. If not, no buffer is a device's.
#[inline(always)]
pub fn is_present() -> bool {
    // SAFETY: the shim sets both fields before it offers a module, and the slot is static.
    cfg!(not(feature = "ompi-4-1"))
        && unsafe { *ACCELERATOR.check_addr != ACCELERATOR.without_devices }
}

#[inline(always)]
pub fn is_on_device(buffer: *const c_void) -> bool {
    is_present() && shim::btl_uct_shim_is_on_device(buffer)
}

/// Copies between any two kinds of memory.
pub fn copy<To, From>(to: BufferMut<To>, from: Buffer<ReadOnly, From>) {
    assert_eq!(to.len(), from.len());
    // SAFETY: both are valid for this length, and the accelerator asks where each lies.
    let status = unsafe {
        shim::btl_uct_shim_device_copy(to.as_ptr().cast(), from.as_ptr().cast(), to.len())
    };
    if status != BTL_UCT_SUCCESS {
        output::abort(&Error::DeviceCopy { len: to.len(), status });
    }
}
