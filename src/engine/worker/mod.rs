//! A worker: an interface for each lane, the endpoints that leave from them, and the handlers of the
//! frames that arrive. Each context has one, and so has the service.

mod detours;
mod endpoints;
mod flows;
mod keepalive;
mod rings;
mod wireup;

pub use rings::Rings;

use super::counters::{Counter, Counters};
use super::deferred::{Deferred, Due, Gravity, Report};
use super::endpoint::{Endpoint, EndpointKey, Outbound};
use super::error::Error;
use super::lanes::{Interfaces, Lanes};
use super::polling::{Depth, LaneSets, Silence};
use super::tuning;
use crate::lane::{Event, Events, Handlers, Lane};
use crate::mem::BufferMut;
use crate::proto::select::Contact;
use crate::proto::wire::{
    Class, IfaceAddress, LanePair, Malformed, Name, Process, SenderId, WorkerAddress, WorkerId, id,
};
use crate::uct;
use detours::Detours;
use endpoints::Endpoints;
use flows::Flows;
use keepalive::Keepalive;
use std::cell::RefCell;
use std::os::fd::RawFd;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use wireup::Wireup;

pub struct Worker {
    /// Borrowed for as long as a lane is polled, which is how a nested poll is recognised.
    handlers: RefCell<Handlers>,
    pub deferred: Rc<Deferred>,
    pub outbound: Rc<Outbound>,
    pub rings: Rc<Rings>,
    /// The interface of the best lane for messages, which the fast path calls without dynamic dispatch.
    best_iface: uct::Poller,
    /// A bit for each lane that has a poll of its own.
    all_lanes: u32,
    best_is_shared_memory: bool,
    pub silence: Silence,
    /// The best lane's bit if it is cheap to poll, and otherwise `u32::MAX`, which matches no set of
    /// active lanes.
    only_best_lane: u32,
    events: Rc<Events>,
    wireup: Rc<Wireup>,
    flows: Rc<Flows>,
    detours: Detours,
    /// The lanes that stay active once they have had traffic, because a peer may prefer another NIC than we do.
    sticky_lanes: u32,
    keepalive: Keepalive,
    endpoints: Endpoints,
    uct: Rc<uct::Worker>,
    pub sender: SenderId,
    pub counters: Arc<Counters>,
}

impl Worker {
    pub fn new(lanes: Arc<Lanes>, id: WorkerId, opened: Interfaces) -> Result<Self, Error> {
        lanes.listen(&opened, id)?;
        let best_lane = lanes.best_for_messages();
        let is_cheap = matches!(lanes.class(best_lane as u8), Class::Shared | Class::Rdma);
        let (sender, counters) =
            (SenderId::new(lanes.settings.name, id), Arc::<Counters>::default());
        let deferred = Rc::<Deferred>::default();
        let outbound = Rc::new(Outbound::new(lanes.clone(), deferred.clone()));
        let unknown = deferred.clone();
        let unknown =
            move |_: &[u8]| unknown.report_malformed("frame", None, Malformed::Field("kind"));
        let worker = Self {
            handlers: Handlers::new(unknown).into(),
            rings: Rings::new(lanes.clone(), sender, counters.clone()).into(),
            best_iface: opened.ifaces[best_lane]
                .as_ref()
                .map_or_else(|| uct::Poller::idle(opened.worker.clone()), uct::Poller::of),
            all_lanes: (0..lanes.plan.lanes.len() as u8)
                .fold(0, |all, at| all | lanes.poll_bit(at)),
            best_is_shared_memory: lanes.class(best_lane as u8) == Class::Shared,
            silence: Silence::default(),
            only_best_lane: if is_cheap { 1 << best_lane } else { u32::MAX },
            events: opened.worker.events.clone(),
            wireup: Wireup::new(&lanes.settings, deferred.clone()).into(),
            flows: Flows::new(opened.worker.clone(), deferred.clone()).into(),
            detours: Detours::default(),
            sticky_lanes: if id == WorkerId::SERVICE { 0 } else { lanes.rdma_bits() },
            keepalive: Keepalive::default(),
            endpoints: Endpoints::new(&opened, outbound.clone(), sender, counters.clone())?,
            uct: opened.worker,
            deferred,
            outbound,
            sender,
            counters,
        };
        let (wireup, rings) = (worker.wireup.clone(), worker.rings.clone());
        worker.register(id::WIREUP, "connection request", move |frame| wireup.receive(frame));
        worker.register(id::RING, "frame", move |frame| rings.receive_notice(frame));
        let flows = worker.flows.clone();
        worker.register(id::FLOW, "frame", move |frame| flows.receive(frame));
        worker.register(id::WAKE, "frame", |_| Ok(()));
        if id.receives_messages() {
            worker.expect_traffic(best_lane as u8);
        }
        Ok(worker)
    }

