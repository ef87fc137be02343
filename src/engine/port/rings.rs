//! Moves a busy link within a node from UCT's queue to a ring of its own.
//!
//! The sender offers a ring, and the receiver answers in it. The sender then puts a last notice in
//! UCT's queue, and the receiver polls the ring only after that, so frames keep their order.

use super::{Link, Port};
use crate::engine::counters::Counter;
use crate::engine::tuning;
use crate::uct::{Prefetch, Receiver, ReplyLine, RingReader, RingWriter};
use crate::wire::{Class, Malformed, Name, PortId, RingNotice, Sender, id};
use rustc_hash::FxHashMap;
use std::cell::{Cell, RefCell};

#[derive(Default)]
pub struct Rings {
    /// Borrowed while their frames are delivered.
    polled: RefCell<Vec<RingReader>>,
    accepted: RefCell<FxHashMap<Sender, RingReader>>,
    offered: Cell<usize>,
    reply_lines: RefCell<FxHashMap<(Name, bool), ReplyLine>>,
}

/// A link's way to a ring.
pub enum Courtship {
    /// After so many more frames, a ring is offered.
    Counting(u32),
    Offered(Box<RingWriter>),
    /// It has a ring, or will have none.
    Settled,
}

impl Courtship {
    pub fn new(class: Class) -> Self {
        if class == Class::Shared { Self::Counting(tuning::RING_AFTER) } else { Self::Settled }
    }
}

impl Port {
    /// Takes a link's next step towards a ring, after a frame has left. True if there was none left.
    #[inline(always)]
    pub fn court(&self, link: &Link) -> bool {
        let is_settled = matches!(*link.courtship.borrow(), Courtship::Settled);
        if !is_settled {
            link.courtship
                .replace(self.next_stage(link, link.courtship.replace(Courtship::Settled)));
        }
        is_settled
    }

    #[inline(never)]
    fn next_stage(&self, link: &Link, stage: Courtship) -> Courtship {
        let notice = |offer| RingNotice { sender: self.sender, offer }.encode();
        let tell = |offer| link.post(|endpoint| endpoint.send(id::RING, &notice(offer), &[]));
        let offered = &self.rings.offered;
        match stage {
            Courtship::Counting(left @ 1..) => Courtship::Counting(left - 1),
            Courtship::Counting(0) if offered.get() < self.fabric.settings.rings => {
                let line = (self.fabric.settings.ring_prefetch == Prefetch::Hint)
                    .then(|| self.reply_line(link.key.peer, link.key.port));
                match link.with_endpoint(|endpoint| endpoint.allocate_ring(line)) {
                    Some(Ok((ring, key))) if tell(Some(key.clone())) => {
                        offered.set(offered.get() + 1);
                        Courtship::Offered(ring.into())
                    }
                    Some(Ok(_)) => Courtship::Counting(tuning::RING_AFTER * tuning::RING_AFTER),
                    Some(Err(_)) | None => Courtship::Settled,
                }
            }
            Courtship::Offered(ring) => match ring.answer() {
                Some(true) if tell(None) => {
                    self.counters.add(Counter::Rings, 1);
                    link.with_endpoint(|endpoint| endpoint.switch_to(ring));
                    Courtship::Settled
                }
                Some(false) => {
                    offered.set(offered.get() - 1);
                    Courtship::Settled
                }
                _ => Courtship::Offered(ring),
            },
            Courtship::Counting(0) | Courtship::Settled => Courtship::Settled,
        }
    }

    /// Where we would next write to a peer's service, or else to its inbox.
    fn reply_line(&self, peer: Name, port: PortId) -> ReplyLine {
        // A service has answered by the time that it could ask for the line.
        if self.sender.port() == PortId::SERVICE {
            return ReplyLine::default();
        }
        let key = (peer, port == PortId::SERVICE);
        self.rings.reply_lines.borrow_mut().entry(key).or_default().clone()
    }

    #[cold]
    pub fn receive_ring_notice(&self, frame: &[u8]) -> Result<(), Malformed> {
        let RingNotice { sender, offer } = RingNotice::decode(frame)?;
        // A notice never comes through a ring, so the list is free.
        let mut polled =
            self.rings.polled.try_borrow_mut().map_err(|_| Malformed::Field("kind"))?;
        let mut accepted = self.rings.accepted.borrow_mut();
        let Some((address, key)) = offer else {
            polled.push(accepted.remove(&sender).ok_or(Malformed::Field("ring"))?);
            return Ok(());
        };
        let lane = self.fabric.shared_lane().ok_or(Malformed::Field("ring"))?;
        polled.retain(|ring| !ring.has_ended());
        accepted.retain(|_, ring| !ring.has_ended());
        let line = self.reply_line(sender.name(), sender.port());
        // A ring that cannot be mapped is never answered, and its sender stays with UCT's queue.
        if let Ok(ring) = RingReader::attach(&self.fabric.domains[lane], address, &key, line) {
            let has_room = polled.len() + accepted.len() < self.fabric.settings.rings;
            ring.answer(has_room);
            accepted.extend(has_room.then_some((sender, ring)));
        }
        Ok(())
    }

    /// Returns how many frames it delivered. A damaged ring delivers one of no known kind.
    #[inline(always)]
    pub fn poll_rings(&self, receiver: &impl Receiver) -> u32 {
        let rings = self.rings.polled.borrow();
        if rings.is_empty() {
            return 0;
        }
        self.worker.poll(|| rings.iter().map(|ring| ring.poll(receiver)).sum())
    }

    /// Has the writers of our rings [wake](Link::wake) us, or stop. False if a frame is waiting.
    pub fn doze_on_rings(&self, asleep: bool) -> bool {
        self.rings.polled.borrow().iter().filter(|ring| !ring.doze(asleep)).count() == 0
    }
}

impl Link {
    /// After a frame to a port that may sleep. Only UCT's queue can wake it, and a full one has.
    #[inline]
    pub fn wake(&self) {
        self.post(|endpoint| endpoint.wake_reader(id::WAKE));
    }
}
