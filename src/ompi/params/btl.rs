//! The `btl_uct_*` parameters.

use super::coll;
use super::site::tcp_ports;
use super::sources::Sources;
use super::value::Value;
use crate::mem::Prefetch;
use crate::ompi::error::Error;
use crate::ompi::types::Description;
use crate::proto::select::Ports;
use crate::proto::wire::MAX_CONTEXTS;
use std::ffi::CStr;
use std::time::Duration;

/// The parameters that Open MPI registers for every BTL.
/// cbindgen:ignore
pub const GENERIC: [&str; 14] = [
    "eager_limit",
    "rndv_eager_limit",
    "max_send_size",
    "put_limit",
    "get_limit",
    "put_alignment",
    "get_alignment",
    "min_rdma_pipeline_size",
    "rdma_pipeline_send_length",
    "rdma_pipeline_frag_size",
    "exclusivity",
    "latency",
    "bandwidth",
    "flags",
];

pub const BTL_UCT_PARAMETERS: usize = 16;

/// Name, default, level and help.
const TABLE: [(&CStr, &CStr, u8, &CStr); BTL_UCT_PARAMETERS] = [
    (c"use", c"auto", 1, c"auto runs the components that the lists and btl_uct_stack select, and lets one step aside. off runs none, and passes over any list that names one. required stops a job unless they carry its messages, windows and OpenSHMEM"),
    (c"stack", c"auto", 2, c"What runs although no list names it. all is pml/uct, osc/uct, coll/uct, OpenSHMEM and the BTL; btl is the BTL under ob1 and osc/rdma. auto is all if btl_uct_use is required, and otherwise nothing. btl-uct run and btl-uct enable set it"),
    (c"memory_domains", c"auto", 3, c"Memory domains, devices or subnets to use, such as mlx5_0, mlx5_0:1, posix, cma, tcp, eth0 or 10.1.0.0/16; a leading ^ lists those to leave out. auto takes every RDMA device, and also shared memory and TCP if the btl list names this BTL. all takes everything but sysv, which must be named, and none turns the BTL off"),
    (c"transports", c"any", 3, c"Transports to use, best first, such as dc_mlx5, rc_mlx5, rc_verbs, ud, posix or tcp; any stands for the rest, and a leading ^ lists those to leave out. sysv and ucx_tcp, which is UCX's own tcp, let other users in and open only when named"),
    (c"connection_domains", c"auto", 4, c"Memory domains or devices that may carry the connection requests of rc transports. auto takes ud on the RDMA devices in use, or else tcp"),
    (c"connection_retry_timeout", c"2000", 4, c"Microseconds before a connection request is first repeated. Each later wait is twice the last, up to a second"),
    (c"peer_timeout", c"30", 4, c"Seconds after which a silent TCP network, or a peer whose UCX acknowledges no connection request, is an error (1 to 86400)"),
    (c"failover", c"true", 4, c"Whether traffic moves to another NIC or network interface when its own fails. Senders then keep a copy of what they send until it is acknowledged, where there is another to move to"),
    (c"tcp_ports", c"auto", 3, c"The ports from which each rank takes one to listen on, such as 20000-20999. auto takes the range that is set for btl/tcp, or else for UCX, or else any port"),
    (c"num_contexts_per_module", c"0", 5, c"The most device contexts that threads open under MPI_THREAD_MULTIPLE (at most 64). 0 divides the node's cores among its ranks"),
    (c"bind_threads_to_contexts", c"true", 5, c"Whether each thread keeps one context. If not, its calls take the contexts in turn"),
    (c"async_progress", c"true", 3, c"Whether a helper thread, started when first needed, serves one-sided operations, advances non-blocking collectives and pml/uct's long messages, and sends the last of a burst over TCP while the program computes"),
    (c"node_rings", c"16", 5, c"The most shared rings of 256 KiB that a context, pml/uct or the one-sided service writes and reads. An endpoint within the node gets one after 32 frames, and the others use UCX's queue (0 to 1024)"),
    (c"ring_prefetch", c"auto", 9, c"How a ring's writer takes the cache lines for its next frame: hint, by a prefetch instruction, or store, by writing to them. auto is store on AMD's processors, which ignore the hint"),
    (c"disable_ucx_memory_hooks", c"true", 6, c"Whether Open MPI's memory hooks stand in for UCX's when an RDMA device is used. If not, the registration cache listens to UCX's"),
    (c"report", c"0", 2, c"1 prints who carries the job, versions, lanes and the reasons for them from rank 0, and each rank's counts at exit. 2 prints everything from every rank"),
];

