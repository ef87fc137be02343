//! What `btl_uct_report` prints, and the counters.

use super::host::{self, Ompi};
use super::lifetime::RANK;
use super::parameters::Description;
use super::running;
use crate::engine::{Counter, Engine, Host};
use crate::uct::Version;
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

static LEVEL: AtomicU64 = AtomicU64::new(0);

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

pub fn set_level(level: u64) {
    LEVEL.store(level, Relaxed);
}

fn reports() -> bool {
    LEVEL.load(Relaxed) > u64::from(RANK.load(Relaxed) != 0)
}

/// A line of the report, and of the trace.
pub fn print(line: std::fmt::Arguments) {
    if reports() { host::say(line) } else { Ompi.trace(line) }
}

pub fn print_plan(engine: &Engine<Ompi>, host_version: &str) {
    let ucx = Version::loaded().map_or("of unknown version".into(), |version| version.to_string());
    print(format_args!(
        "version {}, Open MPI {host_version}, UCX {ucx}",
        env!("CARGO_PKG_VERSION")
    ));
    for lane in &engine.plan().lanes {
        let roles: Vec<_> = lane.roles.iter_names().map(|(name, _)| name.to_lowercase()).collect();
        print(format_args!("lane {}: {}", lane.offer.label(), roles.join(", ")));
    }
    if engine.plan().prefers_shared_memory() && engine.settings().rings > 0 {
        let way = format!("{:?}", engine.settings().ring_prefetch).to_lowercase();
        print(format_args!("lane rings: prefetch by {way}"));
    }
    if let Some(len) = engine.shortened_segment() {
        print(format_args!("lane posix/memory: segments of only {len} bytes, to spare /dev/shm"));
    }
    engine.plan().losers.iter().for_each(|loser| print(format_args!("not used: {loser}")));
}

/// What was asked for at exit.
pub fn print_summary(engine: &Engine<Ompi>) {
    if reports() {
        print_routes(engine);
    }
    if LEVEL.load(Relaxed) > 0 {
        print_counts(engine);
    }
}

pub fn print_routes(engine: &Engine<Ompi>) {
    engine.describe_peers().iter().for_each(|line| host::say(format_args!("{line}")));
}

pub fn print_counts(engine: &Engine<Ompi>) {
    host::say(format_args!("rank {} counts: {}", RANK.load(Relaxed), engine.describe_counts()));
}
