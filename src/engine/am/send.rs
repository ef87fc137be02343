//! Sends a context's messages: at once if the lane has room, and otherwise from the endpoint's queue.

use crate::engine::completion::Completion;
use crate::engine::counters::Counter;
use crate::engine::deferred::Due;
use crate::engine::endpoint::{Endpoint, Payload, SendMode};
use crate::engine::peer::{ByPeer, Peer};
use crate::engine::shared::Shared;
use crate::engine::tuning;
use crate::engine::worker::Worker;
use crate::lane::{self, CompletionHandler};
use crate::mem::{Buffer, BufferMut, Lent};
use crate::proto::wire::{AmId, Batch, Class, Framing, WorkerId, id};
use crate::uct::{MemoryHandle, Notify};
use slab::Slab;
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

/// A message that may have to wait. Its receiver gets `head` and `body` as one.
pub struct Outgoing {
    pub id: AmId,
    pub head: Lent,
    pub body: Lent,
    /// The memory that the client holds while the message waits. It counts against the queues' budget.
    pub weight: usize,
    /// Runs once the message has left, or is lost with its peer.
    pub completion: Completion,
}

pub struct Sender {
    endpoints: RefCell<ByPeer<Rc<Endpoint>>>,
    zcopy: Rc<ZcopySends>,
    worker: Rc<Worker>,
    shared: Arc<Shared>,
}

type ZcopySend = (Outgoing, Arc<MemoryHandle>, Rc<Endpoint>);

/// The messages that a NIC is reading from the client's memory.
struct ZcopySends {
    unfinished: RefCell<Slab<ZcopySend>>,
    worker: Rc<Worker>,
}

impl Sender {
    pub(in crate::engine) fn new(worker: Rc<Worker>, shared: Arc<Shared>) -> Self {
        let zcopy = Rc::new(ZcopySends { unfinished: RefCell::default(), worker: worker.clone() });
        Self { endpoints: RefCell::default(), zcopy, worker, shared }
    }

    /// Sends a message if it can leave whole and now.
    ///
    /// Over TCP each frame costs a system call. So with [`SendMode::Aggregate`], a small message that
    /// follows another with no progress in between is refused, and [`Self::send`] then has the lane hold it.
    #[inline(always)]
    pub fn try_send(
        &self,
        peer: &Peer,
        id: AmId,
        head: Buffer,
        body: Buffer,
        mode: SendMode,
    ) -> bool {
        let len = head.len() + body.len();
        self.try_with(peer, id, len, mode, |endpoint, frame_id| {
            endpoint.try_send(frame_id, head, body)
        })
    }

    /// The same, for a message of `len` bytes that `fill` writes. `fill` runs only if the message leaves.
    pub fn try_send_packed(
        &self,
        peer: &Peer,
        id: AmId,
        len: usize,
        mode: SendMode,
        fill: &mut dyn FnMut(BufferMut),
    ) -> bool {
        self.try_with(peer, id, len, mode, |endpoint, id| endpoint.try_send_packed(id, len, fill))
    }

    #[inline(always)]
    fn try_with(
        &self,
        peer: &Peer,
        id: AmId,
        len: usize,
        mode: SendMode,
        send: impl FnOnce(&Endpoint, u8) -> bool,
    ) -> bool {
        let endpoints = self.endpoints.borrow();
        let (Some(endpoint), Some(frame_id)) = (endpoints.get(peer), id.frame_id()) else {
            return false;
        };
        if len > endpoint.max_frame {
            return false;
        }
        if endpoint.class == Class::Tcp {
            if should_wait(endpoint, len, mode) {
                return false;
            }
            endpoint.note_send();
        }
        let was_sent = send(endpoint, frame_id);
        if was_sent {
            self.count(len);
            if self.worker.rings.advance_setup(endpoint) && self.shared.peers.allows_inline_sends()
            {
                // SAFETY: contexts are locked only after inline sends are forbidden and closed.
                unsafe { endpoint.open_inline_send() }
            }
        }
        was_sent
    }

    /// Sends a message of up to [`Fragment::MAX_TOTAL`](crate::proto::wire::Fragment::MAX_TOTAL) bytes.
    /// True if it has left already, in which case its completion is dropped and never runs.
    pub fn send(&self, peer: &Peer, message: Outgoing, mode: SendMode) -> bool {
        let (endpoint, len) = (self.endpoint(peer), message.head.len() + message.body.len());
        let framing = Framing::of_message(self.worker.sender, message.id, len, endpoint.max_frame);
        if let Framing::Whole(frame_id) = framing
            && let Some(memory) = self.register_for_zcopy(&endpoint, &message)
        {
            match self.zcopy.post(&endpoint, frame_id, message, memory) {
                None => self.count(len),
                Some(refused) => self.queue(&endpoint, framing, refused, mode),
            }
            return false;
        }
        let was_sent =
            self.try_send(peer, message.id, message.head.buffer(), message.body.buffer(), mode);
        if !was_sent {
            self.queue(&endpoint, framing, message, mode);
        }
        was_sent
    }