#[unsafe(no_mangle)]
pub extern "C" fn mca_btl_uct_parameter(index: usize) -> Description {
    let (name, default, level, help) = TABLE[index];
    Description { name: name.as_ptr(), help: help.as_ptr(), default_value: default.as_ptr(), level }
}

pub struct Parameters {
    pub memory_domains: String,
    pub transports: String,
    pub connection_domains: String,
    pub connection_retry: Duration,
    pub peer_timeout: Duration,
    pub failover: bool,
    pub tcp_ports: Option<Ports>,
    pub contexts: usize,
    pub bind_threads: bool,
    pub async_progress: bool,
    pub rings: usize,
    pub ring_prefetch: Prefetch,
    pub uses_ompi_hooks: bool,
}

impl Parameters {
    pub fn parse(sources: &Sources) -> Result<Self, Error> {
        let prefetches = [
            ("auto", Prefetch::for_this_processor()),
            ("hint", Prefetch::Hint),
            ("store", Prefetch::Store),
        ];
        let value = |name| value(sources, name);
        Ok(Self {
            memory_domains: value("memory_domains").text,
            transports: value("transports").text,
            connection_domains: value("connection_domains").text,
            connection_retry: Duration::from_micros(
                value("connection_retry_timeout").number(0..=60_000_000)?,
            ),
            peer_timeout: Duration::from_secs(value("peer_timeout").number(1..=86_400)?),
            failover: value("failover").switch()?,
            tcp_ports: tcp_ports(&value("tcp_ports").text, sources)?,
            contexts: value("num_contexts_per_module").number(0..=MAX_CONTEXTS as u64)? as usize,
            bind_threads: value("bind_threads_to_contexts").switch()?,
            async_progress: value("async_progress").switch()?,
            rings: value("node_rings").number(0..=1024)? as usize,
            ring_prefetch: value("ring_prefetch").choice(&prefetches)?,
            uses_ompi_hooks: value("disable_ucx_memory_hooks").switch()?,
        })
    }
}

/// What the user typed for a parameter of the table, or else its default.
pub fn value(sources: &Sources, name: &'static str) -> Value {
    let row = TABLE.iter().find(|(listed, ..)| listed.to_bytes() == name.as_bytes());
    sources.get_or(name, &row.expect("the table has the parameter").1.to_string_lossy())
}

fn own_names() -> impl Iterator<Item = &'static str> {
    TABLE.iter().map(|(name, ..)| name.to_str().expect("the names are ASCII"))
}

/// Refuses a setting whose name is no parameter's. Returns a warning for each that the stock BTL has
/// for a single memory domain.
pub fn check_names(sources: &Sources) -> Result<Vec<Error>, Error> {
    let unknown = |name: &str, prefix: &str, names: &[&str]| Error::UnknownParameter {
        name: name.into(),
        valid: names.iter().map(|name| format!("{prefix}{name}")).collect(),
    };
    if let Some((full, _)) = sources.names("coll").find(|(_, name)| !coll::NAMES.contains(name)) {
        return Err(unknown(full, "coll_uct_", &coll::NAMES));
    }
    let known: Vec<_> = own_names().chain(GENERIC).collect();
    let is_open_mpis = |name: &str| {
        name == "atomic_flags" || name.starts_with("accelerator_") || name.starts_with("cuda_")
    };
    let others =
        sources.names("btl").filter(|(_, name)| !known.contains(name) && !is_open_mpis(name));
    let of_a_domain = |(full, name): (&str, &str)| {
        let ends_in =
            |general: &&str| name.strip_suffix(general).is_some_and(|start| start.ends_with('_'));
        let general =
            GENERIC.into_iter().chain(["transports"]).filter(ends_in).max_by_key(|name| name.len());
        let general = general.ok_or_else(|| unknown(full, "btl_uct_", &known))?;
        Ok(Error::DomainParameter { name: full.into(), general })
    };
    others.map(of_a_domain).collect()
}
