//! Opening and closing pml/uct, its peers and its communicators.

use super::request::PmlComplete;
use super::{PML, Pml, with_matching};
use crate::engine::Error as EngineError;
use crate::matching::{self, Group, Matching};
use crate::ompi::error::Error;
use crate::ompi::shim::Accelerator;
use crate::ompi::{accelerator, hook, modex, output, report, runtime, shim};
use crate::proto::wire::Name;
use crate::uct;
use std::ffi::{c_int, c_void};

/// Call it before the launcher's exchange of addresses. An error ends the process.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_pml_uct_open(complete: PmlComplete) -> Accelerator {
    // SAFETY: Open MPI is opening the component.
    let (engine, ranks) = unsafe { runtime::join_unpolled("pml/uct") };
    let credit = matching::credit_for(ranks);
    let (matching, address) = Matching::open(engine, credit).unwrap_or_else(|e| output::refuse(&e));
    modex::DEDICATED_ADDRESS.publish(&address);
    report::print(format_args!(
        "pml/uct carries all messages, and holds up to {} KiB of unexpected ones from each rank",
        credit >> 10
    ));
    shim::btl_uct_shim_bind_accelerator();
    // SAFETY: as above.
    unsafe {
        PML.change(|global| *global = Some(Pml { matching, complete, polls: 0.into() }));
        shim::btl_uct_shim_accelerator
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn mca_pml_uct_is_on_device(buffer: *const c_void) -> bool {
    accelerator::is_on_device(buffer)
}

/// For a job under ULFM. Unless another pml is listed, it ends the process.
#[unsafe(no_mangle)]
pub extern "C" fn mca_pml_uct_decline(has_other: bool) {
    runtime::bind();
    if !has_other {
        output::refuse(&Error::PmlUnderUlfm);
    }
    report::print(format_args!("not used: pml/uct, which does not support ULFM"));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_pml_uct_close() {
    runtime::follow_threads();
    // SAFETY: Open MPI is closing the component. Its requests are of no more use to it.
    unsafe {
        if let Some(Pml { matching, .. }) = PML.change(Option::take) {
            let has_finished = shim::btl_uct_shim_is_finalizing();
            runtime::expect_peers_to_close();
            // Peers may be gone, which UCX would complain about.
            if let (count @ 1.., _) = uct::quietly(|| matching.close(has_finished)) {
                output::warn(&Error::Unreceived(count), "without them");
            }
            runtime::close(has_finished);
        }
    }
}

/// Ends the job unless this process has selected pml/uct too.
#[unsafe(no_mangle)]
pub extern "C" fn mca_pml_uct_check_peer(peer: Name) {
    hook::judge_unless_later();
    with_matching(|pml| {
        let engine = pml.engine();
        let ours = engine.peer(engine.name()).map(drop);
        let theirs = engine.runtime().dedicated_address_of(peer).ok_or(EngineError::OtherPml(peer));
        if let Err(error) = ours.and(theirs) {
            output::abort(&error);
        }
    })
}

/// A communicator's remote group.
#[repr(C)]
pub struct PmlGroup {
    pub group: *mut c_void,
    pub size: c_int,
    /// Only reads memory, so any thread may call it.
    pub name_of: extern "C" fn(*mut c_void, c_int) -> Name,
}

// SAFETY: the group stays until its communicator has been removed, and is only read.
unsafe impl Send for PmlGroup {}

impl Group for PmlGroup {
    fn size(&self) -> usize {
        self.size as usize
    }

    fn name_of(&self, rank: usize) -> Name {
        (self.name_of)(self.group, rank as c_int)
    }
}

#[repr(C)]
pub struct PmlContextId {
    pub base: u64,
    pub sub: u64,
}

/// A communicator whose ranks index it differently has an `extended` context id.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_pml_uct_add_communicator(
    index: u32,
    extended: Option<&PmlContextId>,
    rank: c_int,
    group: PmlGroup,
) {
    let context = extended.map_or(index.into(), |id| matching::context_of([id.base, id.sub]));
    let ids = (index as usize, context);
    if !with_matching(|pml| pml.add_communicator(ids, rank as u32, group)) {
        output::abort(&Error::ContextTaken);
    }
}

/// Open MPI may destroy a communicator after it has closed the component.
#[unsafe(no_mangle)]
pub extern "C" fn mca_pml_uct_remove_communicator(index: u32) {
    runtime::follow_threads();
    PML.try_with(|pml| pml.matching.remove_communicator(index as usize));
}
