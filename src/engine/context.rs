//! A context: the worker that a thread sends from, with its messages and its one-sided operations.

use super::am::{Handler, Receiver, Sender};
use super::channel::{Channel, Held, Requester};
use super::completion::Completion;
use super::counters::{Counter, Counters};
use super::deferred::Due;
use super::os;
use super::peer::Peer;
use super::polling::{Depth, PollSchedule};
use super::rma::Rma;
use super::service::Service;
use super::shared::Shared;
use super::tuning;
use super::worker::Worker;
use crate::proto::wire::{Class, Client, WorkerId, id};
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use zerocopy::IntoBytes;

pub struct Context {
    /// Counts progress calls while contexts are not locked. Otherwise each thread counts its own.
    pub(super) schedule: PollSchedule,
    pub am: Sender,
    pub rma: Rma,
    receiver: Rc<Receiver>,
    requester: RefCell<Option<Rc<dyn Requester>>>,
    /// Whether an operation was left unsent since the helper thread last looked, and whether that thread
    /// will look again.
    pub(super) left_unsent: Cell<bool>,
    pub(super) is_watched: Cell<bool>,
    pub(super) worker: Rc<Worker>,
    pub(super) shared: Arc<Shared>,
}

// SAFETY: every `Rc` in it points to something that it alone reaches, and none is ever handed out.
// Handlers and completions are `Send`.
unsafe impl Send for Context {}

impl Context {
    /// # Safety
    /// Nothing else holds an `Rc` of anything in `worker`.
    pub(super) unsafe fn new(worker: Worker, shared: &Arc<Shared>, service: &Arc<Service>) -> Self {
        let worker = Rc::new(worker);
        worker.counters.add(Counter::Contexts, 1);
        Self {
            schedule: PollSchedule::new(),
            am: Sender::new(worker.clone(), shared.clone()),
            rma: Rma::new(&worker, shared, service),
            receiver: Receiver::new(&worker),
            requester: RefCell::default(),
            left_unsent: Cell::new(false),
            is_watched: Cell::new(false),
            worker,
            shared: shared.clone(),
        }
    }

    /// Has `completion` run at the next progress, as that of an operation that has succeeded.
    pub fn defer(&self, completion: Completion) {
        self.worker.deferred.complete(completion, None);
    }

    pub(super) fn register_handler(&self, client: Client, handler: impl Handler) {
        let counters = self.worker.counters.clone();
        self.receiver.register(&self.worker, client, move |message| {
            counters.add(Counter::Receives, 1);
            handler(message)
        });
    }

    pub(super) fn register_requester(&self, requester: impl Requester) {
        // SAFETY: only the handler has it.
        let (requester, held) = (Rc::new(requester), unsafe { Held::for_handlers(&self.worker) });
        self.requester.replace(Some(requester.clone()));
        self.worker
            .register(id::CHANNEL_REPLIES, "reply", move |frame| requester.receive(held, frame));
    }

    /// For a client's own counts.
    #[inline(always)]
    pub fn counters(&self) -> &Counters {
        &self.worker.counters
    }

    #[inline(always)]
    pub fn held(&self) -> Held<'_> {
        Held::of(&self.worker)
    }

    /// The channel to a peer's service. Only [the first context](super::Engine::with_first_context) gets
    /// replies.
    #[inline(always)]
    pub fn channel(&self, peer: &Peer) -> Channel<'_> {
        let Worker { sender, rings, .. } = &*self.worker;
        let endpoint = self.rma.stream_endpoint(peer);
        Channel { endpoint, id: id::CHANNEL_REQUESTS, header: sender.as_bytes(), rings }
    }

    /// Returns how many things happened. Inside a handler it does nothing.
    #[inline(always)]
    pub(super) fn progress(&self, depth: Depth) -> u32 {
        let worker = &*self.worker;
        if worker.is_polling() {
            return 0;
        }
        let before = if worker.has_deferred_work() { self.work() } else { 0 };
        before + self.after_poll(worker.poll_rings() + worker.poll_lanes(depth))
    }

    /// Counts a progress call, and makes it if it needs no more than the rings and the best lane. If not,
    /// or if other work `is_due`, the caller makes it at [`Self::depth`].
    #[inline(always)]
    pub(super) fn try_fast_progress(&self, is_due: impl FnOnce() -> bool) -> Option<u32> {
        let Self { schedule, worker, .. } = self;
        let (is_shallow, is_silent) = (schedule.count(), worker.silence.is_long());
        let is_fast = (is_shallow || (is_silent && schedule.may_skip_in_silence()))
            && !is_due()
            && worker.is_on_fast_path();
        if !is_fast {
            None
        } else if is_silent && worker.rings.are_empty() {
            Some(0)
        } else {
            Some(self.progress_fast())
        }
    }

    #[inline(always)]
    pub(super) fn depth(&self) -> Depth {
        self.schedule.depth(self.worker.needed_depth() != Depth::Active)
    }

    #[inline(never)]
    fn progress_fast(&self) -> u32 {
        self.after_poll(self.worker.poll_fast())
    }

    #[inline(always)]
    fn after_poll(&self, count: u32) -> u32 {
        if count > 0 && self.worker.has_deferred_work() { count + self.work() } else { count }
    }

    /// Whether anything here waits for a progress call.
    #[inline]
    pub(super) fn is_busy(&self) -> bool {
        self.worker.has_deferred_work()
            || self.rma.operations.total() > 0
            || self.am.has_zcopy_sends()
    }

    /// Does what is deferred. Clients are called last, with nothing borrowed.
    #[inline(never)]
    fn work(&self) -> u32 {
        let (worker, deferred) = (&self.worker, &self.worker.deferred);
        let mut copies = if deferred.take(Due::COPIES) { self.rma.run_copies() } else { 0 };
        worker.work(|endpoint, error| {
            if worker.lanes().has_ended(endpoint.to.process) {
                self.receiver.forget(endpoint.peer());
            }
            let is_to_service =
                endpoint.to.key.worker == WorkerId::SERVICE && endpoint.class != Class::Copy;
            if let Some(requester) = self.requester.borrow().as_ref().filter(|_| is_to_service) {
                requester.lose(self.held(), endpoint.peer(), error);
            }
            self.rma.abandon(endpoint, error)
        });
        if deferred.take(Due::DETOURED_OPERATIONS) {
            copies += self.rma.advance_detoured();
        }
        if deferred.due().contains(Due::ERRORS) && !os::is_helper_thread() {
            deferred.take_reports().into_iter().for_each(|report| self.shared.report(report));
        }
        let count = copies + deferred.run_completions();
        if deferred.take(Due::REFUSED) { count + self.retry_refused() } else { count }
    }

    /// The refused message may be the answer that a peer waits for, and this progress the program's last
    /// for a long time. A NIC gets its room back by being polled, so it is given a few polls now.
    #[cold]
    fn retry_refused(&self) -> u32 {
        let worker = &self.worker;
        let retry = |_| {
            let count = worker.poll_lanes(Depth::Active);
            worker.outbound.retry_queues();
            count
        };
        let is_queued = |_: &_| worker.deferred.due().contains(Due::QUEUES);
        (0..tuning::POLLS_AFTER_REFUSAL).take_while(is_queued).map(retry).sum()
    }
}
