//! Opening and closing the BTL's module.

use super::{BTL, Btl, Module, limits, receive};
use crate::engine::{Engine, Message, RunsOn};
use crate::ompi::compat::{Defects, osc_rdma};
use crate::ompi::params::{Sources, Use};
use crate::ompi::types::*;
use crate::ompi::{hook, output, report, runtime, shim};
use crate::proto::select::Limits;
use crate::proto::wire::{Client, Roles};
use std::ffi::c_int;
use std::ptr::{self, NonNull};

/// Room for Open MPI's `mca_btl_base_component_t`, which the shim fills in when the library loads.
/// It is defined here because the linker exports only what Rust defines.
#[repr(C)]
pub struct ComponentStorage {
    words: [u64; 35],
}

/// cbindgen:ignore
#[unsafe(no_mangle)]
static mut mca_btl_uct_component: ComponentStorage = ComponentStorage { words: [0; 35] };

/// Makes a stub's component struct work as this library's own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_btl_uct_adopt(component: *mut mca_btl_base_component_3_0_0_t) {
    // SAFETY: a stub passes its static component.
    unsafe { shim::btl_uct_shim_adopt(component) }
}

/// Opens the lanes and publishes their addresses. False if the BTL has no part in this job. An error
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
    let listed = || list.split(',').map(str::trim).filter(|_| !list.trim_start().starts_with('^'));
    let is_requested = listed().any(|name| name == component);
    let is_alone = is_requested && listed().all(|name| name == component || name == "self");

    // Lanes that were opened for another component's sake do not draw MPI's messages to us.
    let lacks_rdma = |engine: &Engine| engine.plan().with(Roles::RDMA).next().is_none();
    let has_no_part = !is_requested && runtime::with_engine(lacks_rdma) == Some(true);
    let sources = Sources::read();
    let usage = hook::usage(&sources);
    if usage == Use::Off {
        return false;
    }
    let opened = match has_no_part {
        true => Ok(None),
        // SAFETY: Open MPI is opening the BTL, and the job is as above.
        false => unsafe { runtime::open(job, &sources, is_requested) },
    };
    let error = match opened {
        Ok(Some(engine)) => match limits::read(module_limits, &sources) {
            Ok(()) => {
                let (derived, defects) = (Limits::new(engine.plan()), Defects::of(&version));
                osc_rdma::set_defaults(defects, is_requested);
                engine.register_handler(Client::Btl, RunsOn::ProgramThreads, receive::deliver);
                let (windows, messages) = (engine.open_scope(), engine.open_scope());
                let module = Module(NonNull::new(module).expect("the shim passes its module"));
                // SAFETY: the module is static, and Open MPI is opening the BTL.
                unsafe {
                    let eager_limit =
                        limits::fill(module_limits, derived, job.ranks > job.local_ranks);
                    let must_reach_all = is_alone || usage == Use::Required;
                    let btl = Btl {
                        engine,
                        module,
                        windows,
                        messages,
                        eager_limit,
                        is_alone,
                        must_reach_all,
                        defects,
                    };
                    BTL.change(|global| *global = Some(btl));
                }
                return true;
            }
            Err(error) => {
                drop(engine);
                // SAFETY: Open MPI makes no other call while it opens the BTL.
                unsafe { runtime::close(true) };
                error
            }
        },
        Ok(None) => {
            report::print(format_args!(
                "not used: btl_uct_memory_domains admits nothing; auto admits only RDMA devices unless the btl list names {component}"
            ));
            return false;
        }
        Err(error) => error,
    };
    if is_requested {
        output::refuse(&error);
    }
    output::warn(&error, "without btl/uct");
    false
}

#[unsafe(no_mangle)]
pub extern "C" fn mca_btl_uct_register_error(
    module: *mut mca_btl_base_module_t,
    callback: ErrorCallback,
) -> c_int {
    output::set_error_callback(callback, module);
    BTL_UCT_SUCCESS
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_btl_uct_finalize(_module: *mut mca_btl_base_module_t) -> c_int {
    // SAFETY: Open MPI is closing the BTL.
    unsafe {
        if let Some(Btl { engine, .. }) = BTL.change(Option::take) {
            // The layers above us are gone, so messages that still come are dropped.
            engine.register_handler(Client::Btl, RunsOn::ProgramThreads, |_: Message| Ok(()));
            drop(engine);
            output::set_error_callback(None, ptr::null_mut());
            runtime::close(shim::btl_uct_shim_is_finalizing());
        }
    }
    BTL_UCT_SUCCESS
}
