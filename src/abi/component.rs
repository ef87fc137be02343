//! Opening and closing the BTL's module, and progress.

use super::host::{ERROR_CALLBACK, MODULE, Ompi};
use super::lifetime::{self, Job, RANK, text};
use super::typed::Typed;
use super::types::*;
use super::{limits, osc_rdma, report, running, shim};
use crate::engine::{Fault, Host};
use crate::select::Limits;
use crate::wire::{Name, Roles};
use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Room for the host's `mca_btl_base_component_t`, which the shim fills in when the library loads.
/// It is defined here because the linker exports only what Rust defines.
#[repr(C)]
pub struct ComponentStorage {
    words: [u64; 35],
}

/// cbindgen:ignore
#[unsafe(no_mangle)]
static mut mca_btl_uct_component: ComponentStorage = ComponentStorage { words: [0; 35] };

/// Whether the `btl` list leaves no other BTL to take a peer that we cannot reach.
static ALONE: AtomicBool = AtomicBool::new(false);

/// Makes a stub's component struct work as this library's own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_btl_uct_adopt(component: *mut mca_btl_base_component_3_0_0_t) {
    // SAFETY: a stub passes its static component.
    unsafe { shim::btl_uct_shim_adopt(component) }
}

/// Opens the lanes and publishes their addresses. False if the BTL has no part in this job. A fault
/// ends the process if the `btl` list names the BTL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_btl_uct_open(
    module: *mut mca_btl_base_module_t,
    module_limits: &mut ModuleLimits,
    job: &Job,
) -> bool {
    // SAFETY: the job's strings are C strings or null.
    let (list, component, version) =
        unsafe { (text(job.btl_list), text(job.component_name), text(job.host_version)) };
    let typed = Typed::read();
    let listed = || list.split(',').map(str::trim).filter(|_| !list.trim_start().starts_with('^'));
    let requested = listed().any(|name| name == component);
    ALONE.store(requested && listed().all(|name| name == component || name == "self"), Relaxed);

    // Lanes that were opened for another component's sake do not draw MPI's messages to us.
    let has_no_part = !requested
        && running().is_some_and(|engine| engine.plan().with(Roles::RDMA).next().is_none());
    let opened = if has_no_part {
        Ok(None)
    } else {
        // SAFETY: as above.
        unsafe { lifetime::open(job, &typed, requested) }
    };
    let fault = match opened {
        Ok(Some(engine)) => {
            let Err(fault) = limits::read(module_limits, &typed) else {
                limits::fill(
                    module_limits,
                    Limits::new(engine.plan()),
                    job.ranks > job.local_ranks,
                );
                osc_rdma::mend(&version, requested);
                MODULE.store(module, Relaxed);
                return true;
            };
            lifetime::close(true);
            fault
        }
        Ok(None) => {
            report::print(format_args!(
                "not used: btl_uct_memory_domains admits nothing; auto admits only RDMA devices unless the btl list names {component}"
            ));
            return false;
        }
        Err(fault) => fault,
    };
    if requested {
        lifetime::refuse(&fault);
    }
    Ompi::advise(&fault, "without btl/uct");
    false
}

#[unsafe(no_mangle)]
pub extern "C" fn mca_btl_uct_component_progress() -> c_int {
    running().map_or(0, |engine| engine.progress() as c_int)
}

#[unsafe(no_mangle)]
pub extern "C" fn mca_btl_uct_register_error(
    _module: *mut mca_btl_base_module_t,
    callback: ErrorCallback,
) -> c_int {
    *ERROR_CALLBACK.lock() = callback;
    BTL_UCT_SUCCESS
}

#[unsafe(no_mangle)]
pub extern "C" fn mca_btl_uct_finalize(_module: *mut mca_btl_base_module_t) -> c_int {
    if !MODULE.load(Relaxed).is_null() {
        lifetime::close(shim::btl_uct_shim_is_finalizing());
        *ERROR_CALLBACK.lock() = None;
        MODULE.store(ptr::null_mut(), Relaxed);
    }
    BTL_UCT_SUCCESS
}

/// With no other BTL to take the peer the job is lost, and the host would not say why.
pub fn note_unreachable(peer: Name, why: String) {
    if ALONE.load(Relaxed) {
        Ompi.fail(&Fault::Unreachable { peer, why }, true);
    } else {
        report::print(format_args!(
            "rank {} to {}: left to another BTL: {why}",
            RANK.load(Relaxed),
            peer.rank
        ));
    }
}
