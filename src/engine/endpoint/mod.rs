//! An endpoint: one worker's connection to one worker of a peer, and the queue of what waits to leave.

mod failure;
mod outbound;
mod queue;
mod tunnel;

pub use outbound::Outbound;
pub use queue::{InPlace, Payload, PendingOps, RecordMark, SendMode};

use super::error::Error;
use super::inline::InlineSend;
use super::peer::Peer;
use crate::lane::{Connection, Outflow, Posted};
use crate::mem::{Buffer, BufferMut};
use crate::proto::select::{Caps, Contact};
use crate::proto::wire::{Class, IfaceAddress, LanePair, Name, Process, WorkerId};
use crate::ring::RingWriter;
use crate::uct;
use queue::Queue;
use std::any::Any;
use std::cell::{Cell, OnceCell, RefCell};
use std::rc::{Rc, Weak};
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct EndpointKey {
    pub peer: Name,
    pub worker: WorkerId,
    pub lanes: LanePair,
}

/// The far end of an endpoint.
pub struct Destination {
    pub key: EndpointKey,
    pub address: IfaceAddress,
    pub contact: Option<Box<Contact>>,
    pub process: Process,
    /// On a lane that needs wireup, the endpoint that carries the requests.
    pub via: Option<Rc<Endpoint>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Open,
    /// It has no connection yet, or wireup has not finished.
    Connecting,
    /// The lane has refused a send, and will tell when it has room.
    Pending,
    /// Its NIC has failed, and the worker has yet to find a detour.
    Broken,
    Failed,
}

/// How far an endpoint within a node has come in moving to a ring.
pub enum RingSetup {
    /// A ring is offered after this many more frames.
    Counting(u32),
    Offered(Box<RingWriter>),
    Moved,
    /// It will have no ring.
    Never,
}

pub struct Endpoint {
    state: Cell<State>,
    /// `None` before it is made, and after a failure.
    connection: RefCell<Option<Box<dyn Connection>>>,
    /// Whether the queue holds anything, which nothing may then overtake.
    is_backed_up: Cell<bool>,
    /// Whether it is in the worker's list of queues to retry.
    is_listed: Cell<bool>,
    queue: RefCell<Queue>,
    /// The longest frame that both ends take.
    pub max_frame: usize,
    /// The lane's bit if sending should keep the lane active, and otherwise 0.
    activates: u32,
    pub class: Class,
    /// Tells it from the worker's other endpoints, past and present.
    pub number: usize,
    pub to: Destination,
    pub ring_setup: RefCell<RingSetup>,
    /// The worker's count of polls at the last send, to recognise a burst.
    last_send: Cell<u32>,
    /// The peer whose inline send this endpoint may open.
    inline_peer: OnceCell<Arc<Peer>>,
    /// The same shortcut, for a client that holds the endpoint itself.
    own_inline: InlineSend,
    was_open: Cell<bool>,
    /// `Some` on a NIC.
    pub flow: Option<Rc<Outflow>>,
    /// Why its own lane failed, and why nothing more can leave. A detour may lie between the two.
    breakage: OnceCell<Arc<Error>>,
    failure: OnceCell<Arc<Error>>,
    /// After a detour, the connection that it had. The NIC may still be working on its operations.
    former: Cell<Option<Box<dyn Connection>>>,
    /// The endpoints whose detours run through this one.
    riders: RefCell<Vec<Weak<Self>>>,
    /// `Some` once the failure has been reported; true if it had cost operations by then.
    reported: Cell<Option<bool>>,
    outbound: Rc<Outbound>,
    this: Weak<Self>,
}

