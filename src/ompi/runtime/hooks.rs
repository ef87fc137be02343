//! Tells the registration cache when memory is unmapped.
//!
//! Open MPI's hooks and UCX's patch the same functions, so UCX is told to rely on Open MPI's. But only
//! UCX's see `sbrk` shrink the heap. So the cache listens to UCX, which also passes on what Open MPI's
//! hooks tell it.

use crate::ompi::shim;
use crate::{engine, uct};
use std::ffi::c_void;
use std::sync::OnceLock;

pub struct MemoryHooks {
    pub sees_unmaps: bool,
    /// Whether Open MPI's hooks call us, until the drop.
    is_registered: bool,
}

impl MemoryHooks {
    pub const NONE: Self = Self { sees_unmaps: false, is_registered: false };

    pub fn install(uses_ompi_hooks: bool) -> Self {
        static LISTENS_TO_UCX: OnceLock<bool> = OnceLock::new();
        let is_registered = uses_ompi_hooks && shim::btl_uct_shim_watch_memory(released, true);
        if is_registered {
            uct::take_over_unmap_events(true);
        }
        let listen = || *LISTENS_TO_UCX.get_or_init(|| uct::watch_unmaps(engine::note_unmapped));
        Self { sees_unmaps: (is_registered || !uses_ompi_hooks) && listen(), is_registered }
    }
}

impl Drop for MemoryHooks {
    fn drop(&mut self) {
        if self.is_registered {
            uct::take_over_unmap_events(false);
            shim::btl_uct_shim_watch_memory(released, false);
        }
    }
}

extern "C" fn released(start: *mut c_void, len: usize, _data: *mut c_void, _from_allocator: bool) {
    uct::forward_unmap(start.addr() as u64..(start.addr() as u64).saturating_add(len as u64));
}
