//! The limits of this node and shell that can slow or stop a job.

use crate::report::Device;
use anyhow::Result;
use humansize::{BINARY, format_size};
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use serde::Serialize;

/// A rank's three queues take 3.5 MiB, and a node's queues shrink to stay within an eighth of what is free.
const SHARED_MEMORY_FOR_A_RANK: u64 = 28 << 20;
/// Enough for a job of a thousand ranks that all talk to each other over TCP.
const ENOUGH_DESCRIPTORS: u64 = 4096;

#[derive(Serialize)]
pub struct Limit {
    pub name: &'static str,
    pub value: String,
    /// What it costs and how to raise it, if it will hurt.
    pub warning: Option<String>,
}

fn locked_memory(devices: &[Device]) -> Result<Limit> {
    let is_rdma = |device: &Device| device.name.contains(':') && !device.name.contains("tcp/");
    let bytes =
        Some(getrlimit(Resource::RLIMIT_MEMLOCK)?.0).filter(|&bytes| bytes != RLIM_INFINITY);
    let hurts = bytes.is_some() && devices.iter().any(is_rdma);
    Ok(Limit {
        name: "locked memory",
        value: bytes.map_or("unlimited".into(), |bytes| format_size(bytes, BINARY)),
        warning: hurts.then(|| {
            "each RDMA device locks about 24 MiB, and every window: set ulimit -l unlimited".into()
        }),
    })
}

fn shared_memory() -> Result<Limit> {
    let free = nix::sys::statvfs::statvfs("/dev/shm")
        .map_or(0, |found| found.blocks_available() * found.fragment_size());
    let wanted = SHARED_MEMORY_FOR_A_RANK * std::thread::available_parallelism()?.get() as u64;
    let warning =
        format!("a rank on each core gets shorter queues: give it {}", format_size(wanted, BINARY));
    Ok(Limit {
        name: "/dev/shm",
        value: format!("{} free", format_size(free, BINARY)),
        warning: (free < wanted).then_some(warning),
    })
}

fn ptrace() -> Limit {
    // Without Yama the file is missing. At 1 a rank lifts the restriction for itself.
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").ok();
    let scope = scope.as_deref().map(str::trim);
    let warning =
        "long transfers within a node are copied twice: set kernel.yama.ptrace_scope to 1";
    Limit {
        name: "ptrace",
        value: scope.map_or("unrestricted".into(), |scope| format!("scope {scope}")),
        warning: matches!(scope, Some("2" | "3")).then(|| warning.into()),
    }
}

fn descriptors() -> Result<Limit> {
    let (most, _) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let warning = format!(
        "each peer over TCP takes a few: for large jobs set ulimit -n {ENOUGH_DESCRIPTORS} or more"
    );
    Ok(Limit {
        name: "descriptors",
        value: most.to_string(),
        warning: (most < ENOUGH_DESCRIPTORS).then_some(warning),
    })
}

pub fn read(devices: &[Device]) -> Result<Vec<Limit>> {
    Ok(vec![locked_memory(devices)?, shared_memory()?, ptrace(), descriptors()?])
}
