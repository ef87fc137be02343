//! The dedicated context: one that a single client has to itself, with interfaces and sockets of its own.
//!
//! Its handlers and completions are all that client's. So the helper thread may run it while the program
//! computes, which it may not do with the contexts whose handlers call Open MPI.

use super::Engine;
use super::completion::Completion;
use super::context::Context;
use super::counters::Counters;
use super::endpoint::{Endpoint, InPlace, RingSetup, SendMode};
use super::error::Error;
use super::peer::Peer;
use super::polling::Depth;
use super::rma::{Operation, Refused, Transfer};
use super::scope::Scope;
use super::tuning::LINGER;
use super::worker::{Rings, Worker};
use crate::mem::{Buffer, BufferMut, Lent, LentMut};
use crate::proto::wire::{Class, DedicatedAddress, Handle, Malformed, Name, SenderId, WorkerId};
use crate::ring::RingWriter;
use std::cell::Cell;
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

/// The frame ids below this are the client's.
const CLIENT_IDS: u8 = 16;

/// How often an interception looks at rings: for about a round trip between distant cores.
const LOOKS: usize = 1024;
/// After one that has found nothing, and now and then, this many are left out. So the other lanes are
/// seldom kept waiting, and never starved.
const PAUSE: u8 = 4;

/// Off the fast path, a poll is mostly a system call. After this many that found nothing, every other call
/// leaves it out, which delays the next frame by one call.
const SILENT_AFTER: u64 = 4096;

pub struct Dedicated {
    context: Context,
    gets: Scope,
    /// Counts the calls of [`Self::intercept`] since one found nothing. It wraps around.
    interceptions: Cell<u8>,
    empty_polls: Cell<u64>,
    engine: Arc<Engine>,
    /// It shares `Rc`s with its handlers and endpoints, so they can only change threads together.
    is_not_send: PhantomData<Rc<()>>,
}

impl Dedicated {
    /// Also returns what to publish for peers, which are each given `credit`.
    pub fn open(engine: Arc<Engine>, credit: u32) -> Result<(Self, Vec<u8>), Error> {
        let (shared, id) = (&engine.shared, WorkerId::DEDICATED);
        let opened = shared.lanes.open_interfaces(id)?;
        let address = DedicatedAddress { lanes: shared.lanes.addresses(&opened)?, credit };
        let worker = Worker::new(shared.lanes.clone(), id, opened)?;
        engine.client_counters.lock().push(worker.counters.clone());
        // SAFETY: the worker is new.
        let context = unsafe { Context::new(worker, shared, &engine.service) };
        let (gets, (interceptions, empty_polls)) = (engine.open_scope(), Default::default());
        Ok((
            Self { context, gets, interceptions, empty_polls, engine, is_not_send: PhantomData },
            address.encode(),
        ))
    }

    #[inline(always)]
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    pub fn sender(&self) -> SenderId {
        self.context.worker.sender
    }

    pub fn counters(&self) -> Arc<Counters> {
        self.context.worker.counters.clone()
    }

    /// Has `handler` get the frames with this id. It runs inside [`Self::progress`].
    pub fn register(&self, id: u8, handler: impl Fn(&[u8]) -> Result<(), Malformed> + 'static) {
        assert!(id < CLIENT_IDS);
        self.context.worker.register(id, "message", handler);
    }

    /// Has `placer` give the place of such a frame's payload, each time that a piece of it has come.
    pub fn register_placer(
        &self,
        id: u8,
        placer: impl Fn(&[u8], usize, &mut dyn FnMut(BufferMut)) + 'static,
    ) {
        self.context.worker.register_placer(id, placer);
    }

    /// Returns how many things happened. On the helper thread, errors wait for the program's next call.
    #[inline(always)]
    pub fn progress(&self) -> u32 {
        self.context.try_fast_progress(|| false).unwrap_or_else(|| self.progress_fully())
    }

    #[inline(never)]
    fn progress_fully(&self) -> u32 {
        let (depth, empty) = (self.context.depth(), self.empty_polls.get());
        let rests = empty >= SILENT_AFTER && empty % 2 == 1 && depth == Depth::Active;
        let count = if rests && !self.context.is_busy() { 0 } else { self.context.progress(depth) };
        self.empty_polls.set(if count == 0 { empty + 1 } else { 0 });
        count
    }

    /// For a caller that waits for one frame: offers the next that comes through a ring to `takes`, in place
    /// of its handler. If it `may_spin`, it waits a moment for one. After false, make progress as usual.
    #[inline(always)]
    pub fn intercept(&self, may_spin: bool, takes: impl FnMut(u8, &[u8]) -> bool) -> bool {
        let (worker, calls) = (&*self.context.worker, self.interceptions.get().wrapping_add(1));
        self.interceptions.set(calls);
        if calls < PAUSE || !worker.is_on_fast_path() {
            return false;
        }
        let outcome = worker.rings.offer(if may_spin { LOOKS } else { 1 }, takes);
        if outcome.is_none() {
            self.interceptions.set(0);
        }
        outcome == Some(true)
    }

    /// The same on every lane, for a caller that comes seldom.
    pub fn progress_deeply(&self) -> u32 {
        self.context.progress(Depth::Tick)
    }

    /// Opens the endpoint to a peer's dedicated context. Also returns the credit that the peer gives.
    pub fn connect(&self, name: Name) -> Result<(DedicatedEndpoint, usize), Error> {
        let (shared, worker) = (&self.engine.shared, &self.context.worker);
        let (credit, peer) = (shared.dedicated_address_of(name)?.credit, self.engine.peer(name)?);
        let endpoint = shared.connect(worker, &peer, WorkerId::FIRST, peer.route.messages);
        let (rings, has_sent) = (worker.rings.clone(), Cell::new(false));
        Ok((DedicatedEndpoint { endpoint, rings, peer, has_sent }, credit as usize))
    }

