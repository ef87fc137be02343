//! A context: the port that a thread sends from, and everything in flight from it.
//!
//! Each part keeps its state in a `RefCell` of its own and calls the host only with none borrowed.
//! What it cannot finish at once it marks in [`Todo`], for [`Context::work`] to go on with outside
//! UCT's callbacks.

mod copies;
mod held;
mod inbox;
mod ledger;
mod onesided;
mod outbox;
mod rails;
mod session;
mod sessions;

pub use onesided::{Operation, Refused, Transfer};
pub use outbox::Message;

use super::counters::{Counter, Counters};
use super::port::{Depth, Link, LinkKey, News, Pace, Port};
use super::{Fault, Host, Peer, Phase, Shared};
use crate::uct::Receiver;
use crate::wire::{Card, Class, Malformed, Name, Pair, PortId, id};
use ledger::Ledger;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

bitflags::bitflags! {
    #[derive(Clone, Copy, Default)]
    struct Todo: u8 {
        const OUTBOX = 1;
        const SESSIONS = 1 << 1;
        const RAILS = 1 << 2;
        const COPIES = 1 << 3;
        const CALLBACKS = 1 << 4;
        const FAULTS = 1 << 5;
    }
}

/// What the low bit of a UCT completion's cookie says that the rest is an index into.
#[derive(Clone, Copy)]
enum Owner {
    Outbox,
    Rails,
}

impl Owner {
    fn cookie(self, index: usize) -> u64 {
        (index as u64) << 1 | self as u64
    }
}

/// A one-sided operation that has begun.
struct Pending<H: Host> {
    done: Option<H::Done>,
    epoch: u32,
    /// Whether it moves a message, as opposed to accessing a window.
    is_message: bool,
}

enum Callback<H: Host> {
    Sent { message: H::Sent, lost: bool },
    Done(H::Done),
}

pub struct Context<H: Host> {
    todo: Cell<Todo>,
    /// Counts progress calls while contexts are not locked. Otherwise each thread counts its own.
    pub(super) pace: Pace,
    held: held::Held,
    outbox: RefCell<outbox::Outbox<H>>,
    inbox: RefCell<inbox::Inbox>,
    sessions: RefCell<sessions::Sessions<H>>,
    rails: RefCell<rails::Rails<H>>,
    copies: RefCell<copies::Copies<H>>,
    ledger: RefCell<Ledger>,
    callbacks: RefCell<VecDeque<Callback<H>>>,
    /// Each with whether it strands one-sided operations.
    faults: RefCell<VecDeque<(Fault, bool)>>,
    pub local: H::Local,
    pub(super) port: Port,
    shared: Arc<Shared<H>>,
}

impl<H: Host> Context<H> {
    pub(super) fn new(port: Port, shared: Arc<Shared<H>>) -> Self {
        port.counters.add(Counter::Contexts, 1);
        Self {
            todo: Cell::default(),
            pace: Pace::new(),
            held: Default::default(),
            outbox: RefCell::default(),
            inbox: RefCell::default(),
            sessions: RefCell::default(),
            rails: RefCell::default(),
            copies: RefCell::default(),
            ledger: RefCell::default(),
            callbacks: RefCell::default(),
            faults: RefCell::default(),
            local: Default::default(),
            port,
            shared,
        }
    }

    /// Returns how many things happened. Inside a UCT callback it does nothing.
    #[inline(always)]
    pub(super) fn progress(&self, depth: Depth) -> u32 {
        if self.port.is_polling() {
            return 0;
        }
        let before = if self.has_work() { self.work() } else { 0 };
        let count = self.port.poll_rings(self) + self.port.poll(depth);
        before + count + if count > 0 && self.has_work() { self.work() } else { 0 }
    }

    /// The same as a hot [`Self::progress`], for the usual case: nothing to do, and one lane to poll.
    #[inline(always)]
    pub(super) fn progress_express(&self) -> Option<u32> {
        if !self.todo.get().is_empty() || !self.port.has_one_hot_lane() {
            return None;
        }
        let count = match self.port.poll_rings(self) {
            0 => self.port.poll_best_lane(),
            count => count,
        };
        Some(if count > 0 && self.has_work() { count + self.work() } else { count })
    }

    #[inline(always)]
    fn has_work(&self) -> bool {
        !self.todo.get().is_empty() || self.port.has_news()
    }

    /// Whether anything here waits for a progress call.
    #[inline]
    pub(super) fn is_busy(&self) -> bool {
        self.has_work() || self.unfinished() > 0 || self.outbox.borrow().has_messages_in_place()
    }

    #[inline]
    pub(super) fn unfinished(&self) -> usize {
        self.ledger.borrow().total()
    }

    /// A mark for every one-sided operation begun so far, for [`Self::has_finished`].
    pub(super) fn mark(&self) -> u32 {
        self.ledger.borrow_mut().close()
    }

    pub(super) fn has_finished(&self, mark: u32) -> bool {
        self.ledger.borrow().has_ended(mark) && self.callbacks.borrow().is_empty()
    }

    #[inline(never)]
    fn work(&self) -> u32 {
        if self.port.has_news() {
            self.read_news();
        }
        let mut count = 0;
        if self.take(Todo::COPIES) {
            count += self.run_copies();
        }
        if self.take(Todo::SESSIONS) {
            self.pump_sessions();
        }
        if self.take(Todo::RAILS) {
            self.pump_rails();
        }
        if self.take(Todo::OUTBOX) {
            self.drain_outbox();
        }
        if self.take(Todo::FAULTS) {
            self.report_faults();
        }
        while let Some(callback) = self.next_callback() {
            count += 1;
            match callback {
                Callback::Sent { message, lost } => {
                    self.shared.host.sent(&self.local, message, lost)
                }
                Callback::Done(done) => self.shared.host.done(done),
            }
        }
        count
    }