    /// Has `handler` get the frames with this id. It runs inside a lane's progress, so it may send but
    /// cannot poll. If it finds a frame malformed, the error calls that frame `what`.
    pub fn register(
        &self,
        id: u8,
        what: &'static str,
        handler: impl Fn(&[u8]) -> Result<(), Malformed> + 'static,
    ) {
        let deferred = self.deferred.clone();
        let mut handlers = self.handlers.try_borrow_mut().expect("no handler registers another");
        handlers.set(id, move |frame| {
            if let Err(why) = handler(frame) {
                deferred.report_malformed(what, None, why);
            }
        });
    }

    /// Has `placer` say where the payloads of the frames with this id go: see [`Handlers::place`].
    pub fn register_placer(
        &self,
        id: u8,
        placer: impl Fn(&[u8], usize, &mut dyn FnMut(BufferMut)) + 'static,
    ) {
        self.handlers.borrow_mut().set_placer(id, placer);
    }

    pub fn lanes(&self) -> &Lanes {
        &self.outbound.lanes
    }

    pub fn address(&self, lane: u8) -> &IfaceAddress {
        self.endpoints.address(lane)
    }

    pub fn reaches(&self, lanes: LanePair, peer: &WorkerAddress) -> bool {
        self.lane(lanes.local.into()).reaches(&peer.lanes[usize::from(lanes.remote)].first)
    }

    /// The endpoint to a worker of the peer that has this address. It is opened on first use. If its
    /// lane needs wireup, the requests go over the lanes `via`.
    pub fn connect(
        &self,
        key: EndpointKey,
        peer: (&WorkerAddress, Option<Contact>),
        via: Option<LanePair>,
    ) -> Rc<Endpoint> {
        let endpoint = self.endpoints.open_to(key, peer, via, self.is_polling());
        self.wireup.start(&self.endpoints, &endpoint);
        endpoint
    }

    /// The endpoint to a worker that has just sent us its address. `lanes` are as that worker sees them.
    pub fn connect_back(
        &self,
        from: (SenderId, Process),
        lanes: LanePair,
        address: &IfaceAddress,
    ) -> Result<Rc<Endpoint>, Malformed> {
        self.endpoints.open_back(from, lanes, address, None, self.is_polling())
    }

    /// Keeps polling a lane for a while, because a peer is about to use it.
    pub fn expect_traffic(&self, lane: u8) {
        self.endpoints.expect_traffic(lane);
    }

    #[inline(always)]
    pub fn is_polling(&self) -> bool {
        self.handlers.try_borrow_mut().is_err()
    }

    /// Like each of the polls, returns how many things happened. Inside a handler they do nothing.
    #[inline(always)]
    pub fn poll_rings(&self) -> u32 {
        let count = self.handlers.try_borrow_mut().map_or(0, |handlers| self.rings.poll(&handlers));
        if count > 0 {
            self.silence.end();
        }
        count
    }

    #[inline(always)]
    pub fn poll_lanes(&self, depth: Depth) -> u32 {
        self.outbound.polls.set(self.outbound.polls.get().wrapping_add(1));
        let count = self.poll_set(self.lane_sets().active.get() & !LaneSets::RINGS);
        if depth == Depth::Active { count } else { count + self.poll_deeper(depth) }
    }

    /// Whether nothing is deferred, and the only active lane is the best one, which is cheap to poll.
    #[inline(always)]
    pub fn is_on_fast_path(&self) -> bool {
        self.deferred.due().is_empty() && self.lane_sets().active.get() == self.only_best_lane
    }

