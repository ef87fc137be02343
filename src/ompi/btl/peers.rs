//! Which processes the module reaches.

use super::{BTL, Btl, endpoint_of, with_btl};
use crate::engine::Error;
use crate::ompi::types::*;
use crate::ompi::{hook, output, report, runtime, shim};
use crate::proto::wire::Name;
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
    runtime::follow_threads_now();
    hook::judge_unless_later();
    for index in 0..count {
        // SAFETY: both arrays have `count` entries, and the bitmap is null or has as many bits.
        unsafe {
            let endpoint = with_btl(|btl| add(btl, shim::btl_uct_shim_name(*processes.add(index))));
            *endpoints.add(index) = endpoint;
            if !endpoint.is_null() && !reachable.is_null() {
                shim::btl_uct_shim_set_bit(reachable, index);
            }
        }
    }
    BTL_UCT_SUCCESS
}

fn add(btl: &Btl, name: Name) -> *mut mca_btl_base_endpoint_t {
    let plan = btl.engine.plan();
    match btl.engine.peer(name) {
        Ok(peer) => {
            output::trace(format_args!("to {name}: {}", peer.route.describe(plan)));
            peer.set_may_exit(false);
            btl.eager_limit.admit(&plan.lanes[usize::from(peer.route.messages.local)]);
            endpoint_of(&peer)
        }
        // With no other BTL to take the peer the job is lost, and Open MPI would not say why.
        Err(Error::Unreachable { why, .. }) if !btl.must_reach_all => {
            let (from, to) = (output::rank(), name.rank);
            report::print(format_args!("rank {from} to {to}: left to another BTL: {why}"));
            ptr::null_mut()
        }
        Err(error) => output::abort(&error),
    }
}

/// The peers are free to exit from now on; their endpoints are closed when they do.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_btl_uct_del_procs(
    _module: *mut mca_btl_base_module_t,
    count: usize,
    _processes: *mut *mut opal_proc_t,
    endpoints: *mut *mut mca_btl_base_endpoint_t,
) -> c_int {
    // SAFETY: the array has `count` entries, each null or an endpoint of ours.
    BTL.try_with(|btl| unsafe {
        let ours =
            (0..count).map(|index| *endpoints.add(index)).filter(|endpoint| !endpoint.is_null());
        ours.for_each(|endpoint| btl.peer(endpoint).set_may_exit(true));
    });
    BTL_UCT_SUCCESS
}

/// Prints the route to one peer, or with a null endpoint to all, and the counts.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_btl_uct_dump(
    _module: *mut mca_btl_base_module_t,
    endpoint: *mut mca_btl_base_endpoint_t,
    _verbose: c_int,
) {
    with_btl(|btl @ Btl { engine, .. }| {
        if endpoint.is_null() {
            report::print_routes(engine);
        } else {
            // SAFETY: Open MPI passes one of our endpoints.
            let peer = unsafe { btl.peer(endpoint) };
            output::say(format_args!("to {}: {}", peer.name, peer.route.describe(engine.plan())));
        }
        report::print_counts(engine);
    })
}
