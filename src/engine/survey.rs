//! What a node offers, before any lane is opened, and what the user and the site allow of it.

use super::error::{Error, cannot_open};
use super::runtime::Settings;
use crate::proto::select::{self, DomainName, Filter, Lists, Offer, Ports, Site, TCP, UCX_TCP};
use crate::tcp;
use crate::uct::{self, Domain, Version};
use std::sync::Arc;

/// The memory domains that the lists allow.
pub struct Survey {
    pub(super) filter: Filter,
    pub(super) names: Vec<DomainName>,
}

pub(super) struct Offers {
    pub all: Vec<Offer>,
    /// The domain of each that is UCT's.
    pub domains: Vec<Option<Arc<Domain>>>,
    /// The range that the site has given UCT's tcp.
    pub ucx_ports: Option<Ports>,
    /// The [optional](DomainName::is_optional) domains that offer nothing, and why.
    pub unusable: Vec<(DomainName, select::Error)>,
}

impl Survey {
    /// Opens nothing. `None` means that the BTL has no part in this job.
    pub fn new(settings: &Settings) -> Result<Option<Self>, Error> {
        let filter = Filter::new(&Lists { site: Site::default(), ..settings.lists.clone() })?;
        if filter.is_off() {
            return Ok(None);
        }
        match uct::load(&settings.ucx_users) {
            Ok(()) => {}
            Err(cause) if filter.is_deliberate() => return Err(Error::NoUcx(cause.0)),
            Err(_) => return Ok(None),
        }
        let names = filter.worth_opening(&Domain::names().map_err(of_any_kind)?);
        if names.is_empty() && !filter.is_deliberate() {
            return Ok(None);
        }
        if let Some(version) = Version::loaded().filter(|&version| version < Version::OLDEST) {
            return Err(Error::OldUcx(version));
        }
        let (mut lists, mut ucp) = (settings.lists.clone(), uct::ucp_variables());
        lists.site.ucx_tls = ucp.remove("UCX_TLS").unwrap_or_default();
        lists.site.ucx_net_devices = ucp.remove("UCX_NET_DEVICES").unwrap_or_default();
        Ok(Some(Self { filter: Filter::new(&lists)?, names }))
    }

    pub fn has_rdma(&self) -> bool {
        self.names.iter().any(|name| name.component == "ib" && self.filter.may_use_part_of(name))
    }

    /// Opens the domains, and lists their transports and the network interfaces.
    pub(super) fn offers(&self) -> Result<Offers, select::Error> {
        let interfaces = tcp::interfaces().map_err(|cause| cannot_open(TCP.into(), cause))?;
        let ours = interfaces.iter().map(|(name, ip)| (Offer::tcp(name.clone(), *ip), None));
        let (mut found, mut ucx_ports): (Vec<_>, _) = (ours.collect(), None);
        let mut unusable = Vec::new();
        for (name, domain) in Domain::open_all(&self.names).map_err(of_any_kind)? {
            if name.component == TCP {
                let range =
                    domain.as_ref().ok().and_then(|domain| domain.setting(TCP, "PORT_RANGE"));
                ucx_ports = Ports::parse("UCX_TCP_PORT_RANGE", &range.unwrap_or_default())?;
                if !self.filter.wants_ucx_tcp() {
                    continue;
                }
            }
            match domain.and_then(|domain| Ok((domain.resources()?, domain))) {
                Ok((resources, _)) if resources.is_empty() && name.is_rdma() => {
                    unusable.push((name.clone(), select::Error::PortDown(name.name)))
                }
                Err(cause) if name.is_optional() => {
                    unusable.push((name.clone(), cannot_open(name.name, cause)))
                }
                Ok((resources, domain)) => found.extend(resources.into_iter().map(|resource| {
                    // UCT takes an interface's IPv4 address if it has one, and those are listed first.
                    let ip = interfaces.iter().find(|(device, _)| *device == resource.device);
                    let ip = ip.filter(|_| resource.transport == UCX_TCP).map(|&(_, ip)| ip);
                    (Offer { domain: name.clone(), resource, ip }, Some(domain.clone()))
                })),
                Err(cause) if self.filter.may_use(&name) => {
                    return Err(cannot_open(name.name, cause));
                }
                Err(_) => {}
            }
        }
        let (all, domains) = found.into_iter().unzip();
        Ok(Offers { all, domains, ucx_ports, unusable })
    }
}

pub(super) fn of_any_kind(cause: crate::lane::Error) -> select::Error {
    cannot_open("of any kind".into(), cause)
}
