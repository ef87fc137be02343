//! The service: a worker that the helper thread can run while the program computes.
//!
//! It is the target of one-sided operations in software, and it sends and receives the messages of
//! clients whose handlers may run on any thread. It never calls the runtime under its lock, or on the
//! helper thread. One lock covers it all.

mod replies;
mod responder;

use super::am::{Handler, Receiver};
use super::channel::{Held, Server};
use super::counters::{Counter, Counters};
use super::deferred::{Due, Report};
use super::endpoint::Endpoint;
use super::error::Error;
use super::lock::ElidedLock;
use super::mr::Regions;
use super::os::Waker;
use super::peer::Peer;
use super::polling::Depth;
use super::shared::Shared;
use super::worker::Worker;
use crate::mem::Buffer;
use crate::proto::wire::{AmId, Client, Framing, LanePair, Name, WorkerAddress, WorkerId};
use responder::Responder;
use rustc_hash::FxHashMap;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::os::fd::RawFd;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::Duration;

pub struct Service {
    /// The least [`Depth`] at which polling is worth taking the lock.
    needed_depth: AtomicU8,
    state: ElidedLock<State>,
    pub(super) counters: Arc<Counters>,
}

struct State {
    regions: Rc<RefCell<Regions>>,
    responder: Rc<Responder>,
    receiver: Rc<Receiver>,
    /// To the services of peers, for clients' messages.
    endpoints: RefCell<FxHashMap<Name, Rc<Endpoint>>>,
    /// Since the helper thread last looked: whether the program polled, and whether anything came.
    program_polled: Cell<bool>,
    had_traffic: Cell<bool>,
    /// `Some` while the helper thread sleeps until the next frame.
    sleeper: Cell<Option<Arc<Waker>>>,
    worker: Rc<Worker>,
}

// SAFETY: every `Rc` in it points to something that it alone reaches, and none is ever handed out. The
// handlers of clients are `Send`.
unsafe impl Send for State {}

/// What the helper thread finds when it looks at the service.
pub(super) enum Visit {
    /// The program is serving traffic itself.
    NotNeeded,
    /// Nothing is left to do, and the next frame will make one of these readable. It may sleep that long.
    Armed(Vec<RawFd>, Option<Duration>),
    /// It has to be polled again. `made_progress` says whether this poll achieved anything.
    Unarmed { made_progress: bool },
}

impl Service {
    /// # Safety
    /// Nothing else holds an `Rc` of `worker`. Until the service is locking, its callers take turns.
    pub(super) unsafe fn new(worker: Worker, is_locking: bool) -> Self {
        let (worker, regions) = (Rc::new(worker), Rc::<RefCell<Regions>>::default());
        let responder = responder::register(&worker, regions.clone());
        let (counters, receiver) = (worker.counters.clone(), Receiver::new(&worker));
        let (endpoints, program_polled, had_traffic, sleeper) = Default::default();
        let state = State {
            regions,
            responder,
            receiver,
            endpoints,
            program_polled,
            had_traffic,
            sleeper,
            worker,
        };
        // SAFETY: from the caller.
        let state = unsafe { ElidedLock::new(state, is_locking) };
        Self { needed_depth: (Depth::All as u8).into(), state, counters }
    }

    /// Takes the lock from now on. Call it before a second thread uses the service.
    pub(super) fn start_locking(&self) {
        self.state.with(|state| assert!(!state.worker.is_polling(), "a handler started a thread"));
        // SAFETY: if it is not locking, only this thread is using it. The service runs others' code
        // only in handlers, and this is not one.
        unsafe { self.state.start_locking() }
    }

    /// Sends a message to the service of a [connected](super::Engine::connect_service) peer, whose client
    /// has [registered](super::Engine::register_handler) there. What cannot leave at once is copied.
    /// The frames are added to the client's `counter`.
    pub fn send(&self, to: Name, id: AmId, head: Buffer, body: Buffer, counter: Counter) {
        self.with(|state| {
            let (endpoint, len) = (&state.endpoints.borrow()[&to], head.len() + body.len());
            let framing = Framing::of_message(state.worker.sender, id, len, endpoint.max_frame);
            self.counters.add(counter, endpoint.send_copy(framing, head, body));
        })
    }

    /// Whether the messages to a peer have left, and need no further progress.
    pub fn has_sent_all(&self, to: Name) -> Result<bool, Arc<Error>> {
        self.with(|state| {
            let endpoint = &state.endpoints.borrow()[&to];
            endpoint.failure().cloned().map_or_else(|| Ok(endpoint.has_sent_all(false)), Err)
        })
    }

    pub(super) fn connect(&self, shared: &Shared, peer: &Peer) {
        // The runtime may block, so it is asked before the lock is taken.
        let (address, lanes) = (shared.address_of(peer), peer.route.messages);
        let key =
            super::endpoint::EndpointKey { peer: peer.name, worker: WorkerId::SERVICE, lanes };
        self.with(|state| {
            let endpoint = state.worker.connect(
                key,
                (&address, shared.contact(peer, &address)),
                peer.route.wireup,
            );
            state.endpoints.borrow_mut().insert(peer.name, endpoint);
        });
    }

