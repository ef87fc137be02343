//! The short way for calls whose sides are all `len` contiguous bytes. Each returns false if it has done
//! nothing, and [`mca_osc_uct_access`](super::access::mca_osc_uct_access) must.

use super::OscWindow;
use crate::mem::{self, Buffer, Element, Lent, Operator};
use crate::ompi::{accelerator, runtime};
use crate::proto::wire::window::Reduction;
use crate::window::{Kernel, Short};
use std::ffi::{c_int, c_void};
use std::ptr;

/// It travels in one register.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct OscReduction {
    pub rank: c_int,
    pub op: Operator,
    pub element: Element,
    pub size: u8,
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_osc_uct_short_put(
    window: &OscWindow,
    from: *const c_void,
    len: usize,
    displacement: isize,
    rank: c_int,
) -> bool {
    // SAFETY: from the shim.
    window.try_both(move || unsafe {
        short(Kernel::PUT, (rank, displacement), len, from, ptr::null_mut())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_osc_uct_short_get(
    window: &OscWindow,
    into: *mut c_void,
    len: usize,
    displacement: isize,
    rank: c_int,
) -> bool {
    // SAFETY: from the shim.
    window.try_both(move || unsafe {
        short(Kernel::GET, (rank, displacement), len, ptr::null(), into)
    })
}

/// `into` is null unless it fetches.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_osc_uct_short_accumulate(
    window: &OscWindow,
    from: *const c_void,
    into: *mut c_void,
    len: usize,
    displacement: isize,
    how: OscReduction,
) -> bool {
    let OscReduction { rank, op: operator, element, size } = how;
    let (reduction, place) = (Reduction { operator, element, size }, (rank, displacement));
    // SAFETY: from the shim.
    unsafe {
        match mem::combine(operator, element, size.into()) {
            Some(combine) if into.is_null() => window.try_both(move || {
                short(
                    Kernel::combining(reduction, combine, false),
                    place,
                    len,
                    from,
                    ptr::null_mut(),
                )
            }),
            _ => accumulate_any(window, from, into, len, displacement, how),
        }
    }
}

#[inline(never)]
unsafe extern "C" fn accumulate_any(
    window: &OscWindow,
    from: *const c_void,
    into: *mut c_void,
    len: usize,
    displacement: isize,
    OscReduction { rank, op: operator, element, size }: OscReduction,
) -> bool {
    let kernel = Kernel::accumulate(Reduction { operator, element, size }, !into.is_null());
    kernel.is_some_and(|kernel| {
        // SAFETY: from the caller.
        window.try_both(move || unsafe { short(kernel, (rank, displacement), len, from, into) })
    })
}

/// `operands` are the new value, and the one to compare with.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_osc_uct_short_compare_swap(
    window: &OscWindow,
    operands: *const c_void,
    into: *mut c_void,
    displacement: isize,
    how: OscReduction,
) -> bool {
    let Some(kernel) = Kernel::compare_swap(how.element, how.size) else { return false };
    // SAFETY: from the shim.
    window.try_both(move || unsafe {
        short(kernel, (how.rank, displacement), how.size.into(), operands, into)
    })
}

/// # Safety
/// `from` has what the kernel sends for `size` bytes. If it fetches, `into` has `size` bytes. Those, and a put's
/// source, stay until the operation has completed.
#[inline(always)]
unsafe fn short(
    kernel: Kernel,
    (rank, displacement): (c_int, isize),
    size: usize,
    from: *const c_void,
    into: *mut c_void,
) -> Short {
    let (sent, fetched) = kernel.lengths(size);
    // SAFETY: from the caller.
    let (from, into) = unsafe {
        (Lent::new(Buffer::new(from.cast(), sent)), Lent::new(Buffer::new(into.cast(), fetched)))
    };
    Short { kernel, rank: rank as usize, displacement, size, from, into }
}

impl OscWindow {
    /// The second way is a function of its own, so that the first does not pay for its registers.
    #[inline(always)]
    fn try_both(&self, access: impl Fn() -> Short + Copy) -> bool {
        #[inline(never)]
        fn try_short(window: &OscWindow, access: impl Fn() -> Short) -> bool {
            window.window.try_short(access())
        }
        runtime::follow_threads();
        !accelerator::is_present() && (self.window.try_mapped(&access()) || try_short(self, access))
    }
}
