//! What a call on a window can fail with, in the words that the user reads.

use crate::engine;
use std::sync::Arc;

/// The error is boxed, so that success costs one register.
pub type Result<T = ()> = std::result::Result<T, Box<Error>>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("there is no rank {rank} in a window of {ranks}")]
    Rank { rank: isize, ranks: usize },
    #[error(
        "{len} bytes at offset {offset} lie outside the {size} bytes that rank {rank} has in the window"
    )]
    Range { rank: usize, offset: i128, len: usize, size: u64 },
    #[error("{len} bytes at {address:#x} are not attached to the window of rank {rank}")]
    Unattached { rank: usize, address: u64, len: u64 },
    #[error("no epoch gives access to rank {0}")]
    NoEpoch(usize),
    #[error("rank {0} is locked already")]
    Locked(usize),
    #[error("rank {0} is not locked")]
    NotLocked(usize),
    #[error("the epoch of {0} has not ended")]
    OpenEpoch(&'static str),
    #[error("no {0} has come before")]
    NotBegun(&'static str),
    #[error("the datatype does not have {0}")]
    Operation(&'static str),
    #[error("{0}")]
    Type(&'static str),
    #[error("{from} bytes do not fit the {into} that the other side describes")]
    Truncated { from: usize, into: usize },
    #[error("the window is not dynamic")]
    NotDynamic,
    #[error("{len} bytes at {address:#x} overlap a buffer that is attached already")]
    Overlap { address: u64, len: usize },
    #[error("nothing is attached at {0:#x}")]
    Detach(u64),
    #[error("the displacement unit is {0}, and must be from 1 to 4,294,967,295")]
    Unit(isize),
    #[error("{len} bytes cannot be allocated: {cause}")]
    Allocation { len: usize, cause: String },
    #[error("rank {0} could not make its part of the window")]
    NotMade(usize),
    #[error("rank {0} of the window is lost")]
    Lost(usize),
    #[error(transparent)]
    Engine(Arc<engine::Error>),
}

/// MPI's error classes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub enum ErrorClass {
    Success,
    Rank,
    RmaRange,
    RmaSync,
    Op,
    Type,
    Truncate,
    RmaFlavor,
    RmaAttach,
    Base,
    Disp,
    NoMem,
    Win,
    ProcFailed,
    Other,
}

impl Error {
    pub fn class(&self) -> ErrorClass {
        match self {
            Self::Rank { .. } => ErrorClass::Rank,
            Self::Range { .. } | Self::Unattached { .. } => ErrorClass::RmaRange,
            Self::NoEpoch(_)
            | Self::Locked(_)
            | Self::NotLocked(_)
            | Self::OpenEpoch(_)
            | Self::NotBegun(_) => ErrorClass::RmaSync,
            Self::Operation(_) => ErrorClass::Op,
            Self::Type(_) => ErrorClass::Type,
            Self::Truncated { .. } => ErrorClass::Truncate,
            Self::NotDynamic => ErrorClass::RmaFlavor,
            Self::Overlap { .. } => ErrorClass::RmaAttach,
            Self::Detach(_) => ErrorClass::Base,
            Self::Unit(_) => ErrorClass::Disp,
            Self::Allocation { .. } => ErrorClass::NoMem,
            Self::NotMade(_) => ErrorClass::Win,
            Self::Lost(_) => ErrorClass::ProcFailed,
            Self::Engine(error) => match **error {
                engine::Error::Lost { .. } => ErrorClass::ProcFailed,
                engine::Error::Registration { .. } | engine::Error::TooManyRegions => {
                    ErrorClass::NoMem
                }
                _ => ErrorClass::Other,
            },
        }
    }

    #[cold]
    pub fn raise<T>(self) -> Result<T> {
        Err(self.into())
    }
}

impl From<Arc<engine::Error>> for Box<Error> {
    #[cold]
    fn from(error: Arc<engine::Error>) -> Self {
        Error::Engine(error).into()
    }
}

impl From<engine::Error> for Box<Error> {
    #[cold]
    fn from(error: engine::Error) -> Self {
        Arc::new(error).into()
    }
}