    pub(super) fn register_handler(&self, client: Client, handler: impl Handler) {
        self.state.with(|state| state.receiver.register(&state.worker, client, handler));
    }

    pub(super) fn register_server(&self, server: impl Server) {
        self.state.with(|state| state.responder.clone().register_server(&state.worker, server));
    }

    /// Runs `work` with the service stopped meanwhile. It must not call the engine.
    pub fn hold<R>(&self, work: impl FnOnce(Held) -> R) -> R {
        self.state.with(|state| work(Held::of(&state.worker)))
    }

    /// Runs `work` on the table of regions, with the service stopped meanwhile.
    #[inline]
    pub(super) fn with_regions<R>(&self, work: impl FnOnce(&mut Regions) -> R) -> R {
        self.state.with(|state| work(&mut state.regions.borrow_mut()))
    }

    /// Keeps polling a lane for a while, because a peer is about to use it.
    pub(super) fn expect_traffic(&self, lane: u8) {
        self.with(|state| state.worker.expect_traffic(lane));
    }

    /// Uses the service's worker and not a context's: the caller may hold a lock of Open MPI that a
    /// context's handler is waiting for.
    pub(super) fn reaches(&self, lanes: LanePair, peer: &WorkerAddress) -> bool {
        self.state.with(|state| state.worker.reaches(lanes, peer))
    }

    pub(super) fn is_flushed(&self, finished: Option<u32>) -> bool {
        self.state.with(|State { worker, .. }| {
            !worker.deferred.due().contains(Due::QUEUES) && worker.is_flushed(finished)
        })
    }

    #[inline(always)]
    pub(super) fn is_due(&self, depth: Depth) -> bool {
        depth as u8 >= self.needed_depth.load(Relaxed)
    }

    /// For a thread of the program: serves what has come, unless another thread is doing so. It also
    /// reports the errors that the helper thread has met.
    #[inline]
    pub(super) fn progress(&self, depth: Depth, shared: &Shared) -> u32 {
        let served = self.state.try_with(|state| {
            state.program_polled.set(true);
            let count = state.progress(depth);
            // We may have taken the frame that would have woken the helper, and leave its work unfinished.
            if count > 0
                && let Some(sleeper) = state.sleeper.take()
            {
                sleeper.wake();
            }
            let deferred = &state.worker.deferred;
            let reports = deferred.due().contains(Due::ERRORS).then(|| deferred.take_reports());
            self.publish_needed_depth(state);
            (count, reports)
        });
        let (count, reports): (u32, Option<VecDeque<Report>>) = served.unwrap_or_default();
        if let Some(reports) = reports {
            reports.into_iter().for_each(|report| shared.report(report));
        }
        count
    }

    /// The same for the helper thread.
    pub(super) fn progress_as_helper(&self, waker: &Arc<Waker>) -> Visit {
        let visit = self.state.try_with(|state| {
            let (worker, counters) = (&state.worker, &self.counters);
            worker.rings.arm(false);
            state.sleeper.take();
            if state.program_polled.take() & state.had_traffic.take() {
                return Visit::NotNeeded;
            }
            let before = counters.get(Counter::Served);
            let made_progress = state.progress(Depth::Tick) > 0;
            counters.add(Counter::HelperServed, (counters.get(Counter::Served) - before) as usize);
            self.publish_needed_depth(state);
            // The first attempt may only clear the signal that woke us.
            let armed = worker.arm().or_else(|| worker.arm());
            state.sleeper.set(armed.is_some().then(|| waker.clone()));
            armed.map_or(Visit::Unarmed { made_progress }, |armed| {
                Visit::Armed(armed, worker.longest_sleep())
            })
        });
        visit.unwrap_or(Visit::NotNeeded)
    }

    fn with<R>(&self, work: impl FnOnce(&State) -> R) -> R {
        self.state.with(|state| {
            let result = work(state);
            self.publish_needed_depth(state);
            result
        })
    }

    #[inline]
    fn publish_needed_depth(&self, State { worker, .. }: &State) {
        let needed = if worker.has_deferred_work() { Depth::Active } else { worker.needed_depth() };
        if self.needed_depth.load(Relaxed) != needed as u8 {
            self.needed_depth.store(needed as u8, Relaxed);
        }
    }
}

impl State {
    #[inline]
    fn progress(&self, depth: Depth) -> u32 {
        let worker = &self.worker;
        let count = match worker.poll_rings() {
            0 => worker.poll_lanes(depth),
            count => {
                worker.activate_rings();
                count + if depth == Depth::Active { 0 } else { worker.poll_lanes(depth) }
            }
        };
        if count > 0 {
            self.had_traffic.set(true);
        }
        if worker.has_deferred_work() && !worker.is_polling() {
            self.work();
        }
        count
    }

    #[inline(never)]
    fn work(&self) {
        self.worker.work(|endpoint, _| {
            if self.worker.lanes().has_ended(endpoint.to.process) {
                self.receiver.forget(endpoint.peer());
            }
            false
        });
    }
}
