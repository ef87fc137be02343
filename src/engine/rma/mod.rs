//! Put, get and atomics: checks each operation, and picks its path by the peer and the size.

mod cma;
mod device;
mod mapped;
mod native;
mod outcome;
mod path;
mod rail;
mod software;
mod split_copy;
mod stream;
mod trials;

pub use path::{Operation, Transfer};

use super::completion::Completion;
use super::counters::Counter;
use super::endpoint::{Endpoint, SendMode};
use super::error::Error;
use super::peer::Peer;
use super::scope::{Operations, Scope};
use super::service::Service;
use super::shared::Shared;
use super::tuning;
use super::worker::Worker;
use crate::proto::select::Route;
use crate::proto::ways::Way;
use crate::proto::wire::Handle;
use cma::Cma;
use device::Staged;
use mapped::Mapped;
use native::Native;
use outcome::Redo;
use path::{Path, out_of_range};
use software::Software;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use trials::Trials;

/// Why an operation was not started. Its completion is dropped, and never runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refused {
    /// Too much is unfinished. Try again after progress.
    Full,
    Invalid(Arc<Error>),
}

pub struct Rma {
    mapped: Mapped,
    native: Native,
    cma: Cma,
    software: Software,
    trials: Trials,
    pub(super) operations: Rc<Operations>,
    staged: RefCell<VecDeque<Staged>>,
    worker: Rc<Worker>,
    shared: Arc<Shared>,
}

impl Rma {
    pub(super) fn new(worker: &Rc<Worker>, shared: &Arc<Shared>, service: &Arc<Service>) -> Self {
        let operations = Rc::new(Operations::new(worker.deferred.clone(), shared.scopes.clone()));
        let software = Software::new(worker, shared, &operations);
        Self {
            mapped: Mapped::new(service, &operations),
            native: Native::new(worker, shared, &operations),
            cma: Cma::new(worker, shared, service, &operations, software.clone()),
            software,
            trials: Trials::default(),
            operations,
            staged: RefCell::default(),
            worker: worker.clone(),
            shared: shared.clone(),
        }
    }

    /// Starts an operation in a scope. Its end means that it is visible at the target.
    ///
    /// `mode` matters only in software, where operations can share frames. An atomic is never refused
    /// for lack of room, because osc/rdma starts them from inside completions.
    #[inline(always)]
    pub fn start(
        &self,
        peer: &Peer,
        mut transfer: Transfer,
        scope: &Scope,
        completion: Option<Completion>,
        mode: SendMode,
    ) -> Result<(), Refused> {
        let len = transfer.operation.extent();
        check_range(peer, &mut transfer, len)?;
        self.admit(peer, &transfer, len)?;
        if self.cma.takes(peer, &transfer) && !peer.is_self {
            self.start_on_node(peer, transfer, scope, completion, mode);
            return Ok(());
        }
        let in_flight = self.operations.begin(scope, completion);
        if self.native.takes(peer, &transfer) {
            self.native.start(peer, transfer, in_flight, mode);
        } else if self.mapped.takes(peer, &transfer) {
            self.mapped.start(peer, transfer, in_flight, mode);
        } else {
            self.software.start(peer, transfer, in_flight, mode);
        }
        Ok(())
    }

    /// Frames need the target's help. So a message, whose sender may be computing, always takes cma, and so
    /// does the window of a peer that has no helper thread.
    #[inline(never)]
    fn start_on_node(
        &self,
        peer: &Peer,
        transfer: Transfer,
        scope: &Scope,
        mut completion: Option<Completion>,
        mode: SendMode,
    ) {
        let way = match transfer.handle.is_message == 0 && peer.route.has_helper {
            true => self.trials.choose(peer, &transfer, &mut completion),
            false => Way::Cma,
        };
        let in_flight = self.operations.begin(scope, completion);
        match way {
            Way::Cma => self.cma.start(peer, transfer, in_flight, mode),
            Way::Copy => self.software.start(peer, transfer, in_flight, mode),
        }
    }

    /// The length from which [`Self::start`] moves contiguous bytes faster than a channel does.
    pub fn direct_from(peer: &Peer, handle: &Handle) -> usize {
        match peer.route {
            _ if peer.has_rails() && handle.key_mask != 0 => 1,
            _ if handle.region & Handle::ON_DEVICE != 0 => usize::MAX,
            _ if peer.has_cma() => tuning::CMA_BEATS_CHANNEL_FROM,
            Route { in_place: true, .. } => tuning::IN_PLACE_FROM,
            _ => usize::MAX,
        }
    }

