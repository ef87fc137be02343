//! The version of the UCX that is really loaded.

use libloading::os::unix::{Library, RTLD_LAZY};
use std::ffi::{CStr, OsStr, c_uint, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32, pub u32);

impl std::fmt::Display for Version {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}.{}", self.0, self.1, self.2)
    }
}

impl Version {
    pub const OLDEST: Self = Self(1, 13, 0);

    /// Only libucp tells the version, so this asks the loaded one, or else the one beside libuct.
    pub fn loaded() -> Option<Self> {
        Self::of(&Library::this()).or_else(|| {
            // UCX's libraries are never unloaded: they leave hooks and exit handlers behind.
            Self::of(&std::mem::ManuallyDrop::new(open_ucp()?))
        })
    }

    fn of(library: &Library) -> Option<Self> {
        type Query = unsafe extern "C" fn(*mut c_uint, *mut c_uint, *mut c_uint);
        let mut version = Self(0, 0, 0);
        // SAFETY: this is the signature of `ucp_get_version` in every release.
        unsafe {
            let query = library.get::<Query>(b"ucp_get_version").ok()?;
            query(&mut version.0, &mut version.1, &mut version.2);
        }
        Some(version)
    }
}

fn open_ucp() -> Option<Library> {
    // SAFETY: dladdr fills the struct, which may start as zeros, and its file name is then a C string.
    let uct = unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(ucx_sys::ucx().uct_query_components as *const c_void, &mut found) != 0)
            .then(|| CStr::from_ptr(found.dli_fname))?
    };
    let path = Path::new(OsStr::from_bytes(uct.to_bytes())).with_file_name("libucp.so.0");
    // SAFETY: the library belongs to the UCX that is already loaded.
    unsafe { Library::open(Some(path), RTLD_LAZY) }.ok()
}
