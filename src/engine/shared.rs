//! The state of the engine that all of its threads share.

use super::deferred::{Gravity, Report};
use super::endpoint::{Endpoint, EndpointKey};
use super::error::Error;
use super::lanes::{Directory, Lanes};
use super::mr::{Rcache, SharedPage};
use super::os;
use super::peer::{Peer, Peers};
use super::runtime::{Phase, Runtime};
use super::scope::Scopes;
use super::worker::Worker;
use crate::proto::select::{Contact, Route};
use crate::proto::wire::{DedicatedAddress, LanePair, Name, Roles, WorkerAddress, WorkerId};
use crossbeam_queue::SegQueue;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

pub struct Shared {
    pub runtime: Box<dyn Runtime>,
    pub peers: Peers,
    pub scopes: Arc<Scopes>,
    pub rcache: Rcache,
    /// `None` without cma.
    pub page: Option<SharedPage>,
    pub has_warned_of_registration: AtomicBool,
    pub loss_watchers: Arc<AtomicUsize>,
    pub losses: Mutex<FxHashMap<Name, Arc<Error>>>,
    pub unclaimed_losses: Mutex<Vec<Arc<Error>>>,
    /// Spares progress the lock until there is one.
    pub has_unclaimed_losses: AtomicBool,
    /// Those that the helper thread has met.
    pub unshown_warnings: SegQueue<Error>,
    pub address: WorkerAddress,
    pub lanes: Arc<Lanes>,
}

/// See [`Engine::watch_losses`](super::Engine::watch_losses). It lasts until this is dropped.
pub struct LossWatch<W: Deref<Target = AtomicUsize>> {
    watchers: W,
    /// Whether other threads may count too.
    is_shared: bool,
}

impl<W: Deref<Target = AtomicUsize>> LossWatch<W> {
    #[inline(always)]
    pub(super) fn new(watchers: W, is_shared: bool) -> Self {
        let watch = Self { watchers, is_shared };
        watch.add(1);
        watch
    }

    #[inline(always)]
    fn add(&self, amount: usize) {
        if self.is_shared {
            self.watchers.fetch_add(amount, Relaxed);
        } else {
            self.watchers.store(self.watchers.load(Relaxed).wrapping_add(amount), Relaxed);
        }
    }
}

impl<W: Deref<Target = AtomicUsize>> Drop for LossWatch<W> {
    #[inline(always)]
    fn drop(&mut self) {
        self.add(usize::MAX);
    }
}

impl Directory for Shared {
    fn ours(&self) -> &WorkerAddress {
        &self.address
    }

    fn theirs(&self, peer: Name, worker: WorkerId) -> Option<WorkerAddress> {
        let mut address = self.look_up(peer).ok()??;
        if worker == WorkerId::DEDICATED {
            address.set_first(self.dedicated_address_of(peer).ok()?.lanes);
        }
        Some(address)
    }
}

impl Shared {
    pub fn look_up(&self, name: Name) -> Result<Option<WorkerAddress>, Error> {
        let address = self.runtime.address_of(name).map(|bytes| WorkerAddress::decode(&bytes));
        address.transpose().map_err(|why| Error::Malformed {
            what: "address",
            from: Some(name),
            why,
        })
    }

    /// An idle peer keeps only its route, so its address is looked up again for each new endpoint.
    pub fn address_of(&self, peer: &Peer) -> WorkerAddress {
        let address = self.look_up(peer.name).ok().flatten();
        address.unwrap_or_else(|| panic!("the runtime no longer has what {} published", peer.name))
    }

    pub fn dedicated_address_of(&self, peer: Name) -> Result<DedicatedAddress, Error> {
        let bytes = self.runtime.dedicated_address_of(peer).ok_or(Error::OtherPml(peer))?;
        let malformed = |why| Error::Malformed { what: "address", from: Some(peer), why };
        DedicatedAddress::decode(&bytes).map_err(malformed)
    }

