//! Moves a busy endpoint within a node from UCT's queue to a ring, and polls the rings of peers.
//!
//! The sender offers a ring, and the receiver answers in the ring's memory. The sender then puts a last
//! notice in UCT's queue. The receiver polls the ring only after that notice, so frames keep their order.

use crate::engine::counters::{Counter, Counters};
use crate::engine::endpoint::{Endpoint, RingSetup};
use crate::engine::lanes::Lanes;
use crate::engine::tuning;
use crate::lane::Handlers;
use crate::mem::{Buffer, Prefetch};
use crate::proto::wire::{Malformed, Name, RingNotice, SenderId, WorkerId, id};
use crate::ring::{ReplyLine, RingConnection, RingReader, RingWriter};
use rustc_hash::FxHashMap;
use std::cell::{Cell, RefCell};
use std::sync::Arc;

pub struct Rings {
    /// Borrowed while their frames are delivered.
    polled: RefCell<Vec<(RingReader, Name)>>,
    /// Those whose last notice has not come yet.
    accepted: RefCell<FxHashMap<SenderId, RingReader>>,
    /// How many rings this worker writes or has offered.
    written: Cell<usize>,
    /// By peer, and by whether it is the peer's service.
    reply_lines: RefCell<FxHashMap<(Name, bool), ReplyLine>>,
    lanes: Arc<Lanes>,
    sender: SenderId,
    counters: Arc<Counters>,
}

impl Rings {
    pub fn new(lanes: Arc<Lanes>, sender: SenderId, counters: Arc<Counters>) -> Self {
        let (polled, accepted, written, reply_lines) = Default::default();
        Self { polled, accepted, written, reply_lines, lanes, sender, counters }
    }

    /// Call it after each frame that is sent, to advance ring setup. True if setup had already ended.
    #[inline(always)]
    pub fn advance_setup(&self, endpoint: &Endpoint) -> bool {
        let setup = &endpoint.ring_setup;
        let is_over = matches!(*setup.borrow(), RingSetup::Moved | RingSetup::Never);
        if !is_over {
            setup.replace(self.next_stage(endpoint, setup.replace(RingSetup::Never)));
        }
        is_over
    }

    #[inline(never)]
    fn next_stage(&self, endpoint: &Endpoint, stage: RingSetup) -> RingSetup {
        let notify = |offer| {
            let notice = RingNotice { sender: self.sender, offer }.encode();
            endpoint.try_send_unordered(id::RING, Buffer::from(&notice[..]), Buffer::EMPTY)
        };
        let (settings, to) = (&self.lanes.settings, endpoint.to.key);
        match stage {
            RingSetup::Counting(left @ 1..) => RingSetup::Counting(left - 1),
            RingSetup::Counting(0) if self.written.get() < settings.rings => {
                let line = (settings.ring_prefetch == Prefetch::Hint)
                    .then(|| self.reply_line(to.peer, to.worker));
                match endpoint.with_uct(|queue| RingWriter::allocate(queue.iface(), line)) {
                    Some(Ok((ring, key))) if notify(Some(key.clone())) => {
                        self.written.set(self.written.get() + 1);
                        RingSetup::Offered(ring.into())
                    }
                    // UCT's queue is full. Allocating is costly, so the next try comes much later.
                    Some(Ok(_)) => RingSetup::Counting(tuning::RING_AFTER * tuning::RING_AFTER),
                    Some(Err(_)) | None => RingSetup::Never,
                }
            }
            RingSetup::Offered(ring) => match ring.answer() {
                Some(true) if notify(None) => {
                    self.counters.add(Counter::Rings, 1);
                    let queue = endpoint.set_connection(None).expect("it has just sent");
                    let ring = RingConnection::new(*ring, queue, to.worker == WorkerId::SERVICE);
                    endpoint.set_connection(Some(Box::new(ring)));
                    RingSetup::Moved
                }
                Some(false) => {
                    self.written.set(self.written.get() - 1);
                    RingSetup::Never
                }
                _ => RingSetup::Offered(ring),
            },
            RingSetup::Counting(0) => RingSetup::Never,
            over @ (RingSetup::Moved | RingSetup::Never) => over,
        }
    }

