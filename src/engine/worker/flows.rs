//! A worker's part in its NICs' [flows](crate::proto::wire::flow): it opens and acknowledges those that
//! arrive, and follows one that takes a detour.

use super::endpoints::Endpoints;
use crate::engine::deferred::{Deferred, Due, Gravity, Report};
use crate::engine::endpoint::EndpointKey;
use crate::engine::error::Error;
use crate::lane::Handlers;
use crate::proto::wire::flow::{Control, Detoured, Opening, next_record};
use crate::proto::wire::{IfaceAddress, Malformed, SenderId};
use crate::uct;
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::rc::Rc;

const WHAT: &str = "frame";

pub struct Flows {
    /// By tag, those whose senders keep their frames.
    openings: RefCell<FxHashMap<u64, Opening>>,
    /// By tag, the positions that their senders have yet to be told.
    unacknowledged: RefCell<FxHashMap<u64, u64>>,
    /// What has come, and waits until the lane that brought it has returned.
    acknowledgements: RefCell<Vec<(u64, u64)>>,
    detoured: RefCell<VecDeque<(Detoured, Vec<u8>)>>,
    /// By tag.
    tunnels: RefCell<FxHashMap<u64, TunnelExit>>,
    uct: Rc<uct::Worker>,
    deferred: Rc<Deferred>,
}

struct TunnelExit {
    /// That of the next byte that is new.
    position: u64,
    /// The start of a record.
    partial: Vec<u8>,
}

impl Flows {
    pub fn new(uct: Rc<uct::Worker>, deferred: Rc<Deferred>) -> Self {
        let (openings, unacknowledged, acknowledgements, detoured, tunnels) = Default::default();
        Self { openings, unacknowledged, acknowledgements, detoured, tunnels, uct, deferred }
    }

    pub fn receive(&self, frame: &[u8]) -> Result<(), Malformed> {
        match Control::decode(frame)? {
            Control::Opening(opening) => {
                self.uct.inflows.open(opening.tag, opening.address.is_some());
                if opening.address.is_some() {
                    self.openings.borrow_mut().insert(opening.tag, opening);
                }
                return Ok(());
            }
            Control::Acknowledgement { tag, position } => {
                self.acknowledgements.borrow_mut().push((tag, position))
            }
            Control::Detoured(head, bytes) => {
                self.detoured.borrow_mut().push_back((head, bytes.into()))
            }
        }
        self.deferred.schedule(Due::FLOWS);
        Ok(())
    }

    pub fn acknowledge(&self, tag: u64, position: u64) {
        self.unacknowledged.borrow_mut().insert(tag, position);
        self.deferred.schedule(Due::FLOWS);
    }

    /// The interfaces of a peer's context that only its flows have told.
    pub fn unpublished_addresses(&self, of: SenderId) -> Option<Vec<IfaceAddress>> {
        let openings = self.openings.borrow();
        let mut its_own = openings.values().filter(|opening| opening.sender == of);
        its_own
            .find(|opening| !opening.unpublished.is_empty())
            .map(|opening| opening.unpublished.clone())
    }

    /// Call it outside any handler.
    #[inline(never)]
    pub fn work(&self, endpoints: &Endpoints, handlers: &RefCell<Handlers>) {
        let check = |outcome: Result<(), Malformed>| {
            outcome.unwrap_or_else(|why| self.deferred.report_malformed(WHAT, None, why))
        };
        for (tag, position) in self.acknowledgements.borrow_mut().drain(..) {
            if let Some(flow) = endpoints.with_tag(tag).and_then(|endpoint| endpoint.flow.clone()) {
                check(flow.acknowledge(position));
            }
        }
        let unacknowledged = &mut *self.unacknowledged.borrow_mut();
        unacknowledged.retain(|&tag, &mut position| {
            self.send_acknowledgement(endpoints, tag, position) == Some(false)
        });
        if !unacknowledged.is_empty() {
            self.deferred.schedule(Due::FLOWS);
        }
        // The flow of a carrier that has itself failed brings further ones.
        let next = || self.detoured.borrow_mut().pop_front();
        for (head, bytes) in std::iter::from_fn(next) {
            check(self.follow_detour(endpoints, &handlers.borrow_mut(), head, &bytes));
        }
    }

    /// Whether it left, or `None` if there is no way back. The sender's detour then follows.
    fn send_acknowledgement(&self, endpoints: &Endpoints, tag: u64, position: u64) -> Option<bool> {
        let openings = self.openings.borrow();
        let Opening { sender, process, lanes, address, .. } = openings.get(&tag)?;
        let back = endpoints
            .open_back((*sender, *process), *lanes, address.as_ref()?, None, false)
            .ok()?;
        let frame = Control::Acknowledgement { tag, position }.encode();
        (back.flow.is_some() && back.breakage().is_none())
            .then(|| back.post_uct(|uct| uct.send_control(&frame)))
    }

    fn follow_detour(
        &self,
        endpoints: &Endpoints,
        handlers: &Handlers,
        head: Detoured,
        bytes: &[u8],
    ) -> Result<(), Malformed> {
        let mut tunnels = self.tunnels.borrow_mut();
        let TunnelExit { position, partial } = match tunnels.entry(head.tag) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                self.break_our_end(endpoints, head)?;
                new.insert(TunnelExit {
                    position: self.uct.inflows.close(head.tag),
                    partial: Vec::new(),
                })
            }
        };
        let repeated = position.checked_sub(head.position).ok_or(Malformed::Field("position"))?;
        let new = bytes.get(repeated as usize..).unwrap_or_default();
        *position += new.len() as u64;
        partial.extend_from_slice(new);
        let mut records = &partial[..];
        while let Some((id, frame)) = next_record(&mut records)? {
            handlers.deliver(id, frame);
        }
        partial.drain(..partial.len() - records.len());
        Ok(())
    }

    /// The warning comes from here, because only a detour that arrives shows that both processes live. If
    /// both ends take one, the lower name gives it.
    fn break_our_end(&self, endpoints: &Endpoints, head: Detoured) -> Result<(), Malformed> {
        let (peer, worker, lanes) =
            ({ head.sender }.name(), { head.sender }.worker(), head.lanes.reversed());
        let lane = endpoints.lanes().plan.lanes.get(usize::from(lanes.local));
        let lane =
            lane.filter(|lane| lane.class.is_nic()).ok_or(Malformed::Field("lane"))?.offer.label();
        if !endpoints.follow_failure(EndpointKey { peer, worker, lanes })
            || endpoints.sender.name() <= peer
        {
            let error = Error::Failover { peer, lane }.into();
            self.deferred.report(Report { error, gravity: Gravity::Warning });
        }
        Ok(())
    }
}
