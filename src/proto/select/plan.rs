//! The lanes that a process opens, their roles, and why every other transport lost.

use super::devices::{self, Device};
use super::site::Use;
use super::{AtomicCode, Caps};
use super::{Error, Filter, Offer};
use crate::proto::wire::{
    Class, IfaceAddress, KEY_BYTES, MAX_LANES, MAX_RAILS, NativeAtomics, Roles,
};
use std::cmp::Reverse;
use std::collections::BTreeSet;

#[derive(Clone, Debug)]
pub struct Lane {
    pub offer: Offer,
    pub class: Class,
    pub caps: Caps,
    pub roles: Roles,
    /// Its place among the lanes that have the RDMA role.
    pub key_slot: Option<u8>,
    /// Its place in the user's list of domains.
    pub place: usize,
    /// For a NIC, the gigabits a second that it ranks by. Otherwise 0.
    pub speed: u16,
}

impl Lane {
    /// Whether its endpoints need a wireup request before they carry anything.
    pub fn needs_wireup(&self) -> bool {
        !self.caps.connects_to_iface
    }

    /// Gigabits a second, as the kernel or UCX gives them, to one decimal.
    pub fn gigabits(&self) -> Option<f64> {
        let megabits = self.offer.ip.map_or(self.caps.bandwidth * 8e-6, |ip| ip.speed.into());
        (1.0..f64::from(u32::MAX)).contains(&megabits).then(|| (megabits / 100.0).round() / 10.0)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// Best first.
    pub lanes: Vec<Lane>,
    /// `sysv/memory: posix/memory ranks higher`.
    pub losers: Vec<String>,
    /// Those of them that lost to a setting of UCX or btl/tcp.
    pub left_out_by_site: Vec<String>,
}

impl Plan {
    /// Goes through the offers in order of rank. `open` opens one and returns its capabilities; it
    /// is called at most once for each, and not for those that have already lost. An
    /// [optional](super::DomainName::is_optional) one that it cannot open loses.
    pub fn new(
        filter: &Filter,
        offers: &[Offer],
        local_rank: usize,
        mut open: impl FnMut(&Offer) -> Result<Caps, Error>,
    ) -> Result<Self, Error> {
        let mut opened = vec![None; offers.len()];
        let mut probe = |offer: &Offer| {
            let at = offers.iter().position(|other| other == offer).expect("it was offered");
            opened[at].get_or_insert_with(|| open(offer)).clone()
        };
        let mut ranked: Vec<_> = offers.iter().map(|offer| (filter.rank(offer), offer)).collect();
        ranked.sort_by_key(|(rank, offer)| {
            (*rank, offer.ip.map(|ip| (Reverse(ip.speed), ip.address().is_ipv6())))
        });
        let mut nics: Vec<(&str, Caps)> = Vec::new();
        for &(rank, offer) in &ranked {
            let device = offer.resource.device.as_str();
            if rank.is_ok()
                && offer.class().is_nic()
                && filter.site_objection(offer, offers, Use::Traffic).is_none()
                && nics.iter().all(|&(other, _)| other != device)
            {
                nics.extend(probe(offer).ok().map(|caps| (device, caps)));
            }
        }
        let nics = devices::in_order(nics, local_rank);
        let nic_of = |offer: &Offer| nics.iter().position(|nic| nic.name == offer.resource.device);
        ranked.sort_by_key(|&(rank, offer)| {
            rank.map(|(transport, class, domain, _)| (transport, class, domain, nic_of(offer)))
        });
        let mut admit = |plan: &mut Self, offer: &Offer, allowed, place| match probe(offer) {
            Ok(caps) => {
                plan.admit(offer, caps, allowed, (place, nic_of(offer).map(|at| &nics[at])));
                Ok(())
            }
            Err(Error::Open { cause, .. }) if offer.domain.is_optional() => {
                plan.lose(offer, &format!("it could not be opened: {cause}"));
                Ok(())
            }
            Err(error) => Err(error),
        };
        let roles_of = |offer: &Offer, wanted: Roles| match filter.may_connect(offer, offers) {
            true => wanted,
            false => wanted - Roles::CONNECTION,
        };
        let mut plan = Self::default();
        let mut passed_over = Vec::new();
        for (rank, offer) in ranked {
            let allowed = rank.map_err(String::from).and_then(|(_, _, place, _)| {
                if let Some(setting) = filter.site_objection(offer, offers, Use::Traffic) {
                    let reason = format!("{setting} leaves it out");
                    plan.left_out_by_site.push(format!("{}: {reason}", offer.label()));
                    return Err(reason);
                }
                plan.has_room_for(offer).map(|()| place)
            });
            match allowed {
                Ok(place) => admit(&mut plan, offer, roles_of(offer, Roles::all()), place)?,
                Err(reason) => passed_over.push((offer, reason)),
            }
        }
        let needs_wireups = plan.lanes.iter().any(Lane::needs_wireup);
        let has_datagrams = plan.with(Roles::CONNECTION).any(|lane| lane.class == Class::Datagram);
        for (offer, reason) in passed_over {
            let rival = |lane: &Lane| lane.offer.resource.device == offer.resource.device;
            let wanted = needs_wireups
                && !has_datagrams
                && filter.may_connect(offer, offers)
                && plan.lanes.len() < MAX_LANES;
            if wanted && !plan.with(Roles::CONNECTION).any(rival) {
                admit(&mut plan, offer, Roles::CONNECTION, 0)?;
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

    /// Whether anything could take over from a NIC that fails.
    pub fn has_spare_lane(&self) -> bool {
        let is_network = |lane: &&Lane| {
            lane.class.is_nic() || (!lane.offer.is_uct() && lane.offer.leaves_the_node())
        };
        let networks = self.with(Roles::MESSAGES).filter(is_network);
        networks.map(|lane| &lane.offer.resource.device).collect::<BTreeSet<_>>().len() > 1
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
        if resource.transport == "knem" {
            return Err("it copies only registered memory".into());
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
                // An interface keeps an address of each family, and loopback just one.
                Class::Tcp => {
                    let family = |offer: &Offer| {
                        offer.ip.filter(|ip| !ip.is_loopback()).map(|ip| ip.address().is_ipv4())
                    };
                    lane.offer.resource == *resource && family(&lane.offer) == family(offer)
                }
            }
        };
        if let Some(winner) = self.lanes.iter().find(beats) {
            return Err(match offer.ip.zip(winner.offer.ip) {
                Some((ip, used)) => {
                    format!("{} is not needed beside {}", ip.address(), used.address())
                }
                None => format!("{} ranks higher", winner.offer.label()),
            });
        }
        let nics = self.lanes.iter().filter(|lane| lane.class.is_nic());
        let mut nics: BTreeSet<_> = nics.map(|lane| &lane.offer.resource.device).collect();
        if class.is_nic() && nics.insert(&resource.device) && nics.len() > MAX_RAILS {
            return Err(format!("at most {MAX_RAILS} RDMA devices are used"));
        }
        if self.lanes.len() == MAX_LANES {
            return Err(format!("at most {MAX_LANES} lanes are used"));
        }
        Ok(())
    }

    fn admit(
        &mut self,
        offer: &Offer,
        caps: Caps,
        allowed: Roles,
        (place, nic): (usize, Option<&Device>),
    ) {
        let class = offer.class();
        let roles = roles(class, &caps) & allowed;
        // Before that release srd has no flush either, and any error ends the process.
        if caps.is_srd && caps.get_bcopy == 0 {
            self.lose(
                offer,
                "it has no gets, for which it needs UCX 1.20 and a device that can read",
            );
        } else if !roles.is_empty() {
            self.lanes.push(Lane {
                offer: offer.clone(),
                class,
                caps,
                roles,
                key_slot: None,
                place,
                speed: nic.map_or(0, |nic| nic.gigabits),
            });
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
    // The first EFA devices can read and not write.
    let rdma =
        class == Class::Rdma && caps.get_bcopy > 0 && caps.needs_key && caps.key_len <= KEY_BYTES;
    let mut roles = Roles::empty();
    roles.set(Roles::MESSAGES, messages);
    roles.set(Roles::CONNECTION, messages && caps.connects_to_iface);
    roles.set(Roles::RDMA, rdma);
    roles.set(Roles::ATOMICS, rdma && caps.atomics64.has(AtomicCode::CompareSwap));
    roles.set(Roles::COPY, class == Class::Copy && keyless_put && caps.get_zcopy.max > 0);
    roles.set(Roles::IN_PLACE, caps.places_payloads);
    roles
}