impl Endpoint {
    /// It queues what it is given until it has a [connection](Self::set_connection) and is
    /// [opened](Self::set_open).
    pub fn new(
        outbound: &Rc<Outbound>,
        number: usize,
        to: Destination,
        our_frame_limit: u32,
        ring_setup: RingSetup,
        flow: Option<Outflow>,
    ) -> Rc<Self> {
        let (lane, sets) = (to.key.lanes.local, &outbound.lane_sets);
        let class = outbound.lanes.class(lane);
        // Only on shared memory does a send need no progress.
        let needs_polls =
            sets.connected.get() & !sets.always_active.get() & outbound.lanes.poll_bit(lane);
        Rc::new_cyclic(|this| Self {
            state: Cell::new(State::Connecting),
            connection: RefCell::default(),
            is_backed_up: Cell::new(false),
            is_listed: Cell::new(false),
            queue: RefCell::default(),
            max_frame: our_frame_limit.min(to.address.frame_limit) as usize,
            activates: if class == Class::Shared { 0 } else { needs_polls },
            class,
            number,
            to,
            ring_setup: ring_setup.into(),
            last_send: Cell::new(outbound.polls.get().wrapping_sub(1)),
            inline_peer: OnceCell::new(),
            own_inline: InlineSend::default(),
            was_open: Cell::new(false),
            flow: flow.map(Rc::new),
            breakage: OnceCell::new(),
            failure: OnceCell::new(),
            former: Cell::new(None),
            riders: RefCell::default(),
            reported: Cell::new(None),
            outbound: outbound.clone(),
            this: this.clone(),
        })
    }

    pub fn peer(&self) -> Name {
        self.to.key.peer
    }

    pub fn caps(&self) -> &Caps {
        &self.outbound.lanes.lane(self.to.key.lanes.local).caps
    }

    /// Returns the connection that it had.
    pub fn set_connection(&self, new: Option<Box<dyn Connection>>) -> Option<Box<dyn Connection>> {
        self.close_inline_send();
        self.connection.replace(new)
    }

    pub fn set_open(&self) {
        if self.state.get() == State::Connecting {
            self.state.set(State::Open);
            self.was_open.set(true);
        }
    }

    pub fn was_open(&self) -> bool {
        self.was_open.get()
    }

    /// Sends a frame now, unless the lane has no room or the queue is not empty.
    #[inline(always)]
    pub fn try_send(&self, id: u8, head: Buffer, body: Buffer) -> bool {
        !self.is_backed_up.get() && self.try_send_unordered(id, head, body)
    }

    /// The same, for a frame of `len` bytes that `fill` writes. `fill` runs only if the frame leaves.
    pub fn try_send_packed(&self, id: u8, len: usize, fill: &mut dyn FnMut(BufferMut)) -> bool {
        !self.is_backed_up.get() && self.post(|connection| connection.send_packed(id, len, fill))
    }

    /// Sends a frame now if the lane has room, ahead of whatever is queued.
    #[inline(always)]
    pub fn try_send_unordered(&self, id: u8, head: Buffer, body: Buffer) -> bool {
        self.post(|connection| connection.send(id, head, body))
    }

    /// Posts an operation that only UCT has, ahead of whatever is queued. False if it was not taken.
    #[inline]
    pub fn post_uct(&self, operation: impl FnOnce(&uct::Endpoint) -> Posted) -> bool {
        self.post(|connection| as_uct(connection).map_or(Ok(false), operation))
    }

    /// Gives `work` the UCT endpoint, in any state. `None` if there is none, as after a detour.
    pub fn with_uct<R>(&self, work: impl FnOnce(&uct::Endpoint) -> R) -> Option<R> {
        self.connection.borrow().as_deref().and_then(as_uct).map(work)
    }

    /// Every operation but an inline send reaches the lane through here. The borrow is exclusive, so that a `fill` which
    /// sends on the same endpoint panics and does not damage the frame.
    #[inline(always)]
    fn post(&self, operation: impl FnOnce(&dyn Connection) -> Posted) -> bool {
        if self.activates != 0 {
            self.outbound.lane_sets.activate(self.activates);
        }
        if self.state.get() != State::Open && !self.has_room_again() {
            return false;
        }
        let posted = self.connection.borrow_mut().as_deref().map_or(Ok(false), operation);
        if posted != Ok(true) {
            self.handle_refusal(posted);
            return false;
        }
        true
    }

