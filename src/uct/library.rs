//! Chooses which of a machine's copies of UCX the process loads.

use crate::lane::Error;
use libloading::os::unix::{Library, RTLD_LAZY};
use std::path::PathBuf;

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
