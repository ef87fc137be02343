//! Opening and closing the module, progress, counters and the report.

use super::host::{self, CLOSING, ERROR_CALLBACK, MODULE, Ompi};
use super::parameters::{BTL_UCT_PARAMETERS, Description, Parameters};
use super::types::*;
use super::{ENGINE, limits, relock, running, shim};
use crate::engine::{self, Counter, Engine, Fault, Host, Settings, Survey};
use crate::select::{Limits, Lists};
use crate::uct::{self, Version};
use crate::wire::Name;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};

/// Room for the host's `mca_btl_base_component_t`, which the shim fills in when the library loads.
/// It is defined here because the linker exports only what Rust defines.
#[repr(C)]
pub struct ComponentStorage {
    words: [u64; 35],
}

/// cbindgen:ignore
#[unsafe(no_mangle)]
static mut mca_btl_uct_component: ComponentStorage = ComponentStorage { words: [0; 35] };

/// What the shim knows of the job.
#[repr(C)]
pub struct Job {
    pub name: Name,
    pub host_name: *const c_char,
    pub host_version: *const c_char,
    /// The value of the `btl` parameter, and the name under which we were loaded.
    pub btl_list: *const c_char,
    pub component_name: *const c_char,
    pub parameters: [*const c_char; BTL_UCT_PARAMETERS],
    pub ranks: u32,
    pub local_ranks: u32,
    pub threads: bool,
}

const RANK_0_FIRST: std::time::Duration = std::time::Duration::from_secs(3);

pub static RANK: AtomicU32 = AtomicU32::new(0);
static REPORT: AtomicU64 = AtomicU64::new(0);
/// Whether the `btl` list leaves no other BTL to take a peer that we cannot reach.
static ALONE: AtomicBool = AtomicBool::new(false);
static LISTENING: std::sync::OnceLock<bool> = std::sync::OnceLock::new();
static HOOKED: AtomicBool = AtomicBool::new(false);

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
    let text = |start: *const c_char| {
        if start.is_null() {
            String::new()
        } else {
            // SAFETY: the job's strings are C strings or null.
            unsafe { CStr::from_ptr(start) }.to_string_lossy().into()
        }
    };
    let (list, component) = (text(job.btl_list), text(job.component_name));
    let listed = || list.split(',').map(str::trim).filter(|_| !list.trim_start().starts_with('^'));
    let requested = listed().any(|name| name == component);
    std::panic::set_hook(Box::new(|panic| host::say(format_args!("internal error: {panic}"))));
    relock::enable_for(&text(job.host_version));
    MODULE.store(module, Relaxed);
    RANK.store(job.name.rank, Relaxed);
    ALONE.store(requested && listed().all(|name| name == component || name == "self"), Relaxed);
    CLOSING.store(false, Relaxed);

    let opened = Parameters::parse(job.parameters.map(text)).and_then(|parameters| {
        REPORT.store(parameters.report, Relaxed);
        let own_hooks = parameters.own_memory_hooks;
        start(settings(parameters, job, text(job.host_name), requested)?, own_hooks, module_limits)
    });
    match opened {
        Ok(Some(engine)) => {
            print_plan(&engine, &text(job.host_version));
            ENGINE.store(Box::into_raw(Box::new(engine)), Relaxed);
            return true;
        }
        Ok(None) => print(format_args!(
            "not used: btl_uct_memory_domains admits nothing; auto admits only RDMA devices unless the btl list names {component}"
        )),
        Err(fault) => {
            // Usually every rank has the fault. Rank 0 then ends the job before the others speak.
            if requested && job.name.rank != 0 {
                std::thread::sleep(RANK_0_FIRST);
            }
            Ompi.warn(&fault);
            if requested {
                host::stop();
            }
        }
    }
    unhook();
    false
}

fn settings(
    parameters: Parameters,
    job: &Job,
    host_name: String,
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
        threads: job.threads,
        contexts: parameters.contexts,
        bind_threads: parameters.bind_threads,
        async_progress: parameters.async_progress,
        rings: parameters.rings,
        connection_retry: parameters.connection_retry,
        peer_timeout: parameters.peer_timeout,
        local_ranks: job.local_ranks as usize,
        spans_nodes: job.ranks > job.local_ranks,
    })
}