    fn queue(&self, endpoint: &Endpoint, framing: Framing, message: Outgoing, mode: SendMode) {
        let Outgoing { head, body, weight, completion, .. } = message;
        let len = head.len() + body.len();
        self.count(len);
        self.worker.counters.add(Counter::Queued, 1);
        let waits = endpoint.class == Class::Tcp && should_wait(endpoint, len, mode);
        match framing {
            // The completion waits for the progress that releases the frame, so a blocking send is not late.
            Framing::Whole(id) if waits && endpoint.try_hold(id, head.buffer(), body.buffer()) => {
                self.worker.deferred.complete(completion, None)
            }
            Framing::Whole(id)
                if len <= tuning::SMALL && Batch::room(len) <= endpoint.max_frame =>
            {
                let append =
                    |frame: &mut _| Batch::append(frame, id, [head.buffer(), body.buffer()]);
                endpoint.aggregate(id::BATCH, &[], Batch::room(len), append);
                endpoint.complete_with_open_frame(completion, weight);
                endpoint.send_queued(SendMode::Now);
            }
            _ => endpoint.send_payload(Payload { framing, head, body }, Some((completion, weight))),
        }
        if endpoint.class.is_nic() && endpoint.is_backed_up() {
            self.worker.deferred.schedule(Due::REFUSED);
        }
    }

    fn register_for_zcopy(
        &self,
        endpoint: &Endpoint,
        message: &Outgoing,
    ) -> Option<Arc<MemoryHandle>> {
        let (Outgoing { head, body, .. }, rcache) = (message, &self.shared.rcache);
        if body.len() < tuning::ZCOPY_FROM
            || endpoint.class != Class::Rdma
            || endpoint.is_backed_up()
            || endpoint.breakage().is_some()
        {
            return None;
        }
        let (lane, caps) = (endpoint.to.key.lanes.local, endpoint.caps());
        let fits = head.len() <= caps.am_header && caps.am_zcopy.admits(head.len() + body.len());
        let register = || rcache.register(&self.shared.lanes, lane, body.buffer(), false).ok();
        (fits && rcache.is_caching).then(register).flatten()
    }

    /// False while the queues are over their budget and this peer's is one of them. A client should
    /// then send only what it cannot put off.
    #[inline]
    pub fn has_room(&self, peer: &Peer) -> bool {
        !self.worker.outbound.is_over_budget()
            || !self.endpoints.borrow().get(peer).is_some_and(|endpoint| endpoint.is_backed_up())
    }

    /// The longest message that takes a single frame to this peer.
    pub fn max_frame(&self, peer: &Peer) -> usize {
        self.endpoint(peer).max_frame
    }

    #[inline]
    pub(in crate::engine) fn has_zcopy_sends(&self) -> bool {
        !self.zcopy.unfinished.borrow().is_empty()
    }

    #[inline]
    fn endpoint(&self, peer: &Peer) -> Rc<Endpoint> {
        let known = self.endpoints.borrow().get(peer).cloned();
        known.unwrap_or_else(|| self.connect(peer))
    }

    #[cold]
    fn connect(&self, peer: &Peer) -> Rc<Endpoint> {
        let endpoint =
            self.shared.connect(&self.worker, peer, WorkerId::FIRST, peer.route.messages);
        let ours = self.shared.peers.get(peer.name);
        if let (Class::Shared | Class::Rdma, Some(peer)) = (endpoint.class, ours) {
            endpoint.serve_inline_sends_of(peer);
        }
        self.endpoints.borrow_mut().insert(&self.shared.peers, peer, endpoint.clone());
        endpoint
    }

    #[inline(always)]
    fn count(&self, len: usize) {
        self.worker.counters.add(Counter::Sends, 1);
        self.worker.counters.add(Counter::SendBytes, len);
    }
}

#[inline]
fn should_wait(endpoint: &Endpoint, len: usize, mode: SendMode) -> bool {
    mode == SendMode::Aggregate
        && len <= tuning::SMALL
        && endpoint.is_in_burst()
        && endpoint.can_hold()
}

impl ZcopySends {
    /// Hands the message back if the endpoint does not take it.
    fn post(
        self: &Rc<Self>,
        endpoint: &Rc<Endpoint>,
        frame_id: u8,
        message: Outgoing,
        memory: Arc<MemoryHandle>,
    ) -> Option<Outgoing> {
        let mut unfinished = self.unfinished.borrow_mut();
        let notify = Notify(Rc::downgrade(self) as _, unfinished.vacant_key());
        let (head, body) = (message.head.buffer(), (message.body.buffer(), &*memory));
        // SAFETY: the loans and the registration are kept until the event.
        if !endpoint.post_uct(|uct| unsafe { uct.am_zcopy(frame_id, head, body, notify) }) {
            return Some(message);
        }
        unfinished.insert((message, memory, endpoint.clone()));
        None
    }
}

impl CompletionHandler for ZcopySends {
    fn completed(self: Rc<Self>, key: usize, result: Result<u64, lane::Error>) {
        let (Outgoing { completion, .. }, _, endpoint) = self.unfinished.borrow_mut().remove(key);
        let error = match result {
            Ok(_) => None,
            // The flow has a copy.
            Err(cause) if endpoint.may_fail_over() => {
                endpoint.fail(cause.0);
                None
            }
            Err(cause) => Some(endpoint.fail_operation(cause)),
        };
        self.worker.deferred.complete(completion, error);
    }
}
