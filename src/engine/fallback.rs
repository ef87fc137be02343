//! Warns, once for a job, that TCP carries what an RDMA device should.
//!
//! Many ranks find the same thing, and they cannot agree by messages. So of the ranks that are alike, by
//! their worker addresses, only the lowest speaks.

use super::Engine;
use super::error::Error;
use super::peer::Peer;
use crate::proto::wire::{Class, Name, Roles, WorkerAddress};
use std::sync::atomic::Ordering::Relaxed;

impl Engine {
    /// Call it for each new peer.
    pub(super) fn warn_of_fall_to_tcp(&self, peer: &Peer, theirs: &WorkerAddress) {
        let (ours, plan) = (&self.shared.address, self.plan());
        let state = |address: &WorkerAddress| (address.prefers_rdma, address.has_nic());
        let is_elsewhere = ours.process.machine != theirs.process.machine;
        let why = match (state(ours), state(theirs)) {
            ((false, _), _) => return,
            ((true, false), _) if self.shared.lanes.has_warned_of_devices => return,
            // This needs no peer on another node, so the lowest rank finds it whomever it talks to.
            ((true, false), _) if is_elsewhere || self.settings().spans_nodes => {
                let is_used = |lane: &crate::proto::select::Lane| {
                    lane.class == Class::Tcp && lane.offer.leaves_the_node()
                };
                if !plan.with(Roles::MESSAGES).any(is_used) {
                    return;
                }
                let reason = plan.left_out_by_site.iter().find(|loser| !loser.contains("tcp/"));
                reason.map_or("no port of it is up and allowed".into(), String::clone)
            }
            // The peer's device is the unused one, and its side warns of that.
            (_, (true, false)) => return,
            _ if is_elsewhere
                && self.shared.lanes.class(peer.route.messages.local) == Class::Tcp =>
            {
                format!("it does not reach {} on {}", peer.name, theirs.host)
            }
            _ => return,
        };
        if self.has_fallen_to_tcp.swap(true, Relaxed) {
            return;
        }
        let is_alike = |rank| {
            let address = self.shared.look_up(Name { rank, ..self.name() }).ok().flatten();
            address.is_some_and(|address| state(&address) == state(ours))
        };
        if !(0..self.name().rank).any(is_alike) {
            self.shared.warn(&Error::FallsToTcp { host: ours.host.clone(), why });
        }
    }
}