fn start(
    settings: Settings,
    own_hooks: bool,
    module_limits: &mut ModuleLimits,
) -> Result<Option<Engine<Ompi>>, Fault> {
    let Some(survey) = Survey::new(&settings)? else { return Ok(None) };
    limits::check(module_limits)?;
    // Even beside Open MPI's hooks, UCX's alone see `sbrk` shrink the heap. So the cache listens to
    // UCX, which also passes on what Open MPI's hooks tell it.
    let listen = || *LISTENING.get_or_init(|| uct::watch_unmaps(engine::note_unmapped));
    let sees_unmaps = survey.has_rdma() && (!own_hooks || hook()) && listen();
    Ompi.trace(format_args!(
        "the registration cache is {}",
        if sees_unmaps { "on" } else { "off" }
    ));
    let spans_nodes = settings.spans_nodes;
    // SAFETY: below MPI_THREAD_MULTIPLE the program's threads take turns.
    let Some(engine) = unsafe { Engine::open(Ompi, survey, settings, sees_unmaps) }? else {
        return Ok(None);
    };
    limits::fill(module_limits, Limits::new(engine.plan()), spans_nodes);
    let card = engine.card();
    // SAFETY: the shim copies the card.
    let published = unsafe { shim::btl_uct_shim_publish(card.as_ptr(), card.len()) };
    assert!(published, "the launcher refused this rank's addresses");
    Ok(Some(engine))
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
    let Some(engine) = running() else { return BTL_UCT_SUCCESS };
    CLOSING.store(true, Relaxed);
    engine.drain(shim::btl_uct_shim_is_finalizing());
    if reports() {
        print_routes(engine);
    }
    if REPORT.load(Relaxed) > 0 {
        print_counts(engine);
    }
    // SAFETY: the pointer came from a box, and the host makes no other call meanwhile.
    let engine = unsafe { Box::from_raw(ENGINE.swap(ptr::null_mut(), Relaxed)) };
    // Peers may be gone, which UCX would complain about.
    uct::quietly(|| drop(engine));
    *ERROR_CALLBACK.lock() = None;
    unhook();
    BTL_UCT_SUCCESS
}

/// The name is null past the last counter.
#[unsafe(no_mangle)]
pub extern "C" fn mca_btl_uct_counter(index: usize) -> Description {
    let (name, help) = Counter::ALL
        .get(index)
        .map_or((ptr::null(), ptr::null()), |(_, name, help)| (name.as_ptr(), help.as_ptr()));
    Description { name, help, default_value: ptr::null(), level: 4 }
}

#[unsafe(no_mangle)]
pub extern "C" fn mca_btl_uct_count(index: usize) -> u64 {
    running().map_or(0, |engine| engine.count(Counter::ALL[index].0))
}

fn reports() -> bool {
    REPORT.load(Relaxed) > u64::from(RANK.load(Relaxed) != 0)
}

/// A line of the report, and of the trace.
fn print(line: std::fmt::Arguments) {
    if reports() { host::say(line) } else { Ompi.trace(line) }
}

fn print_plan(engine: &Engine<Ompi>, host_version: &str) {
    let ucx = Version::loaded().map_or("of unknown version".into(), |version| version.to_string());
    print(format_args!(
        "version {}, Open MPI {host_version}, UCX {ucx}",
        env!("CARGO_PKG_VERSION")
    ));
    for lane in &engine.plan().lanes {
        let roles: Vec<_> = lane.roles.iter_names().map(|(name, _)| name.to_lowercase()).collect();
        print(format_args!("lane {}: {}", lane.offer.label(), roles.join(", ")));
    }
    engine.plan().losers.iter().for_each(|loser| print(format_args!("not used: {loser}")));
}

pub fn print_routes(engine: &Engine<Ompi>) {
    engine.describe_peers().iter().for_each(|line| host::say(format_args!("{line}")));
}

pub fn print_counts(engine: &Engine<Ompi>) {
    host::say(format_args!("rank {} counts: {}", RANK.load(Relaxed), engine.describe_counts()));
}

/// With no other BTL to take the peer the job is lost, and the host would not say why.
pub fn note_unreachable(peer: Name, why: String) {
    if ALONE.load(Relaxed) {
        Ompi.fail(&Fault::Unreachable { peer, why }, true);
    } else {
        print(format_args!(
            "rank {} to {}: left to another BTL: {why}",
            RANK.load(Relaxed),
            peer.rank
        ));
    }
}
