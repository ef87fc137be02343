//! Which processes the module reaches.

use super::host::{self, Ompi};
use super::types::*;
use super::{component, endpoint_of, engine, limits, peer_of, report, running, shim};
use crate::engine::Host;
use crate::wire::Name;
use std::ffi::c_int;
use std::ptr;

/// A peer that no lane reaches gets a null endpoint, so that another BTL can take it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_btl_uct_add_procs(
    _module: *mut mca_btl_base_module_t,
    count: usize,
    processes: *mut *mut opal_proc_t,
    endpoints: *mut *mut mca_btl_base_endpoint_t,
    reachable: *mut opal_bitmap_t,
) -> c_int {
    super::threads::catch_up();
    for index in 0..count {
        // SAFETY: both arrays have `count` entries, and the bitmap is null or has as many bits.
        unsafe {
            let endpoint = add(shim::btl_uct_shim_name(*processes.add(index)));
            *endpoints.add(index) = endpoint;
            if !endpoint.is_null() && !reachable.is_null() {
                shim::btl_uct_shim_set_bit(reachable, index);
            }
        }
    }
    BTL_UCT_SUCCESS
}

fn add(name: Name) -> *mut mca_btl_base_endpoint_t {
    let engine = engine();
    match engine.peer(name) {
        Ok(Ok(peer)) => {
            Ompi.trace(format_args!("to {name}: {}", peer.route.describe(engine.plan())));
            peer.set_released(false);
            limits::admit(&engine.plan().lanes[usize::from(peer.route.messages.local)]);
            return endpoint_of(&peer);
        }
        Ok(Err(why)) => component::note_unreachable(name, why),
        Err(fault) => Ompi.fail(&fault, true),
    }
    ptr::null_mut()
}

/// The peers are free to exit from now on; their links are closed when they do.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_btl_uct_del_procs(
    _module: *mut mca_btl_base_module_t,
    count: usize,
    _processes: *mut *mut opal_proc_t,
    endpoints: *mut *mut mca_btl_base_endpoint_t,
) -> c_int {
    for index in (0..count).filter(|_| running().is_some()) {
        // SAFETY: the array has `count` entries, each null or an endpoint of ours.
        unsafe {
            if !(*endpoints.add(index)).is_null() {
                peer_of(*endpoints.add(index)).set_released(true);
            }
        }
    }
    BTL_UCT_SUCCESS
}

/// Prints the route to one peer, or with a null endpoint to all, and the counts.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_btl_uct_dump(
    _module: *mut mca_btl_base_module_t,
    endpoint: *mut mca_btl_base_endpoint_t,
    _verbose: c_int,
) {
    let engine = engine();
    if endpoint.is_null() {
        report::print_routes(engine);
    } else {
        // SAFETY: the host passes one of our endpoints.
        let peer = unsafe { peer_of(endpoint) };
        host::say(format_args!("to {}: {}", peer.name, peer.route.describe(engine.plan())));
    }
    report::print_counts(engine);
}
