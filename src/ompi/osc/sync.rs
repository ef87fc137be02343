//! The synchronisation calls. `is_checked` is false under `MPI_MODE_NOCHECK`.

use super::{OscError, OscWindow};
use crate::proto::wire::window::Lock;
use crate::window::Level;
use std::ffi::c_int;
use std::slice;

#[unsafe(no_mangle)]
pub extern "C" fn mca_osc_uct_fence(window: &OscWindow, may_be_followed: bool) -> *mut OscError {
    window.call(|window| window.fence(may_be_followed))
}

/// `MPI_Win_post` if `exposes`, and otherwise `MPI_Win_start`. `ranks` are the window's, and not null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_osc_uct_begin(
    window: &OscWindow,
    exposes: bool,
    ranks: *const isize,
    count: usize,
    is_checked: bool,
) -> *mut OscError {
    // SAFETY: the shim passes that many. A negative one becomes a rank that no window has.
    let ranks = unsafe { slice::from_raw_parts(ranks.cast::<usize>(), count) };
    window.call(|window| {
        if exposes { window.post(ranks, is_checked) } else { window.start(ranks, is_checked) }
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn mca_osc_uct_complete(window: &OscWindow) -> *mut OscError {
    window.call(|window| window.complete())
}

/// With a `flag`, it is `MPI_Win_test`.
#[unsafe(no_mangle)]
pub extern "C" fn mca_osc_uct_wait(window: &OscWindow, flag: Option<&mut c_int>) -> *mut OscError {
    window.call(|window| match flag {
        Some(flag) => window.test_origins().map(|has_ended| *flag = has_ended.into()),
        None => window.wait_for_origins(),
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn mca_osc_uct_lock(
    window: &OscWindow,
    rank: c_int,
    is_exclusive: bool,
    is_checked: bool,
) -> *mut OscError {
    let lock = if is_exclusive { Lock::Exclusive } else { Lock::Shared };
    window.call(
        #[inline(always)]
        |window| match is_checked && window.try_lock(rank as usize, lock) {
            true => Ok(()),
            false => window.lock(rank as usize, lock, is_checked),
        },
    )
}

#[unsafe(no_mangle)]
pub extern "C" fn mca_osc_uct_unlock(window: &OscWindow, rank: c_int) -> *mut OscError {
    let rank = rank as usize;
    window.call(
        #[inline(always)]
        |window| if window.try_unlock(rank) { Ok(()) } else { window.unlock(rank) },
    )
}

#[unsafe(no_mangle)]
pub extern "C" fn mca_osc_uct_lock_all(window: &OscWindow, is_checked: bool) -> *mut OscError {
    window.call(|window| window.lock_all(is_checked))
}

#[unsafe(no_mangle)]
pub extern "C" fn mca_osc_uct_unlock_all(window: &OscWindow) -> *mut OscError {
    window.call(|window| window.unlock_all())
}

#[unsafe(no_mangle)]
pub extern "C" fn mca_osc_uct_flush(
    window: &OscWindow,
    rank: c_int,
    is_local: bool,
) -> *mut OscError {
    let (rank, level) = (rank as usize, level(is_local));
    window.call(
        #[inline(always)]
        |window| {
            if window.try_flush(rank, level) { Ok(()) } else { window.flush_requests(rank, level) }
        },
    )
}

#[unsafe(no_mangle)]
pub extern "C" fn mca_osc_uct_flush_all(window: &OscWindow, is_local: bool) -> *mut OscError {
    window.call(|window| window.flush_all(level(is_local)))
}

#[unsafe(no_mangle)]
pub extern "C" fn mca_osc_uct_sync(window: &OscWindow) {
    crate::ompi::runtime::follow_threads();
    window.window.sync();
}

#[inline(always)]
fn level(is_local: bool) -> Level {
    if is_local { Level::Local } else { Level::Remote }
}
