//! Opening and closing coll/uct.

use super::COLLECTIVES;
use super::host::{CollHost, OpenMpi};
use crate::coll::Collectives;
use crate::ompi::error::Error;
use crate::ompi::params::coll::CollParameters;
use crate::ompi::params::{Sources, Use};
use crate::ompi::types::text;
use crate::ompi::{hook, modex, output, report, runtime, shim};
use std::ffi::{c_char, c_int};

/// 0 means off. An error ends the process.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_coll_uct_priority(
    parameters: &CollParameters,
    is_listed: bool,
) -> c_int {
    // SAFETY: the shim passes C strings.
    let priority =
        unsafe { parameters.priority(is_listed || hook::offers_coll() || hook::needs_teams()) };
    if priority == Ok(0) {
        return 0;
    }
    runtime::bind();
    match hook::usage(&Sources::read()) {
        Use::Off => 0,
        _ => priority.unwrap_or_else(|error| output::refuse(&error)),
    }
}

/// Leaves all collectives to the other components. That is a warning if the user `asked` for coll/uct itself.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_coll_uct_decline(why: *const c_char, asked: bool) {
    // SAFETY: the shim passes a C string.
    let why = unsafe { text(why) };
    report::print(format_args!("not used: coll/uct: {why}"));
    if asked && output::rank() == 0 {
        output::warn(&Error::CollDeclines(why), "with Open MPI's own collectives");
    }
}

/// Call it before the launcher's exchange of addresses. An error ends the process.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_coll_uct_open(parameters: &CollParameters, host: CollHost) {
    // SAFETY: the shim passes C strings.
    let settings = unsafe { parameters.settings() }.unwrap_or_else(|error| output::refuse(&error));
    // An error names the component that the user chose.
    let chosen = if hook::needs_teams() { "spml/uct" } else { "coll/uct" };
    // SAFETY: Open MPI is opening the component.
    let (engine, _) = unsafe { runtime::join(chosen) };
    let library = OpenMpi { our_job: engine.name().job, host };
    let collectives = Collectives::new(engine, library, settings);
    modex::COLLECTIVE_CARD.publish(&collectives.card());
    let kib = collectives.link_len() >> 10;
    report::print(format_args!("collectives: {settings}; at most {kib} KiB for each link"));
    // SAFETY: as above.
    unsafe { COLLECTIVES.change(|global| *global = Some(collectives)) };
    shim::btl_uct_shim_add_progress(progress);
}

/// No team is used afterwards.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_coll_uct_close() {
    // SAFETY: Open MPI is closing the component.
    unsafe {
        if COLLECTIVES.change(Option::take).map(drop).is_some() {
            runtime::close(shim::btl_uct_shim_is_finalizing());
        }
    }
}

extern "C" fn progress() -> c_int {
    runtime::follow_threads();
    let completed = COLLECTIVES.try_with(Collectives::progress).unwrap_or(Ok(0));
    completed.unwrap_or_else(|error| output::abort(&*error)) as c_int
}