    /// The endpoint from one of our workers to one of a peer's, over the given lanes. From the dedicated
    /// context, the peer's dedicated one stands in for its first.
    #[cold]
    pub fn connect(
        &self,
        from: &Worker,
        peer: &Peer,
        to: WorkerId,
        lanes: LanePair,
    ) -> Rc<Endpoint> {
        let label = self.lanes.label(lanes.local);
        self.runtime.trace(format_args!("connecting to {} over {label}", peer.name));
        let mut key = EndpointKey { peer: peer.name, worker: to, lanes };
        if (from.sender.worker(), to) == (WorkerId::DEDICATED, WorkerId::FIRST) {
            key.worker = WorkerId::DEDICATED;
        }
        let address = self.theirs(peer.name, key.worker).expect("it was looked up before");
        from.connect(key, (&address, self.contact(peer, &address)), peer.route.wireup)
    }

    /// How TCP dials a peer, if it carries that peer's messages or connection requests.
    pub fn contact(&self, peer: &Peer, theirs: &WorkerAddress) -> Option<Contact> {
        let is_tcp = |lanes: LanePair| !self.lanes.lane(lanes.local).offer.is_uct();
        let role = match peer.route {
            Route { messages, .. } if is_tcp(messages) => Roles::MESSAGES,
            Route { wireup, .. } => wireup.is_some_and(is_tcp).then_some(Roles::CONNECTION)?,
        };
        Contact::new(&self.lanes.plan, (&self.address, theirs), role)
    }

    /// Tells the runtime of an error, unless it is only the normal end of a job.
    #[cold]
    pub fn report(&self, Report { error, gravity }: Report) {
        if let Some(peer) = error.lost_peer() {
            self.losses.lock().insert(peer, error.clone());
        }
        let is_needed = |peer: Name| !self.peers.get(peer).is_some_and(|peer| peer.may_exit());
        let cannot_have_finished =
            |peer: Name| peer.job == self.lanes.settings.name.job && is_needed(peer);
        let is_error = match (self.runtime.phase(), gravity) {
            (_, Gravity::Warning) => return self.warn(&error),
            (Phase::Closing, _) | (Phase::Unknown, Gravity::MayBeNormalExit) => false,
            (_, Gravity::Error) => true,
            (_, Gravity::Outage) => error.lost_peer().is_some_and(is_needed),
            (Phase::Running, _) => error.lost_peer().is_some_and(cannot_have_finished),
        };
        let may_be_claimed = || {
            self.loss_watchers.load(Relaxed) > 0
                && error.lost_peer().is_some()
                && !self.runtime.tolerates_failures()
        };
        match is_error {
            true if may_be_claimed() => {
                let unclaimed = &mut *self.unclaimed_losses.lock();
                unclaimed.push(error);
                self.has_unclaimed_losses.store(true, Relaxed);
            }
            true => self.runtime.fail(&error),
            false => {}
        }
    }

    /// Tells the runtime of the losses that came under a watch, and that no client has claimed.
    pub fn report_unclaimed_losses(&self) {
        if self.has_unclaimed_losses.load(Relaxed) && self.loss_watchers.load(Relaxed) == 0 {
            self.has_unclaimed_losses.store(false, Relaxed);
            let losses = std::mem::take(&mut *self.unclaimed_losses.lock());
            for error in losses {
                let peer = error.lost_peer().and_then(|peer| self.peers.get(peer));
                if !peer.is_some_and(|peer| peer.may_exit()) {
                    self.report(Report { error, gravity: Gravity::Error });
                }
            }
        }
    }

    /// On the helper thread, the warning waits for the program's next progress.
    pub fn warn(&self, error: &Error) {
        if os::is_helper_thread() {
            self.unshown_warnings.push(error.clone());
        } else {
            self.runtime.warn(error);
        }
    }

    pub fn show_warnings(&self) {
        while let Some((peer, lane)) = self.lanes.tcp.as_ref().and_then(|tcp| tcp.take_failure()) {
            self.warn(&Error::Failover { peer, lane: self.lanes.label(lane) });
        }
        // Even a pop that finds nothing costs a fence.
        while !self.unshown_warnings.is_empty()
            && let Some(error) = self.unshown_warnings.pop()
        {
            self.warn(&error);
        }
    }

    /// For a failed registration that only costs speed.
    pub fn warn_of_registration(&self, error: &Error) {
        if !self.has_warned_of_registration.swap(true, Relaxed) {
            self.warn(error);
        }
    }
}
