//! The transport core: active messages, puts, gets and atomics between processes, over whatever lanes
//! they share.
//!
//! It knows none of its clients and no type of Open MPI, so it also runs without MPI.

mod am;
mod channel;
mod completion;
mod context;
mod counters;
mod dedicated;
mod deferred;
mod endpoint;
mod error;
mod fallback;
mod inline;
mod lanes;
mod lock;
mod mr;
mod os;
mod peer;
mod polling;
mod progress;
mod registration;
mod report;
mod rma;
mod runtime;
mod scope;
mod service;
mod shared;
mod survey;
mod tuning;
mod unusable;
mod worker;

pub use am::{Handler, Message, Outgoing, Sender};
pub use channel::{Channel, Held, Local, Requester, Server};
pub use completion::{Completion, Status};
pub use context::Context;
pub use counters::{Counter, Counters};
pub use dedicated::{Dedicated, DedicatedEndpoint};
pub use endpoint::{RecordMark, SendMode};
pub use error::Error;
pub use mr::note_unmapped;
pub use os::page_size;
pub use peer::Peer;
pub use progress::{Helper, MAX_BCOPY_PUT, SendOptions, Task, Waits};
pub use registration::{Exposed, Registration};
pub use rma::{Operation, Refused, Rma, Transfer};
pub use runtime::{Phase, Runtime, Settings};
pub use scope::Scope;
pub use service::Service;
pub use shared::LossWatch;
pub use survey::Survey;
pub use tuning::{LONGEST_DELAY, SHORTEST_SLEEP};

use crate::mem::Atomic;
use crate::proto::select::{Atomics, Plan, Route};
use crate::proto::wire::{Client, Name, Roles, WorkerAddress, WorkerId};
use crate::uct::{MemoryHandle, SharedWords};
use lanes::Lanes;
use mr::{Rcache, SharedPage};
use once_cell::sync::OnceCell;
use parking_lot::Mutex;
use peer::Peers;
use progress::Slot;
use shared::Shared;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use worker::Worker;

pub struct Engine {
    /// Whether contexts are locked.
    is_locking: AtomicBool,
    /// Declared before all that it uses, so that it stops first.
    helper: Helper,
    /// Whether the helper thread runs the service, once that has been asked for.
    helper_serves: OnceCell<bool>,
    /// The context that receives all messages.
    first: Arc<Slot>,
    /// Each is opened by the first thread that needs it.
    others: Vec<OnceLock<Option<Arc<Slot>>>>,
    threads_seen: AtomicUsize,
    service: Arc<Service>,
    /// Whether windows are registered with the RDMA devices.
    uses_devices: AtomicBool,
    /// The registrations of detached regions that peers may still be using, oldest first.
    detached: Mutex<Vec<Arc<MemoryHandle>>>,
    helper_greets: AtomicBool,
    has_fallen_to_tcp: AtomicBool,
    /// Those that clients have asked for.
    client_counters: Mutex<Vec<Arc<Counters>>>,
    shared: Arc<Shared>,
}

/// Which threads may run a client's handler. That also decides how its messages are sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RunsOn {
    /// The program's own, inside progress. The messages are sent from a [`Context`].
    ProgramThreads,
    /// The helper thread too, so the handler must call neither Open MPI nor the engine. The messages
    /// are sent from the [`Service`].
    AnyThread,
}

