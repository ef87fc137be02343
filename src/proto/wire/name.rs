//! Who a frame is from.

use super::Malformed;
use std::fmt;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// cbindgen:ignore
pub const MAX_CONTEXTS: usize = 64;

/// A process, as its launcher names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[repr(C)]
pub struct Name {
    pub job: u32,
    pub rank: u32,
}

impl Name {
    /// A [`SenderId`] has room for ranks below this.
    /// cbindgen:ignore
    pub const RANK_END: u32 = 1 << 25;
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {}", self.rank)
    }
}

/// One of a process's UCT workers: a context, the one-sided service, or the dedicated context.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WorkerId(u8);

impl WorkerId {
    /// The first context, which receives all of a process's messages.
    pub const FIRST: Self = Self(0);
    pub const SERVICE: Self = Self(MAX_CONTEXTS as u8);
    /// The context that one client has to itself. Its messages go to the same context of a peer.
    pub const DEDICATED: Self = Self(MAX_CONTEXTS as u8 + 1);
    /// Every [index](Self::index) is below this.
    /// cbindgen:ignore
    pub const END: usize = MAX_CONTEXTS + 2;

    #[inline]
    pub fn of_index(index: u8) -> Result<Self, Malformed> {
        (usize::from(index) < Self::END).then_some(Self(index)).ok_or(Malformed::Field("worker"))
    }

    pub fn context(index: usize) -> Self {
        assert!(index < MAX_CONTEXTS);
        Self(index as u8)
    }

    /// Whether peers send it their clients' messages.
    pub fn receives_messages(self) -> bool {
        matches!(self, Self::FIRST | Self::DEDICATED)
    }

    /// Whether peers can look its address up.
    pub fn is_published(self) -> bool {
        matches!(self, Self::FIRST | Self::SERVICE | Self::DEDICATED)
    }

    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// A name and a worker in one word: job, 25 bits of rank, 7 bits of worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct SenderId(u64);

impl SenderId {
    pub fn new(name: Name, worker: WorkerId) -> Self {
        assert!(name.rank < Name::RANK_END);
        Self(u64::from(name.job) << 32 | u64::from(name.rank) << 7 | u64::from(worker.0))
    }

    pub fn name(self) -> Name {
        Name { job: (self.0 >> 32) as u32, rank: self.0 as u32 >> 7 }
    }

    pub fn worker(self) -> WorkerId {
        WorkerId(self.0 as u8 & 0x7f)
    }

    pub(super) fn checked(self) -> Result<Self, Malformed> {
        WorkerId::of_index(self.worker().0).map(|_| self)
    }
}