    /// Polls the rings, or else the best lane.
    #[inline(always)]
    pub fn poll_fast(&self) -> u32 {
        let Ok(handlers) = self.handlers.try_borrow_mut() else { return 0 };
        let count = match self.rings.poll(&handlers) {
            0 => self.best_iface.poll(&handlers),
            count => count,
        };
        if count > 0 {
            self.silence.end();
        }
        count
    }

    #[inline(always)]
    fn poll_set(&self, mut lanes: u32) -> u32 {
        let Ok(handlers) = self.handlers.try_borrow_mut() else { return 0 };
        let mut total = 0;
        while lanes != 0 {
            let lane = lanes.trailing_zeros();
            lanes &= lanes - 1;
            let count = self.lane(lane as usize).progress(&handlers);
            if count > 0 {
                self.lane_sets().activate(1 << lane);
                self.silence.end();
                total += count;
            }
        }
        total
    }

    #[inline(never)]
    fn poll_deeper(&self, depth: Depth) -> u32 {
        if self.is_polling() {
            return 0;
        }
        let (sets, all) = (self.lane_sets(), self.all_lanes);
        let lanes = if depth == Depth::Connected { sets.connected.get() } else { all };
        let mut count = self.poll_set(lanes & !sets.active.get());
        if self.endpoints.take_uct_progress_needed() || depth == Depth::Tick {
            count += self.uct.progress(&self.handlers.borrow_mut());
        }
        // A NIC's lane also brings the completions of our own operations, so it is never skipped.
        if self.best_is_shared_memory {
            self.silence.count_deep_poll(depth);
        }
        if depth == Depth::Tick {
            sets.tick(self.sticky_lanes);
            self.wireup.handle_time(&self.endpoints);
            if self.keepalive.check(&self.endpoints) {
                self.rings.release_closed();
            }
        }
        count
    }

    /// Has the worker polled at every call for a while, after traffic that came through its rings.
    #[inline]
    pub fn activate_rings(&self) {
        self.lane_sets().activate(LaneSets::RINGS);
    }

    /// Whether a lane that is not always polled was used lately, and so may hold unsent bytes.
    #[inline]
    pub fn has_active_socket(&self) -> bool {
        self.lane_sets().active.get() & !self.lane_sets().always_active.get() != 0
    }

    /// The least depth at which a poll has a lane to look at.
    #[inline]
    pub fn needed_depth(&self) -> Depth {
        match (self.lane_sets().active.get(), self.lane_sets().connected.get()) {
            (0, 0) => Depth::All,
            (0, _) => Depth::Connected,
            _ => Depth::Active,
        }
    }

    #[inline(always)]
    pub fn has_deferred_work(&self) -> bool {
        !self.deferred.due().is_empty() || !self.events.is_empty()
    }

    /// Does the deferred work that calls no client. Call it outside any handler.
    ///
    /// `abandon` fails the owner's operations on an endpoint that has failed, and says whether there
    /// were any.
    #[inline]
    pub fn work(&self, abandon: impl Fn(&Endpoint, &Arc<Error>) -> bool) {
        if !self.events.is_empty() {
            self.handle_events();
        }
        if self.deferred.take(Due::WIREUP) {
            self.endpoints.connect_postponed();
            self.wireup.handle_requests(&self.endpoints);
        }
        if self.deferred.take(Due::FLOWS) {
            self.outbound.list_carriers();
            self.flows.work(&self.endpoints, &self.handlers);
        }
        if self.deferred.due().contains(Due::QUEUES) {
            self.outbound.retry_queues();
        }
        if self.deferred.due().contains(Due::FAILURES) {
            self.outbound
                .take_failed()
                .iter()
                .for_each(|endpoint| self.handle_failure(endpoint, &abandon));
        }
    }

    #[inline(never)]
    fn handle_events(&self) {
        let mut needs_uct_progress = false;
        while let Some(event) = self.events.pop() {
            match event {
                Event::Completed { handler, key, result } => {
                    if let Some(handler) = handler.upgrade() {
                        handler.completed(key, result);
                    }
                }
                Event::Broken { connection, cause } => self.endpoints.fail(connection, cause),
                Event::HasDeferredCallbacks => needs_uct_progress = true,
                Event::Received { tag, position } => self.flows.acknowledge(tag, position),
                Event::ForeignFrame => self.counters.add(Counter::ForeignFrames, 1),
            }
        }
        if needs_uct_progress {
            self.uct.progress(&self.handlers.borrow_mut());
        }
    }