impl Engine {
    /// Opens the lanes that `survey` leaves. `None` means that nothing is usable and the user did not select the plugin.
    /// `sees_unmaps` says that every unmapping will reach [`note_unmapped`].
    ///
    /// # Safety
    /// Unless `settings.threads`, no two threads of the program use the engine at once, until its
    /// contexts are [locked](Self::lock_contexts). What runs on the helper thread, a [`Task`] or a handler,
    /// calls only the [`Service`], and a handler not even that. Every [`Handle`](crate::proto::wire::Handle)
    /// is passed on as its registration made it, because cma trusts its bounds.
    pub unsafe fn open(
        runtime: Box<dyn Runtime>,
        survey: Survey,
        settings: Settings,
        sees_unmaps: bool,
    ) -> Result<Option<Self>, Error> {
        let (threads, contexts) = (settings.threads, settings.max_contexts());
        let Some((lanes, first)) = Lanes::open(survey, settings, |error| runtime.warn(&error))?
        else {
            return Ok(None);
        };
        let (service, lanes) = (lanes.open_interfaces(WorkerId::SERVICE)?, Arc::new(lanes));

        // Without the page, frames carry what the kernel would have copied.
        let (page, page_key) = lanes
            .shared_lane()
            .filter(|_| lanes.plan.with(Roles::COPY).next().is_some())
            .and_then(|lane| SharedWords::allocate(first.ifaces[lane].as_ref()?).ok())
            .unzip();
        let address = lanes.worker_address(&first, &service, page_key)?;
        let uses_devices = lanes.settings.spans_nodes || !lanes.plan.prefers_shared_memory();
        let service = Worker::new(lanes.clone(), WorkerId::SERVICE, service)?;
        let shared = Arc::new(Shared {
            runtime,
            peers: Peers::new(!threads),
            scopes: Arc::default(),
            rcache: Rcache::new(sees_unmaps),
            page: page.map(SharedPage),
            has_warned_of_registration: false.into(),
            loss_watchers: Arc::default(),
            losses: Mutex::default(),
            has_unclaimed_losses: false.into(),
            unclaimed_losses: Mutex::default(),
            unshown_warnings: Default::default(),
            address,
            lanes,
        });
        shared.lanes.directory.get_or_init(|| Arc::downgrade(&shared) as _);
        let helper = Helper::default();
        if let Some(tcp) =
            shared.lanes.tcp.as_ref().filter(|_| shared.lanes.settings.async_progress)
        {
            helper.write_for(tcp);
        }
        // SAFETY: each gets interfaces of its own. The rest is from the caller.
        let (first, service) = unsafe {
            let service = Arc::new(Service::new(service, threads));
            (Slot::new(&shared, &service, WorkerId::FIRST, first)?, service)
        };
        Ok(Some(Self {
            is_locking: threads.into(),
            helper,
            helper_serves: OnceCell::new(),
            first,
            others: (1..contexts).map(|_| OnceLock::new()).collect(),
            threads_seen: 0.into(),
            service,
            uses_devices: uses_devices.into(),
            detached: Mutex::default(),
            helper_greets: false.into(),
            has_fallen_to_tcp: false.into(),
            client_counters: Mutex::default(),
            shared,
        }))
    }

    /// What to publish for peers.
    pub fn address(&self) -> Vec<u8> {
        self.shared.address.encode()
    }

    /// The peer of this name. Nothing is connected until something is sent.
    /// [`Error::Unreachable`] says that no lane reaches it.
    pub fn peer(&self, name: Name) -> Result<Arc<Peer>, Error> {
        if let Some(peer) = self.shared.peers.get(name) {
            return Ok(peer);
        }
        let (route, theirs) = self.route_to(name)?;
        let peer = self.shared.peers.insert(name, route, name == self.name());
        self.uses_devices.fetch_or(peer.has_rails(), Relaxed);
        self.warn_of_fall_to_tcp(&peer, &theirs);
        self.expect_dials(&peer);
        Ok(peer)
    }

    fn route_to(&self, name: Name) -> Result<(Route, WorkerAddress), Error> {
        let unreachable = |why| Error::Unreachable { peer: name, why };
        let theirs = self.shared.look_up(name)?;
        let theirs = theirs.ok_or_else(|| unreachable("it has not loaded this plugin".into()))?;
        let reaches = |lanes| self.service.reaches(lanes, &theirs);
        let route = Route::new(self.plan(), &self.shared.address, &theirs, reaches);
        Ok((route.map_err(unreachable)?, theirs))
    }

    /// Has the helper thread greet callers, once it is likely that peers will come over TCP.
    fn expect_dials(&self, new: &Peer) {
        let (Shared { lanes, address, .. }, settings) = (&*self.shared, self.settings());
        let is_tcp = !new.is_self && !lanes.lane(new.route.messages.local).offer.is_uct();
        if let Some(tcp) = lanes.tcp.as_ref().filter(|_| settings.async_progress)
            && (is_tcp || (settings.spans_nodes && !address.has_nic()))
            && !self.helper_greets.swap(true, Relaxed)
            && let Err(cause) = self.helper.greet_for(tcp)
        {
            self.shared.warn(&Error::Helper { cause: cause.to_string() });
        }
    }

