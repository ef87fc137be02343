//! The process's one engine. The first component that needs it opens it, and the last closes it.

use super::host::{self, CLOSING, ERROR_CALLBACK, LATE_CARDS, Ompi, PEERS_MAY_LEAVE};
use super::parameters::{self, Parameters};
use super::typed::Typed;
use super::{ENGINE, modex, report, running, shim, threads};
use crate::engine::{self, Engine, Fault, Host, Settings, Survey};
use crate::select::Lists;
use crate::uct;
use crate::wire::Name;
use std::ffi::{CStr, c_char, c_void};
use std::path::{Path, PathBuf};
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed};

/// What the shim knows of the job.
#[repr(C)]
pub struct Job {
    pub name: Name,
    pub host_name: *const c_char,
    pub host_version: *const c_char,
    /// The folder of the host's own components.
    pub host_components: *const c_char,
    /// The value of the `btl` parameter, and the name under which we were loaded.
    pub btl_list: *const c_char,
    pub component_name: *const c_char,
    pub ranks: u32,
    pub local_ranks: u32,
    pub threads: bool,
}

const RANK_0_FIRST: std::time::Duration = std::time::Duration::from_secs(3);

pub static RANK: AtomicU32 = AtomicU32::new(0);
/// The host opens and closes components on one thread at a time.
static USERS: AtomicUsize = AtomicUsize::new(0);
static LISTENING: OnceLock<bool> = OnceLock::new();
static HOOKED: AtomicBool = AtomicBool::new(false);

/// # Safety
/// `start` is a C string or null.
pub unsafe fn text(start: *const c_char) -> String {
    if start.is_null() {
        return String::new();
    }
    // SAFETY: from the caller.
    unsafe { CStr::from_ptr(start) }.to_string_lossy().into()
}

/// Counts a user of the engine, and for the first opens the lanes and publishes their addresses.
/// `None` if nothing is usable and nobody asked.
///
/// # Safety
/// The job's strings are C strings or null.
pub unsafe fn open(
    job: &Job,
    typed: &Typed,
    requested: bool,
) -> Result<Option<&'static Engine<Ompi>>, Fault> {
    if running().is_none() {
        // SAFETY: from the caller.
        let (version, host_name, ucx_users) =
            unsafe { (text(job.host_version), text(job.host_name), ucx_users(job)) };
        std::panic::set_hook(Box::new(|panic| host::say(format_args!("internal error: {panic}"))));
        RANK.store(job.name.rank, Relaxed);
        CLOSING.store(false, Relaxed);
        PEERS_MAY_LEAVE.store(false, Relaxed);
        let parameters = Parameters::parse(typed)?;
        let ignored = parameters::check_names(typed)?;
        report::set_level(parameters.report);
        let own_hooks = parameters.own_memory_hooks;
        let started = start(settings(parameters, job, host_name, ucx_users, requested)?, own_hooks);
        let Ok(Some(engine)) = started else {
            unhook();
            return started.map(|_| None);
        };
        ignored.iter().for_each(|fault| Ompi.warn(fault));
        threads::watch(job.threads);
        report::print_plan(&engine, &version);
        ENGINE.store(Box::into_raw(Box::new(engine)), Relaxed);
    }
    USERS.fetch_add(1, Relaxed);
    Ok(running())
}

/// What a component other than the BTL needs before it can say anything. A wrong host ends the process.
pub fn meet_host() {
    RANK.store(shim::btl_uct_shim_meet_host(), Relaxed);
}

/// As [`open`], for a component other than the BTL, which the user has asked for and which cannot do
/// without. Also returns the number of ranks.
pub fn join(component: &'static str) -> (&'static Engine<Ompi>, usize) {
    meet_host();
    let job = shim::btl_uct_shim_describe_job();
    if running().is_none() {
        shim::btl_uct_shim_register_counters();
    }
    // SAFETY: the shim fills in the job with C strings.
    let opened = unsafe { open(&job, &Typed::read(), true) };
    let engine = opened.and_then(|engine| engine.ok_or(Fault::EngineOff(component)));
    let engine = engine.unwrap_or_else(|fault| refuse(&fault));
    shim::btl_uct_shim_add_progress(super::component::mca_btl_uct_component_progress);
    (engine, job.ranks as usize)
}

