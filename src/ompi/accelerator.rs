//! A GPU's memory, which only Open MPI's accelerator may touch.

use super::error::Error;
use super::output;
use super::shim::{self, btl_uct_shim_accelerator as ACCELERATOR};
use super::types::BTL_UCT_SUCCESS;
use crate::mem::Accelerator;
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

/// `None` in a job without one.
#[inline(always)]
pub fn chosen() -> Option<&'static dyn Accelerator> {
    is_present().then_some(&OpenMpi)
}

struct OpenMpi;

impl Accelerator for OpenMpi {
    fn holds(&self, address: *const u8) -> bool {
        shim::btl_uct_shim_is_on_device(address.cast())
    }

    fn allocation_at(&self, address: *const u8) -> Option<u64> {
        let mut id = 0;
        shim::btl_uct_shim_allocation_at(address.cast(), &mut id).then_some(id)
    }

    unsafe fn copy_raw(&self, to: *mut u8, from: *const u8, len: usize) {
        // SAFETY: from the caller, and the accelerator asks where each lies.
        let status = unsafe { shim::btl_uct_shim_device_copy(to.cast(), from.cast(), len) };
        if status != BTL_UCT_SUCCESS {
            output::abort(&Error::DeviceCopy { len, status });
        }
    }
}
