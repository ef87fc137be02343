//! Errors of osc/uct. A window's error handler gets only a class, so the cause is printed.

use super::{OscError, OscWindow};
use crate::ompi::output;
use crate::ompi::types::text;
use crate::window::{Error, ErrorClass};
use std::ffi::c_char;
use std::sync::atomic::Ordering::Relaxed;

/// A program that goes on after errors sees this many for each window.
const SHOWN: u32 = 20;

/// Frees the error. `window` is null while it is made and once it is freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_osc_uct_report(
    window: Option<&OscWindow>,
    error: *mut OscError,
    call: *const c_char,
) -> ErrorClass {
    // SAFETY: the shim passes an error of ours, once, and a C string.
    let (error, call) = unsafe { (Box::<Error>::from_raw(error.cast()), text(call)) };
    match window.map_or(0, |window| window.errors.fetch_add(1, Relaxed)) {
        ..SHOWN => show(&call, &error),
        SHOWN => say(format_args!("further errors on this window are not shown")),
        _ => {}
    }
    error.class()
}

pub fn show(call: &str, error: &Error) {
    say(format_args!("{call}: {}.", error.to_string().trim_end_matches('.')));
}

fn say(line: std::fmt::Arguments) {
    output::say(format_args!("rank {}: {line}", output::rank()));
}
