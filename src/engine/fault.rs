//! Everything that can go wrong, in the words that the user reads.

use crate::select;
use crate::uct::Version;
use crate::wire::{Malformed, Name};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error(transparent)]
    Selection(#[from] select::Error),
    #[error("{framework}_uct_{parameter} is {value}.\nValid values: {valid}.")]
    Setting { framework: &'static str, parameter: &'static str, value: String, valid: String },
    #[error("This process has loaded UCX {0}, and UCX {oldest} or later is needed.", oldest = Version::OLDEST)]
    OldUcx(Version),
    #[error("UCX cannot be loaded: {0}.\nInstall UCX, or add its folder to LD_LIBRARY_PATH.")]
    NoUcx(String),
    #[error("{name} is set, and there is no such parameter.\nValid names: {}.", valid.join(", "))]
    UnknownParameter { name: String, valid: Vec<String> },
    #[error("{name} has no effect, because one module serves all domains.\nSet btl_uct_{general}.")]
    DomainParameter { name: String, general: &'static str },
    #[error("The job has {0} ranks, and at most {most} are supported.", most = Name::RANK_END)]
    TooManyRanks(u32),
    #[error(
        "Cannot reach {peer}: {why}.\n\
         Allow a network in btl_uct_memory_domains, or add another BTL, such as tcp, to the btl list."
    )]
    Unreachable { peer: Name, why: String },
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
        "Cannot copy {len} bytes to or from a GPU buffer: Open MPI's accelerator reports error {status}."
    )]
    DeviceCopy { len: usize, status: i32 },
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
    #[error(
        "{0} needs a transport, and btl_uct_memory_domains is none.\nSet it to auto, or name some."
    )]
    EngineOff(&'static str),
    #[error("{call}: {why}.")]
    Call { call: String, why: String },
    #[error(
        "The banks of coll/uct need {mib} MiB of address space: {cause}.\n\
         Lower coll_uct_size_limit, coll_uct_banks or coll_uct_communicators."
    )]
    Banks { mib: usize, cause: String },
    #[error(
        "The ranks differ in their coll_uct parameters. Give all the same.\n\
         Here: {ours}.\nOn {peer}: {theirs}."
    )]
    OtherSettings { peer: Name, ours: String, theirs: String },
    #[error(
        "This rank and {0} of MPI_COMM_WORLD are in different collectives.\n\
         Check that all ranks make the same calls in the same order, with the same length, root and operation."
    )]
    OtherCollective(Name),
}

impl Fault {
    /// The host shows one message of each topic for a whole job.
    pub fn topic(&self) -> &'static str {
        match self {
            Self::Selection(select::Error::Open { .. } | select::Error::PortDown(_))
            | Self::Helper { .. }
            | Self::DeviceCopy { .. }
            | Self::Banks { .. } => "resource",
            Self::EngineOff(_) | Self::OtherSettings { .. } => "setting",
            Self::Call { .. } | Self::OtherCollective(_) => "call",
            Self::Selection(_) | Self::Setting { .. } | Self::TooManyRanks(_) => "setting",
            Self::UnknownParameter { .. } | Self::DomainParameter { .. } => "parameter",
            Self::OldUcx(_) | Self::NoUcx(_) => "ucx",
            Self::Lost { .. } | Self::Unreachable { .. } | Self::AtomicsOutOfReach(_) => "peer",
            Self::Malformed { .. } => "malformed",
            Self::OutOfRange { .. } => "range",
            Self::Registration { .. } => "registration",
        }
    }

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
        "Shared memory is full: free or enlarge /dev/shm, or set btl_uct_memory_domains to sysv,cma,tcp.".into()
    } else if says(&["ulimit -l", "locked memory", "ibv_reg_mr", "ibv_create_"])
        && says(&["memory"])
    {
        locked_memory()
    } else {
        usual.into()
    }
}

fn locked_memory() -> String {
    let limit = super::system::locked_memory_limit()
        .map_or("unlimited".into(), |bytes| format!("{} KiB", bytes >> 10));
    format!(
        "RDMA needs locked memory, and ulimit -l is {limit}. Raise it on every node, best to unlimited."
    )
}
