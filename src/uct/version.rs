//! The version of the UCX that is really loaded.

use libloading::os::unix::Library;
use std::ffi::c_uint;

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
        Self::of(&Library::this()).or_else(|| Self::of(&*super::library::ucp()?))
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