    /// The `ReplyLine` that our ring to a peer's service, or to its contexts, shares with the rings
    /// that come back.
    fn reply_line(&self, peer: Name, worker: WorkerId) -> ReplyLine {
        // The service replies inside the handler, so a prefetch afterwards would be too late.
        if self.sender.worker() == WorkerId::SERVICE {
            return ReplyLine::default();
        }
        let key = (peer, worker == WorkerId::SERVICE);
        self.reply_lines.borrow_mut().entry(key).or_default().clone()
    }

    #[cold]
    pub(super) fn receive_notice(&self, frame: &[u8]) -> Result<(), Malformed> {
        let RingNotice { sender, offer } = RingNotice::decode(frame)?;
        // A notice never comes through a ring, so the list is not borrowed.
        let mut polled = self.polled.try_borrow_mut().map_err(|_| Malformed::Field("kind"))?;
        let mut accepted = self.accepted.borrow_mut();
        let Some((address, key)) = offer else {
            polled.push((accepted.remove(&sender).ok_or(Malformed::Field("ring"))?, sender.name()));
            return Ok(());
        };
        let lane = self.lanes.shared_lane().ok_or(Malformed::Field("ring"))?;
        polled.retain(|(ring, _)| !ring.has_ended());
        let line = self.reply_line(sender.name(), sender.worker());
        // SAFETY: only a process of our own user reaches this lane, and it sends what its writer returned.
        let attached = unsafe { RingReader::attach(self.lanes.domain(lane), address, &key, line) };
        // A ring that cannot be mapped is never answered, and its sender stays with UCT's queue.
        if let Ok(ring) = attached {
            let has_room = polled.len() + accepted.len() < self.lanes.settings.rings;
            ring.answer(has_room);
            accepted.extend(has_room.then_some((sender, ring)));
        }
        Ok(())
    }

    /// Returns how many frames it delivered. A damaged ring delivers one of no known kind.
    #[inline(always)]
    pub(super) fn poll(&self, handlers: &Handlers) -> u32 {
        // An exclusive borrow is two plain stores, and a shared one has to count.
        self.polled.borrow_mut().iter().map(|(ring, _)| ring.poll(handlers)).sum()
    }

    #[inline(always)]
    pub fn are_empty(&self) -> bool {
        self.polled.try_borrow().is_ok_and(|polled| polled.iter().all(|(ring, _)| ring.is_empty()))
    }

    /// Offers the first frame that it finds to `takes`. `None` if it has looked at rings `looks` times in vain.
    #[inline(always)]
    pub fn offer(&self, looks: usize, mut takes: impl FnMut(u8, &[u8]) -> bool) -> Option<bool> {
        let (polled, mut looked) = (self.polled.borrow_mut(), 0);
        while !polled.is_empty() && looked < looks {
            for (ring, _) in polled.iter() {
                if let Some(was_taken) = ring.offer(&mut takes) {
                    return Some(was_taken);
                }
            }
            looked += polled.len();
        }
        None
    }

    /// Has the writers of our rings wake us for their next frame, or stop. False if a frame is waiting.
    pub fn arm(&self, asleep: bool) -> bool {
        self.polled.borrow().iter().filter(|(ring, _)| !ring.arm(asleep)).count() == 0
    }

    /// For an endpoint that has failed: frees its place among the rings that we write.
    pub(super) fn release(&self, endpoint: &Endpoint, process_has_ended: bool) {
        let setup = endpoint.ring_setup.replace(RingSetup::Never);
        if matches!(setup, RingSetup::Offered(_) | RingSetup::Moved) {
            self.written.set(self.written.get() - 1);
        }
        if process_has_ended {
            // A process that was killed has not closed the rings that it wrote.
            let peer = endpoint.peer();
            let polled = self.polled.borrow();
            polled.iter().filter(|(_, writer)| *writer == peer).for_each(|(ring, _)| ring.close());
            self.reply_lines.borrow_mut().retain(|&(other, _), _| other != peer);
        }
    }

    /// Unmaps the rings that are closed and empty.
    pub(super) fn release_closed(&self) {
        self.polled.borrow_mut().retain(|(ring, _)| !ring.has_ended());
        self.accepted.borrow_mut().retain(|_, ring| !ring.has_ended());
    }
}
