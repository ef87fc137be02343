//! An endpoint's request in UCT's pending queue.
//!
//! The request sends nothing. Its callback only records that the endpoint may have room again, and the
//! engine then sends from its own queue, outside UCT's progress.

use super::Extensible;
use std::cell::{Cell, UnsafeCell};
use std::ffi::c_void;
use std::ptr;
use ucx_sys as sys;

#[derive(Default)]
#[repr(C)]
pub(super) struct Pending {
    request: UnsafeCell<Extensible<sys::uct_pending_req>>,
    is_queued: Cell<bool>,
}

impl Pending {
    pub fn is_queued(&self) -> bool {
        self.is_queued.get()
    }

    /// Queues the request, unless it is queued. False if UCT declines because the endpoint has room.
    ///
    /// # Safety
    /// `endpoint` is alive and always the same, `ops` is its table, and this stays in place until
    /// [`Self::purge`].
    pub unsafe fn add(&self, ops: &sys::uct_iface_ops, endpoint: sys::uct_ep_h) -> bool {
        unsafe extern "C" fn has_room(request: *mut sys::uct_pending_req) -> sys::ucs_status_t {
            // SAFETY: the request is the first field of a `Pending`, and its pointer was made from the
            // whole. Without the ASYNC flag, UCT calls this only from progress.
            unsafe { (*request.cast::<Pending>()).is_queued.set(false) };
            sys::UCS_OK
        }
        if !self.is_queued.get() {
            let request = ptr::from_ref(self).cast_mut().cast::<sys::uct_pending_req>();
            let add = ops.ep_pending_add.expect("every transport has a pending queue");
            // SAFETY: from the caller. UCT does not hold the request.
            self.is_queued.set(unsafe {
                (*request).func = Some(has_room);
                add(endpoint, request, 0) == sys::UCS_OK
            });
        }
        self.is_queued.get()
    }

    /// Empties the endpoint's pending queue.
    ///
    /// # Safety
    /// As for [`Self::add`].
    pub unsafe fn purge(&self, ops: &sys::uct_iface_ops, endpoint: sys::uct_ep_h) {
        unsafe extern "C" fn nothing(_: *mut sys::uct_pending_req, _: *mut c_void) {}
        let purge = ops.ep_pending_purge.expect("every transport has a pending queue");
        // SAFETY: from the caller.
        unsafe { purge(endpoint, Some(nothing), ptr::null_mut()) };
        self.is_queued.set(false);
    }
}
