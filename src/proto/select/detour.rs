//! The lanes that take over when a NIC no longer reaches a peer.

use super::pairs::Matcher;
use super::{Contact, Plan};
use crate::proto::wire::{Class, LanePair, Roles, WorkerAddress};
use std::collections::BTreeSet;

#[derive(Clone, Debug)]
pub struct Detour {
    pub lanes: LanePair,
    /// Carries the connection requests, if `lanes` need them.
    pub wireup: Option<LanePair>,
    /// How TCP dials the peer, if it has a part.
    pub contact: Option<Contact>,
}

impl Detour {
    /// `broken` are the pairs that have failed towards this peer, and the last is the one to replace. Nobody
    /// knows which end of them is at fault, so the devices of both are avoided.
    pub fn new(
        plan: &Plan,
        (ours, theirs): (&WorkerAddress, &WorkerAddress),
        broken: &[LanePair],
        reaches: impl Fn(LanePair) -> bool,
    ) -> Option<Self> {
        let lane = |pair: LanePair| &plan.lanes[usize::from(pair.local)];
        let devices = |pair: LanePair| {
            (&lane(pair).offer.resource.device, &theirs.lanes[usize::from(pair.remote)].device)
        };
        let (near, far): (BTreeSet<_>, BTreeSet<_>) = broken.iter().copied().map(devices).unzip();
        let is_tcp = |pair: LanePair| !lane(pair).offer.is_uct();
        let is_whole = |&pair: &LanePair| {
            let (ours, theirs) = devices(pair);
            is_tcp(pair)
                || (lane(pair).class.is_nic() && !near.contains(ours) && !far.contains(theirs))
        };
        let matcher = Matcher { plan, ours, theirs, reaches: &reaches };
        let whole = |roles| matcher.pairs(roles).into_iter().filter(is_whole);
        let wireup = whole(Roles::CONNECTION).next();
        // ud may be carrying the connection requests of the very lane that would replace it.
        let roles = match lane(*broken.last()?).class {
            Class::Datagram => Roles::CONNECTION,
            _ => Roles::MESSAGES,
        };
        let mut usable: Vec<_> =
            whole(roles).filter(|&pair| wireup.is_some() || !lane(pair).needs_wireup()).collect();
        // After two devices the peer has probably ended. TCP finds that out at once, and each NIC in seconds.
        if near.len() > 1 {
            usable.sort_by_key(|&pair| !is_tcp(pair));
        }
        let lanes = *usable.first()?;
        let wireup = wireup.filter(|_| lane(lanes).needs_wireup());
        let dialled = is_tcp(lanes).then_some(roles);
        let dialled = dialled.or(wireup.is_some_and(is_tcp).then_some(Roles::CONNECTION));
        let contact = dialled.and_then(|roles| Contact::new(plan, (ours, theirs), roles));
        Some(Self { lanes, wireup, contact })
    }
}
