//! Which transports the user's lists allow, and in what order.

use super::Error;
use super::list::{List, is_one_of};
use super::{DomainName, Resource};
use crate::proto::wire::Class;

/// UCX's transports, best first within each class. A list may name one that this node lacks.
const TRANSPORTS: &[&str] = &[
    "posix",
    "sysv",
    "xpmem",
    "cma",
    "knem",
    "dc_mlx5",
    "rc_mlx5",
    "rc_verbs",
    "ud_mlx5",
    "ud_verbs",
    "srd",
    "ugni_rdma",
    "ugni_smsg",
    "ugni_udt",
    "tcp",
    "self",
];
const FAMILIES: &[&str] = &["dc", "rc", "ud", "sm", "shm"];
const EVERYTHING: &[&str] = &["any", "all"];
const KEYWORDS: &[&str] = &["auto", "all", "any", "none"];
/// UCX components of RDMA devices, and of the other domains that hold host memory.
const RDMA_COMPONENTS: &[&str] = &["ib", "ugni"];
const NODE_COMPONENTS: &[&str] = &["posix", "sysv", "xpmem", "cma", "knem", "tcp", "self"];

/// The user's settings, as typed.
#[derive(Clone, Debug, Default)]
pub struct Lists {
    pub memory_domains: String,
    pub transports: String,
    pub connection_domains: String,
    /// Whether Open MPI's `btl` list names this component.
    pub requested: bool,
}

/// One transport on one device of one memory domain.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offer {
    pub domain: DomainName,
    pub resource: Resource,
}

impl Offer {
    /// `posix/memory`, `rc_mlx5/mlx5_0:1`.
    pub fn label(&self) -> String {
        format!("{}/{}", self.resource.transport, self.resource.device)
    }

    pub fn class(&self) -> Class {
        match self.resource.transport.as_str() {
            "tcp" => Class::Tcp,
            "cma" | "knem" => Class::Copy,
            _ if self.resource.on_node => Class::Shared,
            _ if matches!(self.family(), "ud" | "srd") => Class::Datagram,
            _ => Class::Rdma,
        }
    }

    fn family(&self) -> &str {
        self.resource.transport.split('_').next().unwrap_or_default()
    }

    /// What a list of domains may call it.
    fn domain_names(&self) -> Vec<&str> {
        let device = Some(self.resource.device.as_str()).filter(|_| !self.resource.on_node);
        [self.domain.name.as_str()].into_iter().chain(device).collect()
    }

    /// What a list of transports may call it.
    fn transport_names(&self) -> Vec<&str> {
        let shared: &[&str] = if self.resource.on_node { &["sm", "shm"] } else { &[] };
        [&[self.resource.transport.as_str(), self.family()], shared].concat()
    }
}

/// Lower is better.
pub(super) type Rank = (usize, Class, usize, usize);

#[derive(Clone, Debug)]
pub struct Filter {
    domains: List,
    transports: List,
    connection: List,
    requested: bool,
}

impl Filter {
    pub fn new(lists: &Lists) -> Result<Self, Error> {
        Ok(Self {
            domains: List::parse("memory_domains", &lists.memory_domains, "auto")?,
            transports: List::parse("transports", &lists.transports, "any")?,
            connection: List::parse("connection_domains", &lists.connection_domains, "auto")?,
            requested: lists.requested,
        })
    }

    /// Whether the user turned the BTL off.
    pub fn is_off(&self) -> bool {
        !self.domains.negated && self.domains.find(&["none"]).is_some()
    }

    /// Whether the user chose this BTL or its domains, rather than leaving both to their defaults.
    pub fn is_deliberate(&self) -> bool {
        self.requested
            || self.domains.entries.iter().any(|entry| !is_one_of(entry, &["auto", "none"]))
    }

    /// The domains that are worth opening to list their transports. None are when nothing could
    /// come of it, so a job that did not ask for this BTL is left alone.
    pub fn worth_opening(&self, domains: &[DomainName]) -> Vec<DomainName> {
        if self.is_off() || !(self.is_deliberate() || domains.iter().any(is_rdma)) {
            return Vec::new();
        }
        let holds_host_memory =
            |domain: &&DomainName| is_rdma(domain) || NODE_COMPONENTS.contains(&&*domain.component);
        domains.iter().filter(holds_host_memory).cloned().collect()
    }

    /// Whether a domain is one that the lists ask for, so that failing to open it is an error.
    pub fn may_use(&self, domain: &DomainName) -> bool {
        place(&self.domains, &[&domain.name], self.requested || is_rdma(domain)).is_some()
    }

    /// The same, before its ports are known: `mlx5_0:1` may be one of `mlx5_0`'s.
    pub fn may_use_part_of(&self, domain: &DomainName) -> bool {
        let names_port = |entry: &String| {
            entry
                .split_once(':')
                .is_some_and(|(device, _)| device.eq_ignore_ascii_case(&domain.name))
        };
        self.may_use(domain) || self.domains.entries.iter().any(names_port)
    }

