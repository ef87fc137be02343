//! The lanes that a process opens, their roles, and why every other transport lost.

use super::{AtomicCode, Caps};
use super::{Error, Filter, Offer};
use crate::proto::wire::{
    Class, IfaceAddress, KEY_BYTES, MAX_LANES, MAX_RAILS, NativeAtomics, Roles,
};

#[derive(Clone, Debug)]
pub struct Lane {
    pub offer: Offer,
    pub class: Class,
    pub caps: Caps,
    pub roles: Roles,
    /// Its place among the lanes that have the RDMA role.
    pub key_slot: Option<u8>,
}

impl Lane {
    /// Whether its endpoints need a wireup request before they carry anything.
    pub fn needs_wireup(&self) -> bool {
        !self.caps.connects_to_iface
    }
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// Best first.
    pub lanes: Vec<Lane>,
    /// `sysv/memory: posix/memory ranks higher`.
    pub losers: Vec<String>,
}

impl Plan {
    /// Goes through the offers in order of rank. `probe` opens one and returns its capabilities; it
    /// is called at most once for each, and not for those that have already lost.
    pub fn new(
        filter: &Filter,
        offers: &[Offer],
        mut probe: impl FnMut(&Offer) -> Result<Caps, Error>,
    ) -> Result<Self, Error> {
        let mut ranked: Vec<_> = offers.iter().map(|offer| (filter.rank(offer), offer)).collect();
        ranked.sort_by_key(|(rank, offer)| (*rank, offer.resource.device != "lo"));
        let mut plan = Self::default();
        let mut passed_over = Vec::new();
        for (rank, offer) in ranked {
            match rank.map_err(String::from).and_then(|_| plan.has_room_for(offer)) {
                Ok(()) => plan.admit(offer, probe(offer)?, filter, Roles::all()),
                Err(reason) => passed_over.push((offer, reason)),
            }
        }
        let needs_wireups = plan.lanes.iter().any(Lane::needs_wireup);
        let has_datagrams = plan.with(Roles::CONNECTION).any(|lane| lane.class == Class::Datagram);
        for (offer, reason) in passed_over {
            let rival = |lane: &Lane| lane.offer.resource.device == offer.resource.device;
            let wanted = needs_wireups
                && !has_datagrams
                && filter.may_connect(offer)
                && plan.lanes.len() < MAX_LANES;
            if wanted && !plan.with(Roles::CONNECTION).any(rival) {
                plan.admit(offer, probe(offer)?, filter, Roles::CONNECTION);
            } else {
                plan.lose(offer, &reason);
            }
        }
        if plan.with(Roles::CONNECTION).next().is_none() {
            plan.drop_lanes(
                Lane::needs_wireup,
                "btl_uct_connection_domains leaves no lane to connect it over",
            );
        }
        if plan.with(Roles::MESSAGES).next().is_none() {
            plan.drop_lanes(|_| true, "it carries no messages");
            return Err(Error::NoLane(plan.losers));
        }
        let rails = plan.lanes.iter_mut().filter(|lane| lane.roles.contains(Roles::RDMA));
        rails.zip(0..).for_each(|(lane, slot)| lane.key_slot = Some(slot));
        Ok(plan)
    }

    pub fn with(&self, roles: Roles) -> impl Iterator<Item = &Lane> {
        self.lanes.iter().filter(move |lane| lane.roles.contains(roles))
    }

    /// Whether shared memory carries the node's own messages.
    pub fn prefers_shared_memory(&self) -> bool {
        self.with(Roles::MESSAGES).next().is_some_and(|lane| lane.class == Class::Shared)
    }

    /// The device that does this process's atomics. A job within one node keeps them on the CPU,
    /// which its ranks reach faster than they reach a NIC.
    pub fn atomics(&self, spans_nodes: bool) -> Option<NativeAtomics> {
        let lane = self.lanes.iter().position(|lane| lane.roles.contains(Roles::ATOMICS))?;
        let narrow = self.lanes[lane].caps.atomics32.has(AtomicCode::CompareSwap);
        (spans_nodes || !self.prefers_shared_memory())
            .then_some(NativeAtomics { lane: lane as u8, narrow })
    }

    fn has_room_for(&self, offer: &Offer) -> Result<(), String> {
        let (class, resource) = (offer.class(), &offer.resource);
        if resource.transport == "self" {
            return Err("btl/self and plain copies serve a rank itself".into());
        }
        let beats = |lane: &&Lane| {
            let same_device = lane.offer.resource.device == resource.device;
            match class {
                Class::Shared | Class::Copy => lane.class == class,
                Class::Rdma => same_device && lane.class == class,
                Class::Datagram => {
                    same_device
                        && (lane.class == class
                            || (lane.class == Class::Rdma && !lane.needs_wireup()))
                }
                Class::Tcp => resource.device == "lo" && lane.class == Class::Shared,
            }
        };
        if let Some(winner) = self.lanes.iter().find(beats) {
            return Err(format!("{} ranks higher", winner.offer.label()));
        }
        if class == Class::Rdma
            && self.lanes.iter().filter(|lane| lane.class == class).count() == MAX_RAILS
        {
            return Err(format!("at most {MAX_RAILS} RDMA devices are used"));
        }
        if self.lanes.len() == MAX_LANES {
            return Err(format!("at most {MAX_LANES} lanes are used"));
        }
        Ok(())
    }

    fn admit(&mut self, offer: &Offer, caps: Caps, filter: &Filter, allowed: Roles) {
        let class = offer.class();
        let mut roles = roles(class, &caps) & allowed;
        if !filter.may_connect(offer) {
            roles.remove(Roles::CONNECTION);
        }
        if !roles.is_empty() {
            self.lanes.push(Lane { offer: offer.clone(), class, caps, roles, key_slot: None });
        } else if class == Class::Copy {
            self.lose(offer, "it copies only registered memory");
        } else {
            let least = IfaceAddress::MIN_FRAME;
            self.lose(
                offer,
                &format!("its frames hold {} bytes, and {least} are needed", caps.am_bcopy),
            );
        }
    }

    fn lose(&mut self, offer: &Offer, reason: &str) {
        self.losers.push(format!("{}: {reason}", offer.label()));
    }

    fn drop_lanes(&mut self, which: impl Fn(&Lane) -> bool, reason: &str) {
        let dropped: Vec<_> = self.lanes.extract_if(.., |lane| which(lane)).collect();
        dropped.iter().for_each(|lane| self.lose(&lane.offer, reason));
    }
}

/// Every role that a transport is capable of.
fn roles(class: Class, caps: &Caps) -> Roles {
    let messages = caps.am_bcopy >= IfaceAddress::MIN_FRAME;
    let keyless_put = caps.put_zcopy.max > 0 && !caps.needs_key;
    let transfers = caps.put_bcopy > 0 && caps.get_bcopy > 0;
    let rdma = class == Class::Rdma && transfers && caps.needs_key && caps.key_len <= KEY_BYTES;
    let mut roles = Roles::empty();
    roles.set(Roles::MESSAGES, messages);
    roles.set(Roles::CONNECTION, messages && caps.connects_to_iface);
    roles.set(Roles::RDMA, rdma);
    roles.set(Roles::ATOMICS, rdma && caps.atomics64.has(AtomicCode::CompareSwap));
    roles.set(Roles::COPY, class == Class::Copy && keyless_put && caps.get_zcopy.max > 0);
    roles.set(Roles::PUSH, class == Class::Tcp && keyless_put && messages);
    roles
}
