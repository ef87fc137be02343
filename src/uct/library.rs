//! Chooses which of a machine's copies of UCX the process loads.

use crate::lane::Error;
use libloading::os::unix::{Library, RTLD_LAZY};
use std::ffi::{CStr, OsStr, c_void};
use std::mem::ManuallyDrop;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Loads the UCX that the first loadable one of `dependents` is linked with, or else the first on the
/// library path. A UCX that the process has loaded already goes before both.
pub fn load(dependents: &[PathBuf]) -> Result<(), Error> {
    // Loading a component loads UCX by that component's RPATH. The loader then finds it by its soname.
    // SAFETY: these are libraries that Open MPI loads and unloads in the same way.
    let open = |path| unsafe { Library::open(Some(path), RTLD_LAZY) }.ok();
    let dependent = dependents.iter().find_map(open);
    let loaded = ucx_sys::load().map(drop).map_err(|cause| Error(cause.to_string()));
    drop(dependent);
    loaded
}

/// The libucp beside the loaded libuct. UCX's libraries are never unloaded: they leave hooks and exit
/// handlers behind.
pub(super) fn ucp() -> Option<ManuallyDrop<Library>> {
    // SAFETY: dladdr fills the struct, which may start as zeros, and its file name is then a C string.
    let uct = unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(ucx_sys::ucx().uct_query_components as *const c_void, &mut found) != 0)
            .then(|| CStr::from_ptr(found.dli_fname))?
    };
    let path = Path::new(OsStr::from_bytes(uct.to_bytes())).with_file_name("libucp.so.0");
    // SAFETY: the library belongs to the UCX that is already loaded.
    unsafe { Library::open(Some(path), RTLD_LAZY) }.ok().map(ManuallyDrop::new)
}
