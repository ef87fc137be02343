//! hook/uct: applies `btl_uct_use` and `btl_uct_stack` to the lists of components before Open MPI reads them,
//! and judges the outcome once it has chosen.

mod lists;
mod verdict;

use super::error::Error;
use super::params::{Sources, Switches, Use, btl};
use super::types::text;
use super::{output, report, runtime, shim};
use crate::proto::components::Stack;
use crate::proto::select::{Filter, Lists};
use parking_lot::Mutex;
use std::ffi::CString;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use verdict::Verdict;

/// Whether `MPI_Init` will end with a call of [`mca_hook_uct_judge`].
static JUDGES_LATER: AtomicBool = AtomicBool::new(false);
static HAS_JUDGED: AtomicBool = AtomicBool::new(false);
static OFFERS_COLL: AtomicBool = AtomicBool::new(false);
/// Why the stack has left the job to others.
static OBSTACLE: Mutex<Option<String>> = Mutex::new(None);

/// False if this Open MPI cannot run the plugin. `has_spml` says that the program has OpenSHMEM, and
/// that spml/uct was built. An error ends the process.
#[unsafe(no_mangle)]
pub extern "C" fn mca_hook_uct_open(has_spml: bool) -> bool {
    let mut reads_parameters = false;
    // SAFETY: the shim returns a C string or null.
    let misfit = unsafe { text(shim::btl_uct_shim_misfit(&mut reads_parameters)) };
    if !reads_parameters {
        return false;
    }
    lists::search_the_users_folders();
    let sources = Sources::read();
    let switches = Switches::parse(&sources).unwrap_or_else(|error| refuse(&error));
    report::set_level(switches.report);
    let obstacle = apply(&sources, switches, &misfit, has_spml).err();
    OFFERS_COLL.store(switches.stack == Stack::All && obstacle.is_none(), Relaxed);
    let judges_later = misfit.is_empty() && shim::btl_uct_shim_is_in_mpi_init();
    JUDGES_LATER.store(judges_later, Relaxed);
    match obstacle {
        Some(why) if switches.usage == Use::Required => refuse(&Error::NotCarried(why)),
        // None of our components will be asked for a peer. Open MPI may not know the rank yet.
        Some(why) if !judges_later => {
            output::set_rank(std::env::var("PMIX_RANK").map_or(0, |r| r.parse().unwrap_or(0)));
            report::start_with(format_args!("carries nothing, because {why}"));
        }
        obstacle => *OBSTACLE.lock() = obstacle,
    }
    misfit.is_empty()
}

/// Changes the lists. The error says why the job is left to others.
fn apply(
    sources: &Sources,
    switches: Switches,
    misfit: &str,
    has_spml: bool,
) -> Result<(), String> {
    let memory_domains = btl::value(sources, "memory_domains").text;
    let filter = Filter::new(&Lists { memory_domains, ..Lists::default() });
    let why = match switches {
        Switches { usage: Use::Off, .. } => "btl_uct_use is off",
        // A list that names us then stops the job, with the cause.
        Switches { stack: Stack::None, .. } => return Ok(()),
        _ if !misfit.is_empty() => misfit.trim_end_matches('.'),
        _ if filter.is_ok_and(|filter| filter.is_off()) => "btl_uct_memory_domains is none",
        Switches { stack, .. } => return lists::offer(sources, stack, has_spml),
    };
    lists::withdraw(sources, misfit.is_empty() && shim::btl_uct_shim_has_stock_btl());
    Err(why.into())
}

fn refuse(error: &Error) -> ! {
    let why = CString::new(error.to_string()).expect("parameters hold no NUL");
    // SAFETY: it is a C string.
    unsafe { shim::btl_uct_shim_refuse(why.as_ptr()) }
}

/// Starts the report with the job's line, and ends a job that requires more of us than we carry.
#[unsafe(no_mangle)]
pub extern "C" fn mca_hook_uct_judge() {
    if HAS_JUDGED.swap(true, Relaxed) {
        return;
    }
    runtime::bind();
    let sources = Sources::read();
    let is_required = usage(&sources) == Use::Required;
    if is_required || report::is_on() {
        let verdict = Verdict::new(&sources, OBSTACLE.lock().take());
        if report::is_on() {
            report::start_with(format_args!("{}", verdict.line()));
        }
        if let Some(why) = verdict.shortfall().filter(|_| is_required) {
            output::refuse(&Error::NotCarried(why));
        }
    }
    output::release_held();
}

/// For a pml or BTL that is given its first peers. A job of MPI sessions has no later moment.
pub fn judge_unless_later() {
    if !JUDGES_LATER.load(Relaxed) {
        mca_hook_uct_judge();
    }
}

/// Whoever opens the engine reports a bad value.
pub fn usage(sources: &Sources) -> Use {
    Switches::parse(sources).map_or(Use::Auto, |switches| switches.usage)
}

/// Whether the program's OpenSHMEM is ours and has teams, whose collectives are coll/uct's.
pub fn needs_teams() -> bool {
    cfg!(not(feature = "ompi-4-1"))
        && shim::btl_uct_shim_has_openshmem()
        && lists::read(&Sources::read()).spml.starts_with("uct")
}

/// Whether coll/uct is to run without having been given a priority.
pub fn offers_coll() -> bool {
    OFFERS_COLL.load(Relaxed)
}
