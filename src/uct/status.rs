//! UCT's errors, with the words that UCX logs about them.

use crate::lane::{Error, Posted};
use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_uint};
use std::sync::Once;
use ucx_sys::{self as sys, ucx};

#[cold]
pub(super) fn describe(status: sys::ucs_status_t) -> Error {
    // SAFETY: UCX returns a static string for every status.
    Error(unsafe { CStr::from_ptr(ucx().ucs_status_string(status)) }.to_string_lossy().into())
}

pub(super) fn check(status: sys::ucs_status_t) -> Result<(), Error> {
    if status < 0 { Err(describe(status)) } else { Ok(()) }
}

#[inline(always)]
pub(super) fn posted(status: sys::ucs_status_t) -> Posted {
    match status {
        0.. => Ok(true),
        sys::UCS_ERR_NO_RESOURCE => Ok(false),
        _ => Err(describe(status)),
    }
}

/// The same for a bcopy operation, which returns a length or an error.
#[inline(always)]
pub(super) fn posted_len(len_or_status: isize) -> Posted {
    posted(len_or_status.min(0) as sys::ucs_status_t)
}

thread_local! {
    /// `Some` while this thread keeps UCX's complaints from the terminal; then the first of them.
    static CAPTURED: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// Runs `work` with UCX's errors and warnings on this thread held back, and returns the first.
pub fn quietly<T>(work: impl FnOnce() -> T) -> (T, String) {
    static HANDLER: Once = Once::new();
    // SAFETY: the library is never unloaded, so the handler stays valid.
    HANDLER.call_once(|| unsafe { ucx().ucs_log_push_handler(Some(capture)) });
    let outer = CAPTURED.replace(Some(String::new()));
    (work(), CAPTURED.replace(outer).unwrap_or_default())
}

/// Makes a call that sets something up. If it fails, what UCX logged is the cause.
pub(super) fn explained(call: impl FnOnce() -> sys::ucs_status_t) -> Result<(), Error> {
    let (status, logged) = quietly(call);
    check(status).map_err(|error| if logged.is_empty() { error } else { Error(logged) })
}

unsafe extern "C" fn capture(
    _file: *const c_char,
    _line: c_uint,
    _function: *const c_char,
    level: sys::ucs_log_level_t,
    _component: *const sys::ucs_log_component_config_t,
    format: *const c_char,
    arguments: sys::LogArguments,
) -> sys::ucs_log_func_rc_t {
    if !(sys::UCS_LOG_LEVEL_ERROR..=sys::UCS_LOG_LEVEL_WARN).contains(&level) {
        return sys::UCS_LOG_FUNC_RC_CONTINUE;
    }
    let held = CAPTURED.try_with(|captured| {
        let mut captured = captured.borrow_mut();
        let first = captured.as_mut()?;
        if first.is_empty() {
            let mut line = [0; 512];
            // SAFETY: UCX passes a format with its arguments, and the length is the buffer's.
            unsafe { ucx().vsnprintf(line.as_mut_ptr(), line.len() as _, format, arguments) };
            *first = super::text(&line).replace('\n', " ").trim_end_matches(['.', ' ']).into();
        }
        Some(())
    });
    if matches!(held, Ok(Some(()))) {
        sys::UCS_LOG_FUNC_RC_STOP
    } else {
        sys::UCS_LOG_FUNC_RC_CONTINUE
    }
}
