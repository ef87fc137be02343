//! What can go wrong in the engine, in the words that the user reads.

use crate::proto::select;
use crate::proto::wire::{Malformed, Name};
use crate::uct::Version;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Selection(#[from] select::Error),
    #[error("This process has loaded UCX {0}, and UCX {oldest} or later is needed.", oldest = Version::OLDEST)]
    OldUcx(Version),
    #[error("UCX cannot be loaded: {0}.\nInstall UCX, or add its folder to LD_LIBRARY_PATH.")]
    NoUcx(String),
    #[error(
        "Cannot reach {peer}: {why}.\n\
         Allow a network in btl_uct_memory_domains, or add another BTL, such as tcp, to the btl list."
    )]
    Unreachable { peer: Name, why: String },
    #[error(
        "This rank has selected pml/uct, and {0} has not.\n\
         Give all ranks the same pml, those of spawned and connected jobs too."
    )]
    OtherPml(Name),
    #[error(
        "{host} has an RDMA device, but {why}.\n\
         Set btl_uct_report to 2 for details, or btl_uct_memory_domains to posix,cma,tcp if TCP is meant."
    )]
    FallsToTcp { host: String, why: String },
    #[error(
        "{host} cannot use {}.\n{}",
        devices.join("; nor "),
        remedy(&devices.concat(), "Repair it, or leave it out with btl_uct_memory_domains or UCX_NET_DEVICES.")
    )]
    UnusableDevices { host: String, devices: Vec<String> },
    #[error(
        "The lane {lane} to {peer} has failed.\nCheck the devices and the network between the hosts."
    )]
    Failover { peer: Name, lane: String },
    #[error(
        "The lane {lane} to {peer} failed during {what}: {cause}.\n\
         Nobody can tell whether that took effect, and doing it twice would be wrong."
    )]
    InDoubt { peer: Name, lane: String, what: &'static str, cause: String },
    #[error(
        "The lane {lane} to {peer} failed during a get or a long message: {cause}.\n\
         srd does not say when it has stopped writing to the buffer, so no other lane can take over."
    )]
    GetMayLand { peer: Name, lane: String, cause: String },
    #[error(
        "Atomics on {peer} must go over {lane}, which has failed: {cause}.\n\
         No other device is atomic with that one. osc/uct leaves atomics to the CPU by default, and so goes on."
    )]
    AtomicsLost { peer: Name, lane: String, cause: String },
    #[error("Cannot reach {peer} over {lane}: {cause}.\n{}", remedy(cause, LOST))]
    Lost { peer: Name, lane: String, cause: String },
    #[error(
        "The {what} from {} cannot be used: {why}.\nGive every rank the same release of the plugin.",
        from.map_or("a peer".into(), |name| name.to_string())
    )]
    Malformed { what: &'static str, from: Option<Name>, why: Malformed },
    #[error(
        "An access of {len} bytes at {address:#x} lies outside the memory that {peer} has registered.\n\
         Check the displacement, and that the window or attached buffer still exists."
    )]
    OutOfRange { peer: Name, address: u64, len: u64 },
    #[error("Cannot register {len} bytes with {device}: {cause}.\n{}", remedy(cause, &locked_memory()))]
    Registration { device: String, len: u64, cause: String },
    #[error(
        "Atomics on {0} must go through its RDMA device, which this process cannot use.\n\
         Give all ranks a common device, or leave it out of btl_uct_memory_domains everywhere."
    )]
    AtomicsOutOfReach(Name),
    #[error(
        "The helper thread could not be started: {cause}.\n{}",
        remedy(cause, "Set btl_uct_async_progress to 0.")
    )]
    Helper { cause: String },
    #[error("This process has {} buffers registered, which is the limit.", 1 << 22)]
    TooManyRegions,
    #[error("A flush cannot wait inside a handler or a completion.")]
    FlushInCallback,
}

impl Error {
    /// The peer that is gone.
    pub fn lost_peer(&self) -> Option<Name> {
        if let Self::Lost { peer, .. } = self { Some(*peer) } else { None }
    }
}

const LOST: &str = "Check that its process is alive and that the network between the hosts works.";

pub(super) fn cannot_open(lane: String, cause: impl ToString) -> select::Error {
    let cause = cause.to_string();
    let remedy = remedy(
        &cause,
        "Repair it, or leave it out with btl_uct_memory_domains or btl_uct_transports.",
    );
    select::Error::Open { lane, cause, remedy }
}

/// The remedy for a shortage that `cause` names, or else `usual`.
fn remedy(cause: &str, usual: &str) -> String {
    let cause = cause.to_lowercase();
    let says = |signs: &[&str]| signs.iter().any(|sign| cause.contains(sign));
    if says(&["too many open files"]) {
        "The descriptor table is full: raise ulimit -n.".into()
    } else if says(&["no space left", "/dev/shm", "no shared memory"]) {
        "Shared memory is full: free or enlarge /dev/shm, or set btl_uct_memory_domains to tcp."
            .into()
    } else if says(&["no port is free"]) {
        "Each rank of a node needs a port: widen the range, or set btl_uct_tcp_ports.".into()
    } else if says(&["ulimit -l", "locked memory", "ibv_reg_mr", "ibv_create_"])
        && says(&["memory"])
    {
        locked_memory()
    } else {
        usual.into()
    }
}

fn locked_memory() -> String {
    let limit = super::os::locked_memory_limit()
        .map_or("unlimited".into(), |bytes| format!("{} KiB", bytes >> 10));
    format!(
        "RDMA needs locked memory, and ulimit -l is {limit}. Raise it on every node, best to unlimited."
    )
}