    #[inline(never)]
    fn handle_refusal(&self, posted: Posted) {
        match posted {
            Err(cause) => self.fail(cause.0),
            Ok(_) if self.ask(|connection| connection.wait_for_room()) => {
                self.close_inline_send();
                self.state.set(State::Pending);
            }
            Ok(_) => {}
        }
    }

    #[inline(never)]
    fn has_room_again(&self) -> bool {
        let has_room = self.state.get() == State::Pending && !self.ask(|c| c.is_waiting());
        if has_room {
            self.state.set(State::Open);
        }
        has_room
    }

    fn ask(&self, question: impl FnOnce(&dyn Connection) -> bool) -> bool {
        self.connection.borrow().as_deref().is_some_and(question)
    }

    #[inline(always)]
    pub fn is_backed_up(&self) -> bool {
        self.is_backed_up.get()
    }

    /// Whether the transport has finished with all that it was given, or never will.
    pub fn is_flushed(&self) -> bool {
        matches!(self.state.get(), State::Connecting | State::Failed)
            || self.ask(|c| c.is_flushed())
    }

    pub fn has_timed_out(&self) -> bool {
        self.ask(|connection| connection.has_timed_out())
    }

    /// Whether the lane can [hold](Connection::hold) frames.
    #[inline]
    pub fn can_hold(&self) -> bool {
        self.ask(|connection| connection.can_hold())
    }

    /// Whether something was [sent](Self::note_send) since the worker was last polled.
    #[inline]
    pub fn is_in_burst(&self) -> bool {
        self.last_send.get() == self.outbound.polls.get()
    }

    #[inline]
    pub fn note_send(&self) {
        self.last_send.set(self.outbound.polls.get());
    }

    /// Makes this the endpoint that [opens](Self::open_inline_send) the inline send of `peer`.
    pub fn serve_inline_sends_of(&self, peer: Arc<Peer>) {
        self.inline_peer.get_or_init(|| peer);
    }

    /// Lets small messages bypass this endpoint, until it has to queue or its connection changes.
    ///
    /// # Safety
    /// Contexts are not locked, and inline sends will be closed before they are.
    pub unsafe fn open_inline_send(&self) {
        if let Some(peer) = self.inline_peer.get() {
            // SAFETY: from the caller.
            unsafe { self.open_if_clear(&peer.inline) }
        }
    }

    /// The same for [`Self::send_inline`].
    pub fn open_own_inline_send(&self) {
        // SAFETY: it is reached only through the endpoint.
        unsafe { self.open_if_clear(&self.own_inline) }
    }

    /// # Safety
    /// `close_inline_send` closes `inline`, and whoever uses that until then may use this endpoint.
    unsafe fn open_if_clear(&self, inline: &InlineSend) {
        let is_clear = self.state.get() == State::Open && !self.is_backed_up.get();
        if let Some(connection) = self.connection.borrow().as_deref().filter(|_| is_clear) {
            // SAFETY: `set_connection` and the drop close it. The rest is from the caller.
            unsafe { inline.open(connection) }
        }
    }

    /// False if the shortcut is closed, or the lane has no room.
    #[inline(always)]
    pub fn send_inline(&self, id: u8, head: Buffer, body: Buffer) -> bool {
        // SAFETY: an endpoint is used by one thread at a time.
        unsafe { self.own_inline.send_uncounted(id, head, body) == Some(true) }
    }

    #[inline]
    fn close_inline_send(&self) {
        self.own_inline.close();
        if let Some(peer) = self.inline_peer.get() {
            peer.inline.close();
        }
    }

    fn rc(&self) -> Rc<Self> {
        self.this.upgrade().expect("an endpoint lives in an `Rc`")
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.close_inline_send();
    }
}

fn as_uct(connection: &dyn Connection) -> Option<&uct::Endpoint> {
    (connection as &dyn Any).downcast_ref()
}
