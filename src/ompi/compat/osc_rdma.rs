//! Makes osc/rdma right over a BTL that has atomics.

use super::Defects;
use crate::engine::{Engine, Exposed, Peer};
use crate::mem::{Atomic, BufferMut};
use crate::ompi::shim;
use crate::proto::wire::Handle;
use std::ffi::CStr;
use std::ptr;

/// Each rank of a dynamic window has 72 bytes of `/dev/shm` for each of these, attached or not.
const MAX_ATTACH: u64 = 1024;

/// Replaces the defaults with which osc/rdma gives wrong results. A value that the user has set stands.
///
/// Call it once the BTL has a part in the job, and before the first window. `is_named` is whether the
/// `btl` list names it.
pub fn set_defaults(defects: Defects, is_named: bool) {
    shim::btl_uct_shim_register_osc();

    // The 65th buffer would fail with MPI_ERR_RMA_ATTACH. All ranks must agree on this number, so it
    // changes only if the `btl` list names us, and every rank therefore opens the BTL.
    if is_named {
        set_default(c"max_attach", MAX_ATTACH);
    }
    let mut locks_swaps = false;
    if defects.network_accumulate {
        // What atomics fetch for a derived type is unpacked from the wrong address. With 0, accumulates
        // are a get and a put under a lock, which compare-and-swap then has to take as well.
        locks_swaps = set_default(c"network_max_amo", 0) == Some(0);
    } else {
        // Across nodes, a rank swaps its own word by a load and a store, under a lock that remote swaps
        // skip. From 4.1.5 on the parameter only makes the owner call the BTL like the others.
        set_default(c"acc_single_intrinsic", 1);
    }
    shim::btl_uct_shim_watch_windows(locks_swaps);
}

/// Returns the value that is now in force, or `None` if this job has no osc/rdma.
fn set_default(name: &CStr, mut value: u64) -> Option<u64> {
    // SAFETY: the name is a C string.
    unsafe { shim::btl_uct_shim_set_osc_default(name.as_ptr(), &mut value) }.then_some(value)
}

/// How to register memory for all peers. osc/rdma may pass one attached buffer's handle for another's, so
/// the handles of attached buffers have to be interchangeable: see [`Handle::ATTACHED`].
pub fn exposed(buffer: BufferMut) -> Exposed {
    if shim::btl_uct_shim_is_attaching() {
        Exposed::Attached(buffer)
    } else {
        Exposed::Window(buffer)
    }
}

/// An atomic for which osc/rdma passed no handle, because its word is mapped in this process. Returns the
/// old value, or else the handle with which a NIC has to do it, as it does for other ranks.
///
/// # Safety
/// The word at `address` is valid.
#[cold]
pub unsafe fn local_atomic(
    engine: &Engine,
    peer: Option<&Peer>,
    address: u64,
    atomic: Atomic,
) -> Result<u64, Handle> {
    if let Some(handle) = peer.and_then(|peer| engine.native_handle(peer, address, atomic.width)) {
        return Err(handle);
    }
    let start = ptr::with_exposed_provenance(address as usize);
    // SAFETY: from the caller.
    Ok(unsafe { BufferMut::new(start, atomic.width.bytes()) }.atomic(atomic))
}