    #[inline]
    fn next_callback(&self) -> Option<Callback<H>> {
        let callback = self.callbacks.borrow_mut().pop_front();
        if callback.is_none() {
            self.take(Todo::CALLBACKS);
        }
        callback
    }

    #[inline(never)]
    fn read_news(&self) {
        while let Some(news) = self.port.next_news() {
            match news {
                News::Finished { cookie, value, result } => {
                    let (index, result) = ((cookie >> 1) as usize, result.map_err(|cause| cause.0));
                    if cookie == Owner::Outbox.cookie(index) {
                        self.sent_in_place(index, result);
                    } else {
                        self.rail_finished(index, result.map(|()| value));
                    }
                }
                News::Failed(link) => self.link_failed(&link),
                News::Fault(fault) => self.raise(fault, true),
            }
        }
    }

    /// A peer that disappears is missed at once if it cannot have finished. Otherwise the parts that
    /// have work for it report it.
    #[cold]
    fn link_failed(&self, link: &Link) {
        // A copy that the kernel refuses is done again over messages.
        if self.port.class(link.key.lanes.local) == Class::Copy {
            return;
        }
        self.abandon_session(link);
        let stranded = self.rails.borrow().waits_on(link);
        if let Some(peer) = self.shared.peers.get(link.key.peer) {
            peer.express.close();
        }
        if stranded || self.shared.misses(link.key.peer) {
            self.lose(link, stranded);
        }
    }

    /// Reports the failed link of an operation, and drops its callback. True if the operation may now be finished.
    ///
    /// A host that tolerates failed ranks fails a lost peer's messages by itself and frees their state,
    /// so those end without a callback. It cannot fail an access to a window, which is stranded.
    #[cold]
    fn report_loss_of(&self, link: &Link, pending: &mut Pending<H>) -> bool {
        pending.done = None;
        self.lose(link, !pending.is_message);
        pending.is_message
    }

    #[cold]
    fn abandon(&self, link: &Link, mut pending: Pending<H>) {
        if self.report_loss_of(link, &mut pending) {
            self.finish(pending);
        }
    }

    #[cold]
    fn lose(&self, link: &Link, stranded: bool) {
        if link.should_report(stranded) && self.shared.host.phase() != Phase::Closing {
            self.raise(self.port.lost(link), stranded);
        }
    }

    #[cold]
    fn raise(&self, fault: Fault, stranded: bool) {
        self.faults.borrow_mut().push_back((fault, stranded));
        self.note(Todo::FAULTS);
    }

    #[cold]
    fn report_faults(&self) {
        loop {
            let Some((fault, stranded)) = self.faults.borrow_mut().pop_front() else { return };
            self.shared.host.fail(&fault, stranded);
        }
    }

    #[inline(always)]
    fn note(&self, todo: Todo) {
        self.todo.set(self.todo.get() | todo);
    }

    #[inline(always)]
    fn take(&self, todo: Todo) -> bool {
        self.todo.replace(self.todo.get() - todo).intersects(todo)
    }

    #[inline(always)]
    fn counters(&self) -> &Counters {
        &self.port.counters
    }

    #[inline]
    fn call_back(&self, callback: Callback<H>) {
        self.callbacks.borrow_mut().push_back(callback);
        self.note(Todo::CALLBACKS);
    }

    #[inline]
    fn finish(&self, pending: Pending<H>) {
        self.ledger.borrow_mut().end(pending.epoch);
        if let Some(done) = pending.done {
            self.call_back(Callback::Done(done));
        }
    }

    /// An idle peer keeps only its route, so its card is fetched again for each new link.
    #[cold]
    fn link(&self, peer: &Peer, port: PortId, lanes: Pair) -> Rc<Link> {
        let host = &self.shared.host;
        host.trace(format_args!(
            "connecting to {} over {}",
            peer.name,
            self.port.fabric.label(lanes.local)
        ));
        self.port.link_to(
            LinkKey { peer: peer.name, port, lanes },
            &self.card_of(peer),
            peer.route.connection,
        )
    }

    fn card_of(&self, peer: &Peer) -> Card {
        let card = self.shared.card_of(peer.name).ok().flatten();
        card.unwrap_or_else(|| panic!("the host no longer has what {} published", peer.name))
    }

    #[cold]
    fn malformed(&self, what: &'static str, from: Option<Name>, why: Malformed) {
        self.raise(Fault::Malformed { what, from, why }, true);
    }
}

impl<H: Host> Receiver for Context<H> {
    #[inline(always)]
    fn receive(&self, id: u8, frame: &[u8]) {
        if id < id::PLAIN_END {
            self.deliver(id::FIRST_TAG + id, frame, None)
        } else {
            self.receive_own(id, frame)
        }
    }
}

impl<H: Host> Context<H> {
    /// A frame with a header of ours.
    #[inline(never)]
    fn receive_own(&self, id: u8, frame: &[u8]) {
        let outcome = match id {
            id::CALL => return self.port.receive_call(frame),
            id::BATCH => self.receive_batch(frame),
            id::PIECE => self.receive_piece(frame),
            id::REPLIES => self.receive_replies(frame),
            id::REFUSAL => self.receive_refusal(frame),
            id::INVITATION => self.receive_invitation(frame),
            id::RING => self.port.receive_ring_notice(frame),
            _ => Err(Malformed::Field("kind")),
        };
        if let Err(why) = outcome {
            self.malformed("frame", None, why);
        }
    }
}
