//! Raw bindings to UCT, and to the parts of UCS and UCM that it needs.
//!
//! UCX is loaded at run time. Linked, it would be whichever copy the dynamic loader finds first, and
//! a process has room for only one: Open MPI's own components would then be bound to it too.

#![allow(non_camel_case_types, non_snake_case, non_upper_case_globals)]
#![allow(unsafe_op_in_unsafe_fn, unnecessary_transmutes, clippy::all)]

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY};
use std::sync::LazyLock;

include!(concat!(env!("OUT_DIR"), "/bindings.rs"));

/// C's `va_list`, as a function receives it.
#[cfg(target_arch = "x86_64")]
pub type LogArguments = *mut __va_list_tag;
#[cfg(not(target_arch = "x86_64"))]
pub type LogArguments = va_list;

static LOADED: LazyLock<Result<Ucx, libloading::Error>> = LazyLock::new(|| {
    // SAFETY: UCX's constructors have no preconditions, it is never unloaded, and its functions have
    // the types in its headers. They are looked up in the whole process, so that preloading works.
    unsafe {
        Library::open(Some("libuct.so.0"), RTLD_LAZY | RTLD_GLOBAL)?.into_raw();
        Ucx::from_library(Library::this())
    }
});

/// Takes the UCX that the process has loaded, or else the first on the library path.
pub fn load() -> Result<&'static Ucx, &'static libloading::Error> {
    LOADED.as_ref()
}

/// UCX's functions. Panics if [`load`] fails.
pub fn ucx() -> &'static Ucx {
    load().expect("UCX is loaded before it is used")
}
