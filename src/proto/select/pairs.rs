//! Which of our lanes reach which of a peer's, and in what order.

use super::Plan;
use crate::proto::wire::{LaneAddress, LanePair, Roles, WorkerAddress};
use std::cmp::Reverse;

pub(super) struct Matcher<'a> {
    pub plan: &'a Plan,
    pub ours: &'a WorkerAddress,
    pub theirs: &'a WorkerAddress,
    /// The transport's own opinion of a pair.
    pub reaches: &'a dyn Fn(LanePair) -> bool,
}

/// A pair, with our end and the peer's.
type Candidate<'a> = (LanePair, &'a LaneAddress, &'a LaneAddress);

impl Matcher<'_> {
    /// The pairs of one transport that have `roles` at both ends.
    fn candidates(&self, roles: Roles) -> impl Iterator<Item = Candidate<'_>> {
        self.ours.lanes.iter().zip(0..).flat_map(move |(near, local)| {
            let theirs = self.theirs.lanes.iter().zip(0..);
            theirs
                .filter(move |(far, _)| {
                    far.transport == near.transport && (far.roles & near.roles).contains(roles)
                })
                .map(move |(far, remote)| (LanePair { local, remote }, near, far))
        })
    }

    /// The pairs that work, best first. Within a transport, network interfaces that share a subnet come
    /// first. Then pairs go by the user's order, and by speed. Of equal ones, devices of one name are the
    /// likeliest to share a network.
    pub fn pairs(&self, roles: Roles) -> Vec<LanePair> {
        let works = |&(pair, near, far): &Candidate| {
            let is_ipv4 = |lane: &LaneAddress| lane.ip.map(|ip| ip.address().is_ipv4());
            (near.geometry, near.realm, is_ipv4(near)) == (far.geometry, far.realm, is_ipv4(far))
                && !self.has_our_ip(far)
                && (self.reaches)(pair)
        };
        let mut found: Vec<_> = self.candidates(roles).filter(works).collect();
        found.sort_by_key(|&(pair, near, far)| {
            let transport =
                self.ours.lanes.iter().position(|lane| lane.transport == near.transport);
            let (is_routed, speed) = match near.ip.zip(far.ip) {
                Some((near, far)) => (!near.shares_subnet_with(far), near.speed.min(far.speed)),
                None => (false, near.gigabits.min(far.gigabits).into()),
            };
            let place = self.plan.lanes[usize::from(pair.local)].place;
            (transport, is_routed, place, Reverse(speed), near.device != far.device)
        });
        found.into_iter().map(|(pair, ..)| pair).collect()
    }

    /// Whether a lane of another machine has an IP address of this one, as container bridges do.
    fn has_our_ip(&self, far: &LaneAddress) -> bool {
        let ip = |lane: &LaneAddress| lane.ip.map(|ip| ip.address());
        let elsewhere = self.ours.process.machine != self.theirs.process.machine;
        elsewhere && ip(far).is_some() && self.ours.lanes.iter().any(|near| ip(near) == ip(far))
    }

    /// Why no pair carries messages.
    pub fn explain(&self) -> String {
        let differs =
            |&(pair, near, far): &Candidate| near.geometry != far.geometry && (self.reaches)(pair);
        let label = |lane: &LaneAddress| format!("{}/{}", lane.transport, lane.device);
        if let Some((_, near, _)) = self.candidates(Roles::MESSAGES).find(differs) {
            let lane = label(near);
            return format!(
                "its {lane} has other queue sizes; give all ranks the same UCX_* settings"
            );
        }
        let labels = |address: &WorkerAddress| {
            let lanes = address.lanes.iter().filter(|lane| lane.roles.contains(Roles::MESSAGES));
            lanes.map(label).collect::<Vec<_>>().join(", ")
        };
        let (ours, host, theirs) = (labels(self.ours), &self.theirs.host, labels(self.theirs));
        let unreached = format!("no lane here ({ours}) reaches one on {host} ({theirs})");
        [&[unreached], &self.plan.left_out_by_site[..]].concat().join("; ")
    }
}
