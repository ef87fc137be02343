//! What can go wrong between Open MPI and the plugin, in the words that the user reads.

use crate::proto::select;
use crate::proto::wire::Name;
use crate::{coll, engine};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Engine(#[from] engine::Error),
    #[error("{framework}_uct_{parameter} is {value}.\nValid values: {valid}.")]
    Setting { framework: &'static str, parameter: &'static str, value: String, valid: String },
    #[error("{name} is set, and there is no such parameter.\nValid names: {}.", valid.join(", "))]
    UnknownParameter { name: String, valid: Vec<String> },
    #[error("{name} has no effect, because one module serves all domains.\nSet btl_uct_{general}.")]
    DomainParameter { name: String, general: &'static str },
    #[error("The job has {0} ranks, and at most {most} are supported.", most = Name::RANK_END)]
    TooManyRanks(u32),
    #[error(
        "Cannot copy {len} bytes to or from a GPU buffer: Open MPI's accelerator reports error {status}."
    )]
    DeviceCopy { len: usize, status: i32 },
    #[error(
        "{0} needs a transport, and btl_uct_memory_domains is none.\nSet it to auto, or name some."
    )]
    EngineOff(&'static str),
    #[error(
        "btl_uct_use is off, and a list names a component of btl-uct, which only hook/uct can pass over.\nLet the hook list allow uct."
    )]
    Off,
    #[error("btl_uct_use is required, and btl-uct would not carry all of this job, because {0}.")]
    NotCarried(String),
    #[error("coll/uct steps aside, because {0}.")]
    CollDeclines(String),
    #[error(
        "pml/uct does not support ULFM.\nSet pml to uct,ob1 or to ob1, and ob1 then runs on btl/uct."
    )]
    PmlUnderUlfm,
    #[error(
        "Two communicators of this process have the same context id.\nOpen MPI can mix them up while MPI_Comm_idup is pending, so wait for that before making another communicator."
    )]
    ContextTaken,
    #[error(
        "MPI is ending, and {0} of this rank's sends were not received within btl_uct_peer_timeout."
    )]
    Unreceived(usize),
    #[error("{routine}: {why}.")]
    Argument { routine: String, why: String },
}

/// An error of any layer, as the user is shown it.
pub trait Shown: std::fmt::Display {
    /// A node shows one message of each topic.
    fn topic(&self) -> &'static str;

    /// The rank whose failure this is.
    fn lost_peer(&self) -> Option<Name> {
        None
    }
}

impl Shown for Error {
    fn topic(&self) -> &'static str {
        match self {
            Self::Engine(error) => error.topic(),
            Self::Setting { .. }
            | Self::TooManyRanks(_)
            | Self::EngineOff(_)
            | Self::Off
            | Self::NotCarried(_)
            | Self::PmlUnderUlfm => "setting",
            Self::UnknownParameter { .. } | Self::DomainParameter { .. } => "parameter",
            Self::CollDeclines(_) => "coll",
            Self::DeviceCopy { .. } => "resource",
            Self::Argument { .. } | Self::ContextTaken | Self::Unreceived(_) => "call",
        }
    }
}

impl Shown for engine::Error {
    fn topic(&self) -> &'static str {
        match self {
            Self::Selection(select::Error::Open { .. } | select::Error::PortDown(_))
            | Self::Helper { .. } => "resource",
            Self::Selection(_) | Self::OtherPml(_) => "setting",
            Self::OldUcx(_) | Self::NoUcx(_) => "ucx",
            Self::Lost { .. }
            | Self::InDoubt { .. }
            | Self::GetMayLand { .. }
            | Self::AtomicsLost { .. }
            | Self::Unreachable { .. }
            | Self::AtomicsOutOfReach(_) => "peer",
            Self::FallsToTcp { .. } => "tcp",
            Self::UnusableDevices { .. } => "device",
            Self::Failover { .. } => "failover",
            Self::Malformed { .. } => "malformed",
            Self::OutOfRange { .. } => "range",
            Self::Registration { .. } | Self::TooManyRegions => "registration",
            Self::FlushInCallback => "call",
        }
    }

    fn lost_peer(&self) -> Option<Name> {
        engine::Error::lost_peer(self)
    }
}

impl Shown for coll::Error {
    fn topic(&self) -> &'static str {
        match self {
            Self::Engine(error) => error.topic(),
            Self::Banks { .. } | Self::Scratch(_) | Self::Undelivered(_) => "resource",
            Self::OtherSettings { .. } => "setting",
            Self::OtherCollective(_) => "call",
        }
    }

    fn lost_peer(&self) -> Option<Name> {
        if let Self::Engine(error) = self { error.lost_peer() } else { None }
    }
}
