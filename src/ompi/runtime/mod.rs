//! The process's one engine. The first component that needs it opens it, and the last closes it.

mod callbacks;
mod hooks;
mod threads;

pub use threads::{follow_threads, follow_threads_now};

use super::error::Error;
use super::global::Global;
use super::params::btl::{self as parameters, Parameters};
use super::params::{Sources, Switches, Use, site};
use super::types::{Job, text};
use super::{modex, output, report, shim};
use crate::engine::{Engine, Settings, Survey};
use crate::proto::select::{Lists, Site};
use crate::proto::wire::Name;
use crate::uct;
use callbacks::{Callbacks, JobState};
use hooks::MemoryHooks;
use std::ffi::c_int;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static OPEN: Global<Open> = Global::new();

struct Open {
    engine: Arc<Engine>,
    /// The components that have opened it and not closed it.
    users: AtomicUsize,
    job: Arc<JobState>,
    hooks: MemoryHooks,
}

/// `None` while no component is open.
#[inline(always)]
pub fn with_engine<R>(work: impl FnOnce(&Engine) -> R) -> Option<R> {
    follow_threads();
    OPEN.try_with(|open| work(&open.engine))
}

#[unsafe(no_mangle)]
pub extern "C" fn mca_btl_uct_component_progress() -> c_int {
    with_engine(
        #[inline(always)]
        |engine| engine.progress() as c_int,
    )
    .unwrap_or(0)
}

/// Counts a user of the engine. For the first it opens the lanes and publishes their addresses. `None`
/// if nothing is usable and the user did not ask for the component.
///
/// # Safety
/// Open MPI is opening a component, and the job's strings are C strings or null.
pub unsafe fn open(
    job: &Job,
    sources: &Sources,
    is_requested: bool,
) -> Result<Option<Arc<Engine>>, Error> {
    if with_engine(|_| ()).is_none() {
        std::panic::set_hook(Box::new(|panic| {
            output::say(format_args!("internal error: {panic}"))
        }));
        output::set_rank(job.name.rank);
        let switches = Switches::parse(sources)?;
        report::set_level(switches.report);
        if switches.usage == Use::Off {
            return Err(Error::Off);
        }
        let parameters = Parameters::parse(sources)?;
        let ignored = parameters::check_names(sources)?;
        let uses_ompi_hooks = parameters.uses_ompi_hooks;
        // SAFETY: from the caller.
        let (settings, version) = unsafe {
            (
                settings((parameters, site::rules(sources)), job, is_requested)?,
                text(job.host_version),
            )
        };
        let Some(open) = start(settings, uses_ompi_hooks)? else { return Ok(None) };
        ignored.iter().for_each(|error| output::warn(error, "without it"));
        report::print_plan(&open.engine, &version);
        threads::watch(job.threads);
        // SAFETY: from the caller.
        unsafe { OPEN.change(|global| *global = Some(open)) };
    }
    Ok(OPEN.try_with(|open| {
        open.users.fetch_add(1, Relaxed);
        open.engine.clone()
    }))
}

/// What a component other than the BTL must do before it can say anything. If this Open MPI cannot run
/// the plugin, it ends the process.
pub fn bind() {
    output::set_rank(shim::btl_uct_shim_bind_host());
}

/// As [`open`], for a component other than the BTL. If no engine opens, it ends the process. Also
/// returns the number of ranks.
///
/// # Safety
/// Open MPI is opening a component.
pub unsafe fn join(component: &'static str) -> (Arc<Engine>, usize) {
    // SAFETY: from the caller.
    let joined = unsafe { join_unpolled(component) };
    shim::btl_uct_shim_add_progress(mca_btl_uct_component_progress);
    joined
}

/// The same, for a component that calls [`mca_btl_uct_component_progress`] itself.
///
/// # Safety
/// As for [`join`].
pub unsafe fn join_unpolled(component: &'static str) -> (Arc<Engine>, usize) {
    bind();
    let job = shim::btl_uct_shim_describe_job();
    if with_engine(|_| ()).is_none() {
        shim::btl_uct_shim_register_counters();
    }
    // SAFETY: from the caller, and the shim fills in the job with C strings.
    let opened = unsafe { open(&job, &Sources::read(), true) };
    let engine = opened.and_then(|engine| engine.ok_or(Error::EngineOff(component)));
    let engine = engine.unwrap_or_else(|error| output::refuse(&error));
    (engine, job.ranks as usize)
}

