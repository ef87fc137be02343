//! Chooses which of a machine's copies of UCX the process loads.

use crate::lane::Error;
use libloading::os::unix::{Library, RTLD_LAZY};
use std::path::PathBuf;

/// Loads the UCX that the first loadable one of `users` is linked with, or else the first on the library
/// path. A UCX that the process has loaded already goes before both.
pub fn load(users: &[PathBuf]) -> Result<(), Error> {
    // The dynamic loader follows the user's own search path, and then knows UCX by its name alone.
    // SAFETY: these are libraries that the host loads and unloads in the same way.
    let user = users.iter().find_map(|path| unsafe { Library::open(Some(path), RTLD_LAZY) }.ok());
    let loaded = ucx_sys::load().map(drop).map_err(|cause| Error(cause.to_string()));
    drop(user);
    loaded
}