    /// Finds names that match nothing. A missing device is only a warning while something else
    /// matches, because one list serves nodes with different devices.
    pub fn check(&self, domains: &[DomainName], offers: &[Offer]) -> Result<Vec<Error>, Error> {
        let present = offers.iter().map(|offer| offer.resource.transport.as_str());
        let valid: Vec<&str> =
            ["any"].into_iter().chain(present).chain([TRANSPORTS, FAMILIES].concat()).collect();
        let is_known = |entry: &&String| is_one_of(entry, &valid) || is_one_of(entry, EVERYTHING);
        if let Some(entry) = self.transports.entries.iter().find(|entry| !is_known(entry)) {
            return Err(self.transports.unknown(entry, valid));
        }
        let mut warnings = check_domains(&self.domains, domains, offers)?;
        warnings.extend(check_domains(&self.connection, domains, offers)?);
        Ok(warnings)
    }

    /// Where an offer ranks, or why it is not allowed.
    pub(super) fn rank(&self, offer: &Offer) -> Result<Rank, &'static str> {
        let by_default = self.requested || is_rdma(&offer.domain);
        let domain = place(&self.domains, &offer.domain_names(), by_default).ok_or(
            if self.domains.find(&["auto"]).is_some() {
                "the btl list does not name this BTL, so only RDMA devices are used"
            } else {
                "btl_uct_memory_domains leaves it out"
            },
        )?;
        let transport = self.transport_place(offer).ok_or("btl_uct_transports leaves it out")?;
        let built_in = TRANSPORTS.iter().position(|name| *name == offer.resource.transport);
        Ok((transport, offer.class(), domain, built_in.unwrap_or(TRANSPORTS.len())))
    }

    /// Whether an offer may carry connection requests.
    pub(super) fn may_connect(&self, offer: &Offer) -> bool {
        let by_default = offer.class() == Class::Tcp || self.rank(offer).is_ok();
        matches!(offer.class(), Class::Datagram | Class::Tcp)
            && place(&self.connection, &offer.domain_names(), by_default).is_some()
    }

    fn transport_place(&self, offer: &Offer) -> Option<usize> {
        let list = &self.transports;
        let (named, rest) = (list.find(&offer.transport_names()), list.find(EVERYTHING));
        if list.negated {
            return (named.is_none() && rest.is_none()).then_some(0);
        }
        // Shared memory that `any` admits goes before every NIC, so that a list written to order a
        // cluster's network does not send a node's own traffic through it.
        let after_tcp = list.find(&["tcp"]).is_some_and(|tcp| Some(tcp) < rest);
        match (named, rest) {
            (None, Some(_))
                if offer.resource.on_node
                    && !after_tcp
                    && list.find(&["posix", "sysv"]).is_none() =>
            {
                Some(0)
            }
            _ => named.or(rest).map(|place| place + 1),
        }
    }
}

fn is_rdma(domain: &DomainName) -> bool {
    RDMA_COMPONENTS.contains(&domain.component.as_str())
}

/// The place in a list of the domain that has these names; `by_default` is whether `auto` admits it.
fn place(list: &List, names: &[&str], by_default: bool) -> Option<usize> {
    let named = list.find(names).or(list.find(EVERYTHING));
    if list.negated {
        return (named.is_none() && by_default).then_some(0);
    }
    named.or(list.find(&["auto"]).filter(|_| by_default))
}

fn check_domains(
    list: &List,
    domains: &[DomainName],
    offers: &[Offer],
) -> Result<Vec<Error>, Error> {
    let working: Vec<&str> = offers.iter().flat_map(Offer::domain_names).collect();
    let is_device = |entry: &str| entry.contains(|c: char| c.is_ascii_digit());
    let works = |entry: &&String| is_one_of(entry, KEYWORDS) || is_one_of(entry, &working);
    let (found, missing): (Vec<_>, Vec<_>) = list.entries.iter().partition(works);
    let mut warnings = Vec::new();
    for entry in missing {
        let device = entry.split(':').next().unwrap_or_default();
        let idle = domains
            .iter()
            .find(|domain| is_rdma(domain) && domain.name.eq_ignore_ascii_case(device));
        let error = match idle {
            Some(domain) if !working.contains(&domain.name.as_str()) => {
                Error::PortDown(domain.name.clone())
            }
            _ if is_one_of(entry, NODE_COMPONENTS) => absent(entry),
            _ => list.unknown(entry, ["auto", "all", "none"].iter().chain(&working).copied()),
        };
        let may_be_elsewhere = is_device(entry) || is_one_of(entry, NODE_COMPONENTS);
        if !may_be_elsewhere || (found.is_empty() && !list.negated) {
            return Err(error);
        }
        if is_device(entry) && !list.negated && !found.iter().any(|entry| is_device(entry)) {
            warnings.push(match error {
                Error::Unknown { parameter, value, mut valid } => {
                    valid.retain(|name| !is_one_of(name, KEYWORDS));
                    Error::NotHere { parameter, value, present: valid }
                }
                other => other,
            });
        }
    }
    Ok(warnings)
}

fn absent(domain: &str) -> Error {
    let hint = match domain.to_lowercase().as_str() {
        "posix" => {
            "It hides posix/memory when /dev/shm is full or too small: free or enlarge it, or use sysv."
        }
        "cma" => {
            "It hides cma/memory when the kernel forbids process_vm_writev: allow that, or leave cma out."
        }
        "tcp" => "It needs a network interface that is up and has an address.",
        _ => "ucx_info -d lists those that it has.",
    };
    Error::Absent { domain: domain.into(), hint }
}
