//! What `btl_uct_report` prints.

use super::output::{self, rank, say};
use super::shim;
use crate::engine::Engine;
use crate::uct::Version;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

static LEVEL: AtomicU64 = AtomicU64::new(0);

pub fn set_level(level: u64) {
    LEVEL.store(level, Relaxed);
}

pub fn is_on() -> bool {
    LEVEL.load(Relaxed) > u64::from(rank() != 0)
}

/// A line of the report, and of the trace.
pub fn print(line: std::fmt::Arguments) {
    match is_on() {
        true if shim::btl_uct_shim_is_verbose() => say(line),
        true => output::say_or_hold(line),
        false => output::trace(line),
    }
}

/// Prints the job's line, and then those that came before it was known.
pub fn start_with(line: std::fmt::Arguments) {
    if is_on() {
        say(line);
    }
    output::release_held();
}

pub fn print_plan(engine: &Engine, host_version: &str) {
    let ucx = Version::loaded().map_or("of unknown version".into(), |version| version.to_string());
    print(format_args!(
        "version {}, Open MPI {host_version}, UCX {ucx}",
        env!("CARGO_PKG_VERSION")
    ));
    for lane in &engine.plan().lanes {
        let roles: Vec<_> = lane.roles.iter_names().map(|(name, _)| name.to_lowercase()).collect();
        let listens = lane.offer.ip.zip(engine.tcp_port()).filter(|_| !lane.offer.is_uct());
        let listens =
            listens.map(|(ip, port)| format!("; at {}", SocketAddr::new(ip.address(), port)));
        let (label, roles) = (lane.offer.label(), roles.join(", "));
        let speed = lane.gigabits().map_or("unknown speed".into(), |speed| format!("{speed} Gb/s"));
        print(format_args!("lane {label}: {roles}; {speed}{}", listens.unwrap_or_default()));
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
pub fn print_summary(engine: &Engine) {
    output::release_held();
    if is_on() {
        print_routes(engine);
    }
    if LEVEL.load(Relaxed) > 0 {
        print_counts(engine);
    }
}

pub fn print_routes(engine: &Engine) {
    engine.describe_peers().iter().for_each(|line| say(format_args!("{line}")));
}

pub fn print_counts(engine: &Engine) {
    say(format_args!("rank {} counts: {}", rank(), engine.describe_counts()));
}
