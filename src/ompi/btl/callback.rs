//! Open MPI's callback for a put, a get or an atomic.

use super::open_module;
use crate::engine::{Completion, Status};
use crate::ompi::output;
use crate::ompi::types::*;
use std::ffi::c_void;

/// The callback with its arguments.
#[derive(Clone, Copy)]
pub struct Callback {
    pub function: RdmaCallback,
    pub endpoint: *mut mca_btl_base_endpoint_t,
    pub local: *mut c_void,
    pub local_handle: *mut mca_btl_base_registration_handle_t,
    pub context: *mut c_void,
    pub data: *mut c_void,
}

// SAFETY: Open MPI lets any thread that makes progress run a callback.
unsafe impl Send for Callback {}

impl Callback {
    /// For a call on a rare path, so that the usual path can keep the original in registers.
    #[inline(always)]
    pub fn copy(&self) -> Self {
        let Self { function, endpoint, local, local_handle, context, data } = *self;
        Self { function, endpoint, local, local_handle, context, data }
    }

    /// `None` if there is no function to call. `is_message` is as for [`Self::end`].
    #[inline(always)]
    pub fn into_completion(self, is_message: bool) -> Option<Completion> {
        self.function.map(|_| match is_message {
            true => Completion::new(move |status| self.end(status, true)),
            false => Completion::new(move |status| self.end(status, false)),
        })
    }

    /// An operation fails only in a job that tolerates failed ranks, since any other has been ended.
    /// ob1 then fails a lost peer's messages by itself and frees their state, so they get no callback.
    /// osc/rdma has no way to fail an access to a window, so that ends the job.
    #[inline(always)]
    pub fn end(self, status: Status, is_message: bool) {
        let Some(module) = open_module() else { return };
        match (status, self.function) {
            (Ok(()), Some(function)) => {
                let Self { endpoint, local, local_handle, context, data, .. } = self;
                // SAFETY: Open MPI gave us this function with these arguments.
                unsafe {
                    function(module, endpoint, local, local_handle, context, data, BTL_UCT_SUCCESS)
                }
            }
            (Err(error), _) if !is_message => output::abort(error),
            _ => {}
        }
    }
}
