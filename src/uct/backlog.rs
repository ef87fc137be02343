//! Whether tcp still holds bytes that the socket had no room for. They leave only during progress.
//!
//! A flush would tell, but it also sends a packet. A pending request is refused exactly if tcp holds
//! nothing, and is otherwise called back once that is so.

use std::cell::{Cell, UnsafeCell};
use std::ffi::c_void;
use std::ptr;
use ucx_sys as sys;

#[derive(Default)]
#[repr(C)]
pub(super) struct Backlog {
    request: UnsafeCell<super::Roomy<sys::uct_pending_req>>,
    is_queued: Cell<bool>,
}

impl Backlog {
    /// # Safety
    /// `endpoint` is alive and always the same, `ops` is its table, and this stays in place until
    /// [`Self::forget`].
    pub unsafe fn exists(&self, ops: &sys::uct_iface_ops, endpoint: sys::uct_ep_h) -> bool {
        unsafe extern "C" fn emptied(request: *mut sys::uct_pending_req) -> sys::ucs_status_t {
            // SAFETY: the request starts a backlog, and its pointer was made from the whole.
            unsafe { (*request.cast::<Backlog>()).is_queued.set(false) };
            sys::UCS_OK
        }
        if !self.is_queued.get() {
            let request = ptr::from_ref(self).cast_mut().cast::<sys::uct_pending_req>();
            let add = ops.ep_pending_add.expect("tcp has a pending queue");
            // SAFETY: from the caller. UCT does not hold the request.
            self.is_queued.set(unsafe {
                (*request).func = Some(emptied);
                add(endpoint, request, 0) == sys::UCS_OK
            });
        }
        self.is_queued.get()
    }

    /// # Safety
    /// As for [`Self::exists`], and the endpoint is destroyed next.
    pub unsafe fn forget(&self, ops: &sys::uct_iface_ops, endpoint: sys::uct_ep_h) {
        unsafe extern "C" fn nothing(_: *mut sys::uct_pending_req, _: *mut c_void) {}
        if self.is_queued.take() {
            let purge = ops.ep_pending_purge.expect("tcp has a pending queue");
            // SAFETY: from the caller.
            unsafe { purge(endpoint, Some(nothing), ptr::null_mut()) }
        }
    }
}