    /// Reads the start of a peer's registration, perhaps into a GPU's memory. False if too much is unfinished, until some progress.
    pub fn get(&self, from: (&Peer, &Handle), into: LentMut, completion: Completion) -> bool {
        let (peer, handle) = from;
        let transfer = Transfer { operation: Operation::Get(into), address: handle.base, handle };
        let (rma, completion) = (&self.context.rma, Some(completion));
        let gpu = self.engine.runtime().accelerator();
        let started = match gpu.is_some_and(|gpu| gpu.holds(transfer.operation.local().as_ptr())) {
            true => rma.start_on_device(peer, transfer, &self.gets, completion),
            false => rma.start(peer, transfer, &self.gets, completion, SendMode::Now),
        };
        match started {
            Err(Refused::Full) => return false,
            Err(Refused::Invalid(error)) => self.report(error),
            Ok(()) => {}
        }
        true
    }

    /// Tells the runtime of an error, at the program's next progress.
    pub fn report(&self, error: Arc<Error>) {
        self.context.worker.deferred.report_error(error);
    }

    /// Repeats `progress` for a moment, until it returns true and nothing is on its way out. See
    /// [`Engine::drain`].
    pub fn drain(&self, has_finished: bool, mut progress: impl FnMut() -> bool) {
        let (finished, start) = (has_finished.then_some(self.engine.name().job), Instant::now());
        let is_drained = || !self.context.is_busy() && self.context.worker.is_flushed(finished);
        while !(progress() && is_drained()) && start.elapsed() < LINGER {
            self.engine.progress();
            std::thread::yield_now();
        }
    }
}

/// Carries frames to one peer, in order. Each send takes a whole frame or nothing.
pub struct DedicatedEndpoint {
    endpoint: Rc<Endpoint>,
    rings: Rc<Rings>,
    peer: Arc<Peer>,
    has_sent: Cell<bool>,
}

impl DedicatedEndpoint {
    pub fn peer(&self) -> &Peer {
        &self.peer
    }

    #[inline(always)]
    pub fn class(&self) -> Class {
        self.endpoint.class
    }

    #[inline(always)]
    pub fn max_frame(&self) -> usize {
        self.endpoint.max_frame
    }

    /// The same for now: a ring takes longer frames than the queue that it replaces.
    pub fn longest_frame(&self) -> usize {
        match *self.endpoint.ring_setup.borrow() {
            RingSetup::Moved => RingWriter::LONGEST,
            _ => self.endpoint.max_frame,
        }
    }

    /// Whether a NIC or the kernel can copy from the peer's memory, without its help.
    pub fn can_read(&self) -> bool {
        self.peer.has_rails() || self.peer.has_cma()
    }

    /// The shortest way to a ring or a NIC. After false, try [`Self::send`].
    #[inline(always)]
    pub fn send_inline(&self, id: u8, head: Buffer, body: Buffer) -> bool {
        self.endpoint.send_inline(id, head, body)
    }

    pub fn send(&self, id: u8, head: Buffer, body: Buffer) -> bool {
        self.after(self.endpoint.try_send(id, head, body))
    }

    /// `fill` runs only if the frame leaves.
    pub fn send_packed(&self, id: u8, len: usize, fill: &mut dyn FnMut(BufferMut)) -> bool {
        self.after(self.endpoint.try_send_packed(id, len, fill))
    }

    fn after(&self, was_sent: bool) -> bool {
        let endpoint = &self.endpoint;
        endpoint.note_send();
        self.has_sent.set(self.has_sent.get() || was_sent);
        if was_sent
            && self.rings.advance_setup(endpoint)
            && matches!(endpoint.class, Class::Shared | Class::Rdma)
        {
            endpoint.open_own_inline_send();
        }
        was_sent
    }

    /// Whether a frame would follow another with no progress in between, on a lane that gains by
    /// [holding](Self::hold) it.
    pub fn is_in_burst(&self) -> bool {
        self.endpoint.is_in_burst() && self.endpoint.can_hold()
    }

    /// The frame leaves with the next send or progress, or else by itself after about a millisecond.
    pub fn hold(&self, id: u8, head: Buffer, body: Buffer) -> bool {
        self.endpoint.try_hold(id, head, body)
    }

    pub fn takes_payloads(&self) -> bool {
        self.peer.route.in_place
    }

    /// Sends a short frame and then `bytes`, which stay lent until the endpoint [is clear](Self::is_clear).
    pub fn send_payload(&self, id: u8, frame: Vec<u8>, bytes: Lent, stays_until_received: bool) {
        self.endpoint.send_in_place(InPlace { id, frame, bytes, stays_until_received });
    }

    /// Whether no payload is waiting to leave, or has been lost.
    pub fn is_clear(&self) -> bool {
        !self.endpoint.is_backed_up() && !self.has_failed()
    }

    /// Until a frame has left, a refusal may mean that the peer has not yet answered a connection request.
    pub fn has_sent(&self) -> bool {
        self.has_sent.get()
    }

    pub fn has_failed(&self) -> bool {
        self.endpoint.failure().is_some()
    }

    /// Tells the runtime that the failure has cost an operation.
    pub fn report_loss(&self) {
        self.endpoint.fail_operation(crate::lane::Error("the connection was closed".into()));
    }
}
