//! What a site has told UCX, in the environment or in `ucx.conf`. UCX's own parser reads both.

use super::library;
use super::status::quietly;
use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_uint, c_void};
use std::ptr;
use ucx_sys as sys;

/// `UCS_CONFIG_PRINT_CONFIG`, which asks for a `NAME=value` line for each variable.
const PRINT_VALUES: c_uint = 1;

/// UCP's variables, such as `UCX_TLS`, by name. Where libucp is missing or refuses its settings, they are
/// those of the environment.
pub fn ucp_variables() -> BTreeMap<String, String> {
    let variable =
        |line: &str| line.split_once('=').map(|(name, value)| (name.into(), value.into()));
    let text = |text: std::ffi::OsString| text.to_string_lossy().into();
    match quietly(printed).0 {
        Some(lines) => lines.lines().filter_map(variable).collect(),
        None => std::env::vars_os().map(|(name, value)| (text(name), text(value))).collect(),
    }
}

fn printed() -> Option<String> {
    type Read =
        unsafe extern "C" fn(*const c_char, *const c_char, *mut *mut c_void) -> sys::ucs_status_t;
    type Print = unsafe extern "C" fn(*const c_void, *mut libc::FILE, *const c_char, c_uint);
    type Release = unsafe extern "C" fn(*mut c_void);
    let (ucp, mut config, mut text, mut len) =
        (library::ucp()?, ptr::null_mut(), ptr::null_mut(), 0);
    // SAFETY: these are the functions' types in every release. The configuration is released after its
    // last use, and closing the stream leaves a C string from malloc.
    unsafe {
        let read = ucp.get::<Read>(b"ucp_config_read").ok()?;
        let print = ucp.get::<Print>(b"ucp_config_print").ok()?;
        let release = ucp.get::<Release>(b"ucp_config_release").ok()?;
        (read(ptr::null(), ptr::null(), &mut config) == sys::UCS_OK).then_some(())?;
        let stream = libc::open_memstream(&mut text, &mut len);
        assert!(!stream.is_null(), "there is memory for a stream");
        print(config, stream, ptr::null(), PRINT_VALUES);
        release(config);
        libc::fclose(stream);
        let lines = CStr::from_ptr(text).to_string_lossy().into();
        libc::free(text.cast());
        Some(lines)
    }
}
