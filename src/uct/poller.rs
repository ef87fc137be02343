//! Polls one interface in the fewest instructions.

use super::{Iface, Worker};
use crate::lane::Handlers;
use std::ffi::c_uint;
use std::ptr;
use std::rc::Rc;
use ucx_sys as sys;

/// Copies of what an interface's poll needs, so that it follows no pointer and tests no option.
pub struct Poller {
    progress: unsafe extern "C" fn(sys::uct_iface_h) -> c_uint,
    raw: sys::uct_iface_h,
    _keeps_it_open: Option<Rc<Iface>>,
    worker: Rc<Worker>,
}

impl Poller {
    pub fn of(iface: &Rc<Iface>) -> Self {
        let (progress, raw, worker) = (iface.progress, iface.raw, iface.worker.clone());
        Self { progress, raw, _keeps_it_open: Some(iface.clone()), worker }
    }

    /// One that never finds anything.
    pub fn idle(worker: Rc<Worker>) -> Self {
        extern "C" fn progress(_: sys::uct_iface_h) -> c_uint {
            0
        }
        Self { progress, raw: ptr::null_mut(), _keeps_it_open: None, worker }
    }

    #[inline(always)]
    pub fn poll(&self, handlers: &Handlers) -> u32 {
        // SAFETY: the function is that of an open interface or reads nothing, and `poll` rules out recursion.
        self.worker.poll(handlers, || unsafe { (self.progress)(self.raw) })
    }
}
