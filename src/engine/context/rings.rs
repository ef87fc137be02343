//! Moves a busy link within a node from UCT's queue to a ring of its own.
//!
//! The sender offers a ring, and the receiver answers in it. The sender then puts a last notice in
//! UCT's queue, and the receiver polls the ring only after that, so frames keep their order.

use super::Context;
use crate::engine::counters::Counter;
use crate::engine::port::Link;
use crate::engine::{Host, tuning};
use crate::uct::{Receiver, ReplyLine, RingReader, RingWriter};
use crate::wire::{Class, Malformed, Name, RingNotice, Sender, id};
use rustc_hash::FxHashMap;
use std::cell::{Cell, RefCell};

#[derive(Default)]
pub struct Rings {
    /// Borrowed while their frames are delivered.
    polled: RefCell<Vec<RingReader>>,
    accepted: RefCell<FxHashMap<Sender, RingReader>>,
    offered: Cell<usize>,
    reply_lines: RefCell<FxHashMap<Name, ReplyLine>>,
}

impl Rings {
    fn reply_line(&self, peer: Name) -> ReplyLine {
        self.reply_lines.borrow_mut().entry(peer).or_default().clone()
    }
}

/// A link's way to a ring.
pub enum Courtship {
    /// After so many more messages, a ring is offered.
    Counting(u32),
    Offered(RingWriter),
    /// It has a ring, or will have none.
    Settled,
}

impl Courtship {
    pub fn new(class: Class) -> Self {
        if class == Class::Shared { Self::Counting(tuning::RING_AFTER) } else { Self::Settled }
    }
}

impl<H: Host> Context<H> {
    /// Takes the next step, after a message has left on a link with nothing queued.
    #[inline(never)]
    pub(super) fn court(&self, link: &Link, stage: Courtship) -> Courtship {
        let notice = |offer| RingNotice { sender: self.port.sender, offer }.encode();
        let tell = |offer| link.post(|endpoint| endpoint.send(id::RING, &notice(offer), &[]));
        match stage {
            Courtship::Counting(left @ 1..) => Courtship::Counting(left - 1),
            Courtship::Counting(0)
                if self.rings.offered.get() < self.port.fabric.settings.rings =>
            {
                match link.with_endpoint(|endpoint| {
                    endpoint.allocate_ring(self.rings.reply_line(link.key.peer))
                }) {
                    Some(Ok((ring, key))) if tell(Some(key.clone())) => {
                        self.rings.offered.set(self.rings.offered.get() + 1);
                        Courtship::Offered(ring)
                    }
                    Some(Ok(_)) => Courtship::Counting(tuning::RING_AFTER * tuning::RING_AFTER),
                    Some(Err(cause)) => {
                        self.shared
                            .host
                            .trace(format_args!("no ring to {}: {cause}", link.key.peer));
                        Courtship::Settled
                    }
                    None => Courtship::Settled,
                }
            }
            Courtship::Offered(ring) => match ring.answer() {
                Some(true) if tell(None) => {
                    self.counters().add(Counter::Rings, 1);
                    link.with_endpoint(|endpoint| endpoint.switch_to(ring));
                    Courtship::Settled
                }
                Some(false) => {
                    self.rings.offered.set(self.rings.offered.get() - 1);
                    Courtship::Settled
                }
                _ => Courtship::Offered(ring),
            },
            Courtship::Counting(0) | Courtship::Settled => Courtship::Settled,
        }
    }

    #[cold]
    pub(super) fn receive_ring_notice(&self, frame: &[u8]) -> Result<(), Malformed> {
        let RingNotice { sender, offer } = RingNotice::decode(frame)?;
        // A notice never comes through a ring, so the list is free.
        let mut polled =
            self.rings.polled.try_borrow_mut().map_err(|_| Malformed::Field("kind"))?;
        let (mut accepted, fabric) = (self.rings.accepted.borrow_mut(), &self.port.fabric);
        let Some((address, key)) = offer else {
            polled.push(accepted.remove(&sender).ok_or(Malformed::Field("ring"))?);
            return Ok(());
        };
        let lane = fabric.plan.lanes.iter().position(|lane| lane.class == Class::Shared);
        polled.retain(|ring| !ring.has_ended());
        accepted.retain(|_, ring| !ring.has_ended());
        // A ring that cannot be mapped is never answered, and its sender stays with UCT's queue.
        if let Ok(ring) = RingReader::attach(
            &fabric.domains[lane.ok_or(Malformed::Field("ring"))?],
            address,
            &key,
            self.rings.reply_line(sender.name()),
        ) {
            let has_room = polled.len() + accepted.len() < fabric.settings.rings;
            ring.answer(has_room);
            accepted.extend(has_room.then_some((sender, ring)));
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn poll_rings(&self) -> u32 {
        let rings = self.rings.polled.borrow();
        if rings.is_empty() {
            return 0;
        }
        self.port.exclusively(|| {
            let mut count = 0;
            for ring in rings.iter() {
                match ring.poll(|id, frame| self.receive(id, frame)) {
                    Some(frames) => count += frames,
                    None => self.malformed("frame", None, Malformed::Field("header")),
                }
            }
            count
        })
    }
}
