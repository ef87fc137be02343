//! What the engine needs from the process that it runs in.

use super::error::Error;
use super::os;
use crate::mem::{Accelerator, Prefetch};
use crate::proto::select::{Lists, Ports};
use crate::proto::wire::{MAX_CONTEXTS, Name};
use std::path::PathBuf;
use std::time::Duration;

/// Open MPI, or a test. The helper thread only asks it for addresses, and traces.
pub trait Runtime: Send + Sync {
    /// The worker address that a peer published.
    fn address_of(&self, peer: Name) -> Option<Vec<u8>>;
    /// What a peer published for its [dedicated context](super::Dedicated).
    fn dedicated_address_of(&self, peer: Name) -> Option<Vec<u8>>;
    /// A peer is lost, or has sent something wrong. The runtime decides whether the job goes on. If so,
    /// the operations that this cost end with the same error. It may call the engine.
    fn fail(&self, error: &Error);
    /// The job goes on without what the error names.
    fn warn(&self, error: &Error);
    fn trace(&self, line: std::fmt::Arguments);
    fn phase(&self) -> Phase;
    /// Whether the job may go on after a peer is lost.
    fn tolerates_failures(&self) -> bool;
    /// Whether a waiting rank should give up its core at once.
    fn yields(&self) -> bool;
    /// `None` if no buffer can be a GPU's.
    fn accelerator(&self) -> Option<&'static dyn Accelerator> {
        None
    }
}

/// Decides whether a peer that disappears has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// No rank of this job can have finished.
    Running,
    /// One may have, so a broken connection is an error only if it costs an operation.
    Unknown,
    /// This process is finishing too.
    Closing,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub name: Name,
    pub host_name: String,
    pub lists: Lists,
    /// Libraries of Open MPI that may be linked with UCX, and so show which UCX is Open MPI's.
    pub ucx_users: Vec<PathBuf>,
    /// Whether several threads may call at once.
    pub threads: bool,
    /// The most contexts; 0 chooses from cores and local ranks.
    pub contexts: usize,
    pub bind_threads: bool,
    pub async_progress: bool,
    /// The most rings that each worker writes, and the most that it reads.
    pub rings: usize,
    pub ring_prefetch: Prefetch,
    pub connection_retry: Duration,
    pub peer_timeout: Duration,
    /// Without them, UCX's range applies if it has one.
    pub tcp_ports: Option<Ports>,
    /// Whether traffic moves to another lane or interface when its own fails.
    pub failover: bool,
    pub ranks: usize,
    /// Those on this node, and this one's place among them.
    pub local_ranks: usize,
    pub local_rank: usize,
    pub spans_nodes: bool,
}

impl Settings {
    /// The most contexts that the process opens.
    pub(super) fn max_contexts(&self) -> usize {
        let share = os::cores().div_ceil(self.local_ranks.max(1));
        let wanted = if self.contexts == 0 { share } else { self.contexts };
        if self.threads { wanted.min(MAX_CONTEXTS) } else { 1 }
    }
}