    /// Has `handler` get a client's messages, in place of any earlier one. Call it outside any handler.
    pub fn register_handler(&self, client: Client, runs_on: RunsOn, handler: impl Handler) {
        match runs_on {
            RunsOn::ProgramThreads => {
                self.first.with(|first| first.register_handler(client, handler))
            }
            RunsOn::AnyThread => self.service.register_handler(client, handler),
        }
    }

    /// Has a client handle both ends of all channels, in place of any earlier one. Call it outside any
    /// handler.
    pub fn register_channels(&self, requester: impl Requester, server: impl Server) {
        self.first.with(|first| first.register_requester(requester));
        self.service.register_server(server);
    }

    /// Keeps the loss of a peer from the runtime for now. A client that tells the program itself claims
    /// the loss, by saying that the peer [may exit](Peer::set_may_exit). Any other is reported after the watch.
    #[inline(always)]
    pub fn watch_losses(&self) -> LossWatch<&AtomicUsize> {
        LossWatch::new(&self.shared.loss_watchers, self.is_locking())
    }

    /// The same, for a watch that outlasts the call.
    pub fn watch_losses_until_dropped(&self) -> LossWatch<Arc<AtomicUsize>> {
        LossWatch::new(self.shared.loss_watchers.clone(), true)
    }

    /// The loss of one of `peers`, if any is known.
    pub fn loss_among(&self, mut peers: impl Iterator<Item = Name>) -> Option<Arc<Error>> {
        let losses = Some(self.shared.losses.lock()).filter(|losses| !losses.is_empty())?;
        peers.find_map(|peer| losses.get(&peer).cloned())
    }

    pub fn service(&self) -> &Arc<Service> {
        &self.service
    }

    /// Lets the service [send](Service::send) to a peer, on any thread.
    pub fn connect_service(&self, peer: &Peer) {
        self.service.connect(&self.shared, peer);
    }

    /// The helper thread, which this starts unless the settings rule it out.
    #[inline]
    pub fn helper(&self) -> Option<&Helper> {
        let start = || {
            let fail = |cause: &std::io::Error| {
                self.shared.runtime.fail(&Error::Helper { cause: cause.to_string() })
            };
            self.helper.serve(&self.service).inspect_err(fail).is_ok()
        };
        (self.settings().async_progress && *self.helper_serves.get_or_init(start))
            .then_some(&self.helper)
    }

    pub fn runtime(&self) -> &dyn Runtime {
        &*self.shared.runtime
    }

    pub fn plan(&self) -> &Plan {
        &self.shared.lanes.plan
    }

    #[inline]
    pub fn settings(&self) -> &Settings {
        &self.shared.lanes.settings
    }

    /// Equal among the processes that may share memory.
    pub fn machine(&self) -> u64 {
        let process = self.shared.lanes.process;
        process.machine ^ u64::from(process.pid_namespace)
    }

    /// Whether a NIC does the atomics on this process's registered 64-bit words.
    pub fn has_native_atomics(&self) -> bool {
        self.shared.address.atomics.is_some()
    }

    /// Whether a NIC does an atomic on a peer's word by an operation of its own, and not by a loop.
    pub fn is_one_nic_operation(&self, peer: &Peer, atomic: Atomic, address: u64) -> bool {
        let Atomics::Native { lanes: Some(lanes), .. } = peer.route.atomics else { return false };
        peer.route.atomics.is_native(atomic.width, address)
            && self.shared.lanes.lane(lanes.local).caps.code_for(atomic).is_some()
    }

    pub fn name(&self) -> Name {
        self.settings().name
    }

    /// Whether other ranks of the job may reach this one through shared memory.
    pub fn has_neighbours(&self) -> bool {
        self.settings().local_ranks > 1 && self.shared.lanes.shared_lane().is_some()
    }
}