    #[inline(always)]
    pub(super) fn stream_endpoint(&self, peer: &Peer) -> Rc<Endpoint> {
        self.software.endpoint(peer)
    }

    /// Counts an operation of `len` bytes, unless it has to be refused.
    #[inline(always)]
    fn admit(&self, peer: &Peer, transfer: &Transfer, len: usize) -> Result<(), Refused> {
        let counters = &self.worker.counters;
        let (count, bytes) = match transfer.operation {
            Operation::Atomic(..) => {
                Native::check_atomic(peer, transfer).map_err(Refused::Invalid)?;
                counters.add(Counter::Atomics, 1);
                return Ok(());
            }
            _ if self.is_full() => return Err(Refused::Full),
            // Small puts are copied into the queue, so only they can use up its budget.
            Operation::Put(_) if len <= tuning::SMALL && !self.has_room(peer) => {
                return Err(Refused::Full);
            }
            Operation::Put(_) => (Counter::Puts, Counter::PutBytes),
            Operation::Get(_) => (Counter::Gets, Counter::GetBytes),
        };
        counters.add(count, 1);
        counters.add(bytes, len);
        Ok(())
    }

    #[inline(always)]
    pub(super) fn is_full(&self) -> bool {
        self.operations.total() >= tuning::OPERATIONS
    }

    #[inline(always)]
    pub(super) fn has_room(&self, peer: &Peer) -> bool {
        !self.worker.outbound.is_over_budget() || self.software.has_sent_all(peer, true)
    }

    /// Notes an operation on a peer. True if there was another since the worker was last polled.
    #[inline]
    pub(super) fn continues_burst(&self, peer: &Peer) -> bool {
        self.software.continues_burst(peer)
    }

    /// See [`Path::has_sent_all`].
    #[inline]
    pub(super) fn has_sent_all(&self, peer: &Peer, but_for_open_frame: bool) -> bool {
        self.paths().iter().all(|path| path.has_sent_all(peer, but_for_open_frame))
    }

    /// See [`Path::abandon`].
    pub(super) fn abandon(&self, endpoint: &Endpoint, error: &Arc<Error>) -> bool {
        self.paths().iter().filter(|path| path.abandon(endpoint, error)).count() > 0
    }

    /// Does in software what failed rails have left unfinished, and advances the transfers of a GPU's
    /// buffers. Returns how many things happened.
    #[cold]
    pub(super) fn advance_detoured(&self) -> u32 {
        for Redo { peer, job, keys } in self.native.take_redos() {
            let peer = self.shared.peers.get(peer).expect("it had a rail");
            self.worker.counters.add(Counter::Redone, 1);
            self.software.revoke(&peer, job.target, &keys);
            if self
                .shared
                .runtime
                .accelerator()
                .is_some_and(|gpu| gpu.holds(job.operation.local().as_ptr()))
            {
                // Without keys, its chunks follow the revocation in the stream.
                let (base, len, region) =
                    (job.target.address, job.operation.extent() as u64, job.target.region);
                self.stage(&peer, Handle { base, len, region, ..Handle::NONE }, job);
            } else {
                self.software.submit(&peer, job, SendMode::Now);
            }
        }
        self.advance_staged()
    }

    /// Does the next copy by cma. Returns how many operations that finished.
    pub(super) fn run_copies(&self) -> u32 {
        self.cma.run()
    }

    #[inline(always)]
    fn paths(&self) -> [&dyn Path; 4] {
        [&self.native, &self.mapped, &self.cma, &self.software]
    }
}

/// The origin's check of an access against its handle. In software and on a NIC, the target
/// checks again.
#[inline(always)]
fn check_range(peer: &Peer, transfer: &mut Transfer, len: usize) -> Result<(), Refused> {
    if !transfer.handle.covers(transfer.address, len as u64) {
        if transfer.handle.is_attached() {
            transfer.handle = &Handle::ANY_ATTACHED;
        } else if len > 0 {
            return Err(Refused::Invalid(out_of_range(peer, transfer.address, len)));
        }
    }
    Ok(())
}