/// Adds worker addresses that did not come through the launcher.
pub fn add_addresses(addresses: impl IntoIterator<Item = (Name, Vec<u8>)>) {
    OPEN.with(|open| open.job.late_addresses.lock().extend(addresses));
}

/// For a component that is about to end while MPI is still running. If it is the engine's only user,
/// other ranks may close their engines from now on.
pub fn expect_peers_to_close() {
    OPEN.with(|open| open.job.peers_may_close.store(open.users.load(Relaxed) == 1, Relaxed));
}

/// Ends what [`open`] or [`join`] began. `has_finished` says that every rank has finished communicating.
///
/// # Safety
/// Open MPI is closing a component, which has dropped its `Arc` of the engine.
pub unsafe fn close(has_finished: bool) {
    if OPEN.with(|open| open.users.fetch_sub(1, Relaxed)) > 1 {
        return;
    }
    OPEN.with(|Open { engine, job, .. }| {
        job.is_closing.store(true, Relaxed);
        engine.drain(has_finished);
        report::print_summary(engine);
    });
    // SAFETY: from the caller.
    let Open { engine, hooks, .. } = unsafe { OPEN.change(Option::take) }.expect("it was open");
    // Peers may be gone, which UCX would complain about.
    uct::quietly(|| drop(engine));
    drop(hooks);
}

/// # Safety
/// The job's strings are C strings or null.
unsafe fn settings(
    (parameters, site): (Parameters, Site),
    job: &Job,
    requested: bool,
) -> Result<Settings, Error> {
    if job.ranks > Name::RANK_END {
        return Err(Error::TooManyRanks(job.ranks));
    }
    // SAFETY: from the caller.
    let (host_name, components) = unsafe { (text(job.host_name), text(job.host_components)) };
    let file = |component| Path::new(&components).join(format!("mca_{component}.so"));
    let Parameters { memory_domains, transports, connection_domains, .. } = parameters;
    Ok(Settings {
        name: job.name,
        host_name,
        lists: Lists { memory_domains, transports, connection_domains, requested, site },
        ucx_users: ["pml_ucx", "osc_ucx", "spml_ucx"].map(file).into(),
        threads: job.threads,
        contexts: parameters.contexts,
        bind_threads: parameters.bind_threads,
        async_progress: parameters.async_progress,
        rings: parameters.rings,
        ring_prefetch: parameters.ring_prefetch,
        connection_retry: parameters.connection_retry,
        peer_timeout: parameters.peer_timeout,
        tcp_ports: parameters.tcp_ports,
        failover: parameters.failover,
        ranks: job.ranks as usize,
        local_ranks: job.local_ranks as usize,
        local_rank: job.local_rank as usize,
        spans_nodes: job.ranks > job.local_ranks,
    })
}

fn start(settings: Settings, uses_ompi_hooks: bool) -> Result<Option<Open>, Error> {
    let Some(survey) = Survey::new(&settings)? else { return Ok(None) };
    let hooks =
        if survey.has_rdma() { MemoryHooks::install(uses_ompi_hooks) } else { MemoryHooks::NONE };
    let state = if hooks.sees_unmaps { "on" } else { "off" };
    output::trace(format_args!("the registration cache is {state}"));
    let job = Arc::<JobState>::default();
    let callbacks = Box::new(Callbacks { our_job: settings.name.job, state: job.clone() });
    // SAFETY: below MPI_THREAD_MULTIPLE the program's threads take turns, and `follow_threads` locks the
    // contexts if a later MPI session raises the level.
    let engine = unsafe { Engine::open(callbacks, survey, settings, hooks.sees_unmaps) }?;
    Ok(engine.map(|engine| {
        modex::WORKER_ADDRESS.publish(&engine.address());
        Open { engine: engine.into(), users: 0.into(), job, hooks }
    }))
}
