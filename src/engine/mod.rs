//! Messages, puts, gets and atomics between processes, over whatever lanes they share.
//!
//! The engine knows no Open MPI type. It calls up through [`Host`], so it also runs without MPI.

pub mod board;
mod context;
mod contexts;
mod counters;
mod fabric;
mod fault;
mod guarded;
mod host;
mod page;
mod peers;
mod pins;
mod port;
mod registration;
mod report;
mod service;
mod system;
mod teams;
mod tuning;
mod unattended;

pub use context::{Context, Message, Operation, Refused, Transfer};
pub use counters::{Counter, Counters};
pub use fabric::Survey;
pub use fault::Fault;
pub use host::{Host, Phase, Settings};
pub use peers::Peer;
pub use pins::note_unmapped;
pub use registration::{Purpose, Registration};
pub use service::apply as apply_atomic;
pub use teams::{Call, Team, TeamHost, TeamSettings, Teams};
pub use unattended::{COPIED_PUT, Manner};

use crate::select::{Plan, Route};
use crate::uct::{self, SharedWords};
use crate::wire::{Card, MAX_CONTEXTS, Name, PortId, Roles};
use contexts::Slot;
use fabric::Fabric;
use page::Page;
use parking_lot::Mutex;
use peers::Peers;
use pins::Pins;
use port::Port;
use service::{Helper, Service};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

/// How long closing waits for bytes that are still on their way out.
const LINGER: Duration = Duration::from_secs(1);

pub struct Engine<H: Host> {
    /// Whether contexts are locked.
    threads: AtomicBool,
    /// Declared before the service, so that it stops first.
    helper: OnceLock<Option<Helper>>,
    first: Arc<Slot<H>>,
    /// Opened by the first thread that needs each.
    others: Vec<OnceLock<Option<Arc<Slot<H>>>>>,
    threads_seen: AtomicUsize,
    service: Arc<Service>,
    /// Whether windows are registered with the RDMA devices.
    uses_devices: AtomicBool,
    /// The registrations of detached regions that peers may still be using, oldest first.
    detached: Mutex<Vec<Arc<uct::Pinned>>>,
    card: Card,
    lent_counters: Mutex<Vec<Arc<Counters>>>,
    shared: Arc<Shared<H>>,
}

/// What all contexts use.
struct Shared<H> {
    host: H,
    peers: Peers,
    service: Arc<Service>,
    pins: Pins,
    page: Option<Page>,
    warned: AtomicBool,
    fabric: Arc<Fabric>,
}

impl<H: Host> Engine<H> {
    /// Opens the lanes that `survey` leaves. `None` means that nothing is usable and nobody asked.
    /// `sees_unmaps` says that every unmapping will reach [`note_unmapped`].
    ///
    /// # Safety
    /// Unless `settings.threads`, no two threads use the engine at once.
    pub unsafe fn open(
        host: H,
        survey: Survey,
        settings: Settings,
        sees_unmaps: bool,
    ) -> Result<Option<Self>, Fault> {
        let contexts = context_limit(&settings);
        let Some((fabric, inbox)) = Fabric::open(survey, settings, |fault| host.warn(&fault))?
        else {
            return Ok(None);
        };
        let (fabric, threads) = (Arc::new(fabric), contexts.is_some());
        let service = fabric.open_port(PortId::SERVICE)?;

        // Without the page, messages carry what the kernel would have copied.
        let (page, page_key) = fabric
            .shared_lane()
            .filter(|_| fabric.plan.with(Roles::COPY).next().is_some())
            .and_then(|lane| SharedWords::allocate(&inbox.ifaces[lane]).ok())
            .unzip();
        let card = fabric.card(&inbox, &service, page_key)?;

        // SAFETY: passed on from the caller.
        let service =
            unsafe { Service::new(Port::new(fabric.clone(), PortId::SERVICE, service)?, threads) }?;
        let (peers, pins) = (Peers::new(!threads), Pins::new(sees_unmaps));
        let shared = Arc::new(Shared {
            host,
            peers,
            service: service.clone(),
            pins,
            page: page.map(Page),
            warned: false.into(),
            fabric,
        });
        let fabric = &shared.fabric;
        Ok(Some(Self {
            threads: threads.into(),
            helper: OnceLock::new(),
            lent_counters: Mutex::default(),
            detached: Mutex::default(),
            // SAFETY: passed on from the caller.
            first: unsafe { Slot::new(&shared, 0, inbox) }?,
            others: (1..contexts.unwrap_or(1)).map(|_| OnceLock::new()).collect(),
            threads_seen: 0.into(),
            service,
            uses_devices: (fabric.settings.spans_nodes || !fabric.plan.prefers_shared_memory())
                .into(),
            card,
            shared,
        }))
    }