    #[cold]
    fn handle_failure(
        &self,
        endpoint: &Endpoint,
        abandon: &dyn Fn(&Endpoint, &Arc<Error>) -> bool,
    ) {
        if endpoint.needs_detour() {
            self.wireup.abandon(endpoint);
            let lives = !self.lanes().has_ended(endpoint.to.process);
            match lives
                .then(|| self.detours.carrier_for(endpoint, &self.endpoints, &self.flows))
                .flatten()
            {
                Some(carrier) => {
                    self.counters.add(Counter::Failovers, 1);
                    self.wireup.start(&self.endpoints, &carrier);
                    endpoint.take_detour(self.sender, carrier);
                }
                None => endpoint.give_up(),
            }
        }
        if endpoint.failure().is_some() {
            self.retire(endpoint, abandon);
        }
    }

    /// Frees what a failed endpoint holds, fails what was sent on it, and reports the loss.
    #[cold]
    fn retire(&self, endpoint: &Endpoint, abandon: &dyn Fn(&Endpoint, &Arc<Error>) -> bool) {
        let error = endpoint.failure().expect("it has failed");
        // They come first, so that the user reads of the lane that failed first.
        let riders = endpoint.take_riders();
        for rider in &riders {
            rider.give_up();
            self.retire(rider, abandon);
        }
        let has_ended = self.lanes().has_ended(endpoint.to.process);
        let has_timed_out = endpoint.has_timed_out();
        self.wireup.abandon(endpoint);
        self.rings.release(endpoint, has_ended);
        self.endpoints.close(endpoint, has_ended);
        let lost_operations = endpoint.cancel_queued(error) | abandon(endpoint, error);
        // A copy that the kernel refuses is done again in frames.
        if endpoint.class != Class::Copy && endpoint.should_report(lost_operations) {
            // The origin of a one-sided request would wait for ever for a service that cannot connect.
            let cannot_answer = self.sender.worker() == WorkerId::SERVICE
                && !endpoint.was_open()
                && riders.is_empty();
            let gravity = match has_timed_out {
                _ if lost_operations || cannot_answer => Gravity::Error,
                true => Gravity::Outage,
                false => Gravity::MayBeNormalExit,
            };
            self.deferred.report(Report { error: error.clone(), gravity });
        }
    }

    /// Whether the transports hold no bytes for a peer, apart from peers in the `finished` job.
    pub fn is_flushed(&self, finished: Option<u32>) -> bool {
        self.endpoints.all(|endpoint| {
            let Name { job, .. } = endpoint.peer();
            !matches!(endpoint.class, Class::Tcp | Class::Rdma)
                || Some(job) == finished
                || endpoint.is_flushed()
        })
    }

    /// The longest that its thread may sleep. A NIC that loses a frame wakes nobody.
    pub fn longest_sleep(&self) -> Option<Duration> {
        (self.lanes().keeps_frames && self.lanes().rdma_bits() != 0)
            .then_some(tuning::FAILOVER_CHECK)
    }

    /// The descriptors to sleep on until the next frame, or `None` if there is work to do first.
    pub fn arm(&self) -> Option<Vec<RawFd>> {
        let has_work = !(self.deferred.due() - Due::ERRORS).is_empty() || !self.events.is_empty();
        if has_work || self.wireup.is_waiting() || !self.rings.arm(true) {
            return None;
        }
        let lanes = self.lanes().plan.lanes.iter().enumerate();
        lanes
            .filter(|(at, lane)| lane.caps.am_bcopy > 0 && self.all_lanes >> at & 1 == 1)
            .map(|(at, _)| self.lane(at).arm())
            .collect()
    }

    #[inline(always)]
    fn lane(&self, index: usize) -> &dyn Lane {
        self.endpoints.lane(index)
    }

    #[inline(always)]
    fn lane_sets(&self) -> &LaneSets {
        &self.outbound.lane_sets
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.outbound.clear();
    }
}
