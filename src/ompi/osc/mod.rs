//! The `mca_osc_uct_*` entry points. Those that can fail return null, or an error that the shim must pass
//! to [`mca_osc_uct_report`].

mod access;
mod component;
mod datatype;
mod report;
mod short;
mod sync;

use crate::window::{Error, Result, Window};
use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::AtomicU32;

pub struct OscWindow {
    window: Window,
    /// How many errors it has had.
    errors: AtomicU32,
}

/// To the shim it is only a pointer.
pub type OscError = c_void;

#[inline(always)]
fn outcome(result: Result) -> *mut OscError {
    result.map_or_else(|error| Box::<Error>::into_raw(error).cast(), |()| ptr::null_mut())
}

impl OscWindow {
    #[inline(always)]
    fn call(&self, work: impl FnOnce(&Window) -> Result) -> *mut OscError {
        super::runtime::follow_threads();
        outcome(work(&self.window))
    }
}