    pub fn plan(&self) -> &Plan {
        &self.shared.fabric.plan
    }

    /// The posix lane's segment size, if it was shortened to spare a small `/dev/shm`.
    pub fn shortened_segment(&self) -> Option<usize> {
        let has_posix =
            self.plan().lanes.iter().any(|lane| lane.offer.resource.transport == "posix");
        Some(self.shared.fabric.posix_segment).filter(|&len| has_posix && len < tuning::SEGMENT)
    }

    pub fn settings(&self) -> &Settings {
        &self.shared.fabric.settings
    }

    pub fn name(&self) -> Name {
        self.shared.fabric.settings.name
    }

    /// Whether other ranks of the job may reach this one through shared memory.
    pub fn has_neighbours(&self) -> bool {
        let fabric = &self.shared.fabric;
        fabric.settings.local_ranks > 1 && fabric.shared_lane().is_some()
    }

    /// The helper thread, which this starts unless the settings rule it out.
    #[inline]
    fn helper(&self) -> Option<&Helper> {
        let start = || {
            let fail = |cause: &std::io::Error| {
                self.shared.host.fail(&Fault::Helper { cause: cause.to_string() }, true)
            };
            Helper::start(self.service.clone()).inspect_err(fail).ok()
        };
        self.shared.fabric.settings.async_progress.then(|| self.helper.get_or_init(start))?.as_ref()
    }

    /// What to publish for peers.
    pub fn card(&self) -> Vec<u8> {
        self.card.encode()
    }

    /// The peer of this name, which lives as long as the engine. The inner error says why no lane
    /// reaches it. Nothing is connected until something is sent.
    pub fn peer(&self, name: Name) -> Result<Result<Arc<Peer>, String>, Fault> {
        if let Some(peer) = self.shared.peers.get(name) {
            return Ok(Ok(peer));
        }
        let is_self = name == self.shared.fabric.settings.name;
        let Some(card) = self.shared.card_of(name)? else {
            return Ok(Err("it has not loaded this plugin".into()));
        };
        let route =
            Route::new(self.plan(), &self.card, &card, |lanes| self.service.reaches(lanes, &card));
        Ok(route.map(|route| {
            let peer = self.shared.peers.insert(name, route, is_self);
            self.uses_devices.fetch_or(peer.has_rails(), Relaxed);
            peer
        }))
    }

    /// Gives what is on its way out a moment to leave, before the engine is dropped.
    ///
    /// Once the whole job `has_finished`, its ranks need nothing more. Flushing a link to one would
    /// send a packet to a queue pair that it is destroying, which UCX does not always survive.
    pub fn drain(&self, has_finished: bool) {
        let finished = has_finished.then_some(self.shared.fabric.settings.name.job);
        let start = Instant::now();
        uct::quietly(|| {
            while !self.is_drained(finished) && start.elapsed() < LINGER {
                self.progress();
                std::thread::yield_now();
            }
        });
    }
}

impl<H: Host> Shared<H> {
    fn card_of(&self, name: Name) -> Result<Option<Card>, Fault> {
        let card = self.host.card_of(name).map(|bytes| Card::decode(&bytes));
        card.transpose().map_err(|why| Fault::Malformed { what: "address", from: Some(name), why })
    }

    /// Whether a peer that has disappeared cannot have finished.
    fn misses(&self, peer: Name) -> bool {
        let is_released = self.peers.get(peer).is_some_and(|peer| peer.is_released());
        peer.job == self.fabric.settings.name.job
            && !is_released
            && self.host.phase() == Phase::Running
    }

    /// For a failed registration that only costs speed.
    fn warn_once(&self, fault: &Fault) {
        if !self.warned.swap(true, Relaxed) {
            self.host.warn(fault);
        }
    }
}

/// The most contexts, or `None` without threads.
fn context_limit(settings: &Settings) -> Option<usize> {
    let share = system::cores().div_ceil(settings.local_ranks.max(1));
    settings
        .threads
        .then(|| if settings.contexts == 0 { share } else { settings.contexts }.min(MAX_CONTEXTS))
}
