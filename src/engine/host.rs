//! What the engine needs from whoever embeds it.

use super::Fault;
use crate::select::Lists;
use crate::uct::Prefetch;
use crate::wire::Name;
use std::path::PathBuf;
use std::time::Duration;

/// The engine holds no borrow of its state while it calls `deliver`, `sent`, `done` or `fail`, so
/// those may call back into it. The helper thread calls nothing here.
pub trait Host: Send + Sync + Sized + 'static {
    /// Names a queued message until [`Self::sent`].
    type Sent: Copy;
    /// Names a put, get or atomic until [`Self::done`].
    type Done: Copy;
    /// The host's own state in each context, under that context's lock.
    type Local: Default;

    /// A message came. Its sender is known unless the tag has a plain id.
    fn deliver(&self, tag: u8, message: &[u8], from: Option<Name>);
    /// A queued message left, or was `lost` with its peer. Its memory is free again.
    fn sent(&self, local: &Self::Local, message: Self::Sent, lost: bool);
    /// The operation is visible at its target, and what it fetched is in place.
    fn done(&self, operation: Self::Done);
    /// What a peer published.
    fn card_of(&self, peer: Name) -> Option<Vec<u8>>;
    /// The job cannot go on as it was. If this returns, `stranded` one-sided operations never end.
    fn fail(&self, fault: &Fault, stranded: bool);
    /// The job goes on without what the fault names.
    fn warn(&self, fault: &Fault);
    fn trace(&self, line: std::fmt::Arguments);
    fn phase(&self) -> Phase;
    /// Whether a waiting rank should give up its core at once.
    fn yields(&self) -> bool;
}

/// Decides whether a peer that disappears has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// No rank of this job can have finished.
    Running,
    /// One may have, so a peer is missed only when something is addressed to it.
    Unknown,
    /// This process is finishing too.
    Closing,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub name: Name,
    pub host_name: String,
    pub lists: Lists,
    /// Libraries of the host that may be linked with UCX, and so show which UCX is the host's.
    pub ucx_users: Vec<PathBuf>,
    /// Whether several threads may call at once.
    pub threads: bool,
    /// The most contexts; 0 chooses from cores and local ranks.
    pub contexts: usize,
    pub bind_threads: bool,
    pub async_progress: bool,
    /// The most rings that a context writes, and that the process reads.
    pub rings: usize,
    pub ring_prefetch: Prefetch,
    pub connection_retry: Duration,
    pub peer_timeout: Duration,
    pub local_ranks: usize,
    pub spans_nodes: bool,
}