/// Ends the job for a fault that every rank is likely to have. Rank 0 does so before the others speak.
pub fn refuse(fault: &Fault) -> ! {
    if RANK.load(Relaxed) != 0 {
        std::thread::sleep(RANK_0_FIRST);
    }
    Ompi::complain(fault);
    host::stop()
}

pub fn is_only_user() -> bool {
    USERS.load(Relaxed) == 1
}

/// Ends what [`open`] or [`join`] began. `has_finished` says that every rank of the job has.
pub fn close(has_finished: bool) {
    let Some(engine) = running().filter(|_| USERS.fetch_sub(1, Relaxed) == 1) else { return };
    CLOSING.store(true, Relaxed);
    engine.drain(has_finished);
    report::print_summary(engine);
    // SAFETY: the pointer came from a box, and the host makes no other call meanwhile.
    let engine = unsafe { Box::from_raw(ENGINE.swap(ptr::null_mut(), Relaxed)) };
    // Peers may be gone, which UCX would complain about.
    uct::quietly(|| drop(engine));
    *ERROR_CALLBACK.lock() = None;
    LATE_CARDS.lock().clear();
    unhook();
}

/// The parts of Open MPI that are linked with UCX, where they are files of their own.
///
/// # Safety
/// The job's strings are C strings or null.
unsafe fn ucx_users(job: &Job) -> Vec<PathBuf> {
    // SAFETY: from the caller.
    let components = unsafe { text(job.host_components) };
    ["pml_ucx", "osc_ucx", "spml_ucx"]
        .map(|name| Path::new(&components).join(format!("mca_{name}.so")))
        .into()
}

fn settings(
    parameters: Parameters,
    job: &Job,
    host_name: String,
    ucx_users: Vec<PathBuf>,
    requested: bool,
) -> Result<Settings, Fault> {
    if job.ranks > Name::RANK_END {
        return Err(Fault::TooManyRanks(job.ranks));
    }
    let Parameters { memory_domains, transports, connection_domains, .. } = parameters;
    Ok(Settings {
        name: job.name,
        host_name,
        lists: Lists { memory_domains, transports, connection_domains, requested },
        ucx_users,
        threads: job.threads,
        contexts: parameters.contexts,
        bind_threads: parameters.bind_threads,
        async_progress: parameters.async_progress,
        rings: parameters.rings,
        ring_prefetch: parameters.ring_prefetch,
        connection_retry: parameters.connection_retry,
        peer_timeout: parameters.peer_timeout,
        local_ranks: job.local_ranks as usize,
        spans_nodes: job.ranks > job.local_ranks,
    })
}

fn start(settings: Settings, own_hooks: bool) -> Result<Option<Engine<Ompi>>, Fault> {
    let Some(survey) = Survey::new(&settings)? else { return Ok(None) };
    // Even beside Open MPI's hooks, UCX's alone see `sbrk` shrink the heap. So the cache listens to
    // UCX, which also passes on what Open MPI's hooks tell it.
    let listen = || *LISTENING.get_or_init(|| uct::watch_unmaps(engine::note_unmapped));
    let sees_unmaps = survey.has_rdma() && (!own_hooks || hook()) && listen();
    Ompi.trace(format_args!(
        "the registration cache is {}",
        if sees_unmaps { "on" } else { "off" }
    ));
    // SAFETY: below MPI_THREAD_MULTIPLE the program's threads take turns.
    let engine = unsafe { Engine::open(Ompi, survey, settings, sees_unmaps) }?;
    Ok(engine.inspect(|engine| modex::CARD.publish(&engine.card())))
}

extern "C" fn released(start: *mut c_void, len: usize, _data: *mut c_void, _from_allocator: bool) {
    uct::forward_unmap(start.addr() as u64..(start.addr() as u64).saturating_add(len as u64));
}

/// Open MPI's hooks and UCX's patch the same functions, so UCX is told to rely on Open MPI's.
fn hook() -> bool {
    let hooked = shim::btl_uct_shim_watch_memory(released, true);
    if hooked {
        uct::take_over_unmap_events(true);
    }
    HOOKED.store(hooked, Relaxed);
    hooked
}

fn unhook() {
    if HOOKED.swap(false, Relaxed) {
        uct::take_over_unmap_events(false);
        shim::btl_uct_shim_watch_memory(released, false);
    }
}
