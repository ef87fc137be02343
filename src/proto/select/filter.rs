//! Which transports the user's lists allow, and in what order.

use super::check::check_domains;
use super::list::{List, is_one_of};
use super::site::{Rule, Use};
use super::{DomainName, Error, Offer, Site, TCP, UCX_TCP};
use crate::proto::wire::Class;

/// The transports, best first within each class. A list may name one that this node lacks.
const TRANSPORTS: &[&str] = &[
    "posix",
    "sysv",
    "xpmem",
    "cma",
    "knem",
    "dc_mlx5",
    "rc_mlx5",
    "rc_verbs",
    "srd",
    "ud_mlx5",
    "ud_verbs",
    "ugni_rdma",
    "ugni_smsg",
    "ugni_udt",
    TCP,
    UCX_TCP,
    "self",
];
const FAMILIES: &[&str] = &["dc", "rc", "ud", "sm", "shm"];
const EVERYTHING: &[&str] = &["any", "all"];

/// The user's settings, as typed.
#[derive(Clone, Debug, Default)]
pub struct Lists {
    pub memory_domains: String,
    pub transports: String,
    pub connection_domains: String,
    /// Whether Open MPI's `btl` list names this component.
    pub requested: bool,
    pub site: Site,
}

/// Lower is better.
pub(super) type Rank = (usize, Class, usize, usize);

#[derive(Clone, Debug)]
pub struct Filter {
    domains: List,
    transports: List,
    connection: List,
    site: Vec<Rule>,
    requested: bool,
}

impl Filter {
    pub fn new(lists: &Lists) -> Result<Self, Error> {
        Ok(Self {
            domains: List::parse("btl_uct_memory_domains", &lists.memory_domains, "auto")?,
            transports: List::parse("btl_uct_transports", &lists.transports, "any")?,
            connection: List::parse(
                "btl_uct_connection_domains",
                &lists.connection_domains,
                "auto",
            )?,
            site: lists.site.rules()?,
            requested: lists.requested,
        })
    }

    /// Whether the user turned the BTL off.
    pub fn is_off(&self) -> bool {
        self.domains.asks_for(&["none"])
    }

    /// Whether the user chose this BTL or its domains, rather than leaving both to their defaults.
    pub fn is_deliberate(&self) -> bool {
        self.requested
            || self.domains.entries.iter().any(|entry| !is_one_of(entry, &["auto", "none"]))
    }

    /// The domains that are worth opening to list their transports. None are when nothing could
    /// come of it, so a job that did not ask for this BTL is left alone.
    pub fn worth_opening(&self, domains: &[DomainName]) -> Vec<DomainName> {
        if self.is_off() || !(self.is_deliberate() || domains.iter().any(DomainName::is_rdma)) {
            return Vec::new();
        }
        let holds_host_memory = |domain: &&DomainName| {
            domain.is_rdma() || DomainName::OF_A_NODE.contains(&&*domain.component)
        };
        domains.iter().filter(holds_host_memory).cloned().collect()
    }

    /// Whether the user lists UCT's tcp, which nothing else opens.
    pub fn wants_ucx_tcp(&self) -> bool {
        self.transports.asks_for(&[UCX_TCP])
    }

    /// Whether a domain is one that the lists ask for, so that failing to open it is an error.
    pub fn may_use(&self, domain: &DomainName) -> bool {
        let named = self.domains.find(&[&domain.name]);
        place(&self.domains, named, self.requested || domain.is_rdma()).is_some()
    }

    /// The same, before its ports are known: `mlx5_0:1` may be one of `mlx5_0`'s.
    pub fn may_use_part_of(&self, domain: &DomainName) -> bool {
        self.may_use(domain) || self.names(domain)
    }

    /// Whether the list of domains has this one's name, or that of one of its ports.
    pub fn names(&self, domain: &DomainName) -> bool {
        wished(&self.domains).any(|entry| is_of(entry, domain))
    }

    /// Whether the user and the site expect an RDMA device to work, so that its loss deserves a warning.
    pub fn expects(&self, domain: &DomainName) -> bool {
        let is_allowed = |rule: &Rule| {
            !rule.is_of_devices()
                || rule.list.entries.iter().any(|entry| is_of(entry, domain)) != rule.list.negated
        };
        let is_listed = match self.domains.entries.iter().any(|entry| is_of(entry, domain)) {
            true => !self.domains.negated,
            false => self.may_use(domain) && self.site.iter().all(is_allowed),
        };
        is_listed && self.prefers_rdma(std::slice::from_ref(domain))
    }

    /// Whether our own lists would take one of these RDMA devices, if it worked, before TCP.
    pub fn prefers_rdma(&self, domains: &[DomainName]) -> bool {
        let place = |name: &str| {
            let family = name.split('_').next().unwrap_or_default();
            self.transport_place(&[name, family], false)
        };
        let best = TRANSPORTS
            .iter()
            .filter(|name| (name.contains('_') || **name == "srd") && **name != UCX_TCP);
        let best = best.filter_map(|name| place(name)).min();
        domains.iter().any(|domain| domain.is_rdma() && self.may_use_part_of(domain))
            && best.is_some_and(|best| place(TCP).is_none_or(|tcp| best <= tcp))
    }

    /// Finds names that match nothing. Returns the warnings.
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

    /// Where an offer ranks by our own lists, or why they do not allow it.
    pub(super) fn rank(&self, offer: &Offer) -> Result<Rank, &'static str> {
        let by_default = self.requested || offer.domain.is_rdma();
        let domain = domain_place(&self.domains, offer, by_default).ok_or(
            if self.domains.find(&["auto"]).is_some() {
                "the btl list does not name this BTL, so only RDMA devices are used"
            } else {
                "btl_uct_memory_domains leaves it out"
            },
        )?;
        let transport = self.transport_place(&offer.transport_names(), offer.resource.on_node);
        let transport = transport.ok_or("btl_uct_transports leaves it out")?;
        self.check_is_private(offer)?;
        let built_in = TRANSPORTS.iter().position(|name| *name == offer.resource.transport);
        // Opening an unknown transport is not harmless: rc_gda makes a CUDA context.
        if built_in.is_none() && !self.transports.asks_for(&[&offer.resource.transport]) {
            return Err("it is not known to carry messages, so it opens only when named");
        }
        Ok((transport, offer.class(), domain, built_in.unwrap_or(TRANSPORTS.len())))
    }

    /// Two transports let other users in, so only their own names open them.
    fn check_is_private(&self, offer: &Offer) -> Result<(), &'static str> {
        let site = self.site.iter().map(|rule| &rule.list);
        let mut lists = [&self.domains, &self.transports].into_iter().chain(site);
        match offer.resource.transport.as_str() {
            "sysv" if !lists.any(|list| list.asks_for(&["sysv"])) => {
                Err("the user's whole group can write its segments, so it opens only when named")
            }
            UCX_TCP if !self.wants_ucx_tcp() => {
                Err("any connection can write through it, so it opens only when named")
            }
            _ => Ok(()),
        }
    }

    /// Whether an offer may carry connection requests.
    pub(super) fn may_connect(&self, offer: &Offer, offers: &[Offer]) -> bool {
        self.lists_may_connect(offer)
            && self.site_objection(offer, offers, Use::ConnectionRequests).is_none()
    }

    fn lists_may_connect(&self, offer: &Offer) -> bool {
        let by_default = !offer.is_uct() || self.rank(offer).is_ok();
        matches!(offer.class(), Class::Datagram | Class::Tcp)
            && self.check_is_private(offer).is_ok()
            && domain_place(&self.connection, offer, by_default).is_some()
    }

    /// The site's setting that rules out one of the node's `offers`, unless our own lists override it.
    ///
    /// A name in our lists overrides a rule that would leave nothing of what it names. So `eth0` is used
    /// whatever the site says, while `tcp` leaves the choice of interfaces to the site.
    pub(super) fn site_objection(
        &self,
        offer: &Offer,
        offers: &[Offer],
        wanted: Use,
    ) -> Option<&'static str> {
        let objecting = self.site.iter().find(|rule| !rule.allows(offer, wanted))?;
        let is_listed = |offer: &&Offer| {
            self.rank(offer).is_ok()
                || (wanted == Use::ConnectionRequests && self.lists_may_connect(offer))
        };
        let overrides = |is_named: &dyn Fn(&&Offer) -> bool| {
            let mut named: Vec<_> = offers.iter().filter(is_named).filter(is_listed).collect();
            for rule in &self.site {
                if named.iter().any(|offer| rule.allows(offer, wanted)) {
                    named.retain(|offer| rule.allows(offer, wanted));
                }
            }
            named.contains(&offer)
        };
        let for_requests = Some(&self.connection).filter(|_| wanted == Use::ConnectionRequests);
        let mut domains = [&self.domains].into_iter().chain(for_requests).flat_map(wished);
        let is_overridden = self.domains.asks_for(EVERYTHING)
            || domains.any(|entry| overrides(&|o| List::names_device(entry, &o.domain_names(), o)))
            || wished(&self.transports)
                .any(|entry| overrides(&|o| is_one_of(entry, &o.transport_names())));
        (!is_overridden).then_some(objecting.list.parameter)
    }

    fn transport_place(&self, names: &[&str], is_on_node: bool) -> Option<usize> {
        let list = &self.transports;
        let (named, rest) = (list.find(names), list.find(EVERYTHING));
        if list.negated {
            return (named.is_none() && rest.is_none()).then_some(0);
        }
        // Shared memory that `any` admits goes before every NIC, so that a list written to order a
        // cluster's network does not send a node's own traffic through it.
        let after_tcp = list.find(&[TCP, UCX_TCP]).is_some_and(|tcp| Some(tcp) < rest);
        match (named, rest) {
            (None, Some(_))
                if is_on_node && !after_tcp && list.find(&["posix", "sysv"]).is_none() =>
            {
                Some(0)
            }
            _ => named.or(rest).map(|place| place + 1),
        }
    }
}

/// Whether an entry names a domain or one of its ports.
fn is_of(entry: &str, domain: &DomainName) -> bool {
    entry.split(':').next().is_some_and(|device| device.eq_ignore_ascii_case(&domain.name))
}

/// The names that a list asks for.
fn wished(list: &List) -> impl Iterator<Item = &String> {
    list.entries.iter().filter(|_| !list.negated)
}

fn domain_place(list: &List, offer: &Offer, by_default: bool) -> Option<usize> {
    place(list, list.find_device(&offer.domain_names(), offer), by_default)
}

/// The place of a domain that a list has `named` there, or not at all. `by_default` is whether `auto`
/// admits it.
fn place(list: &List, named: Option<usize>, by_default: bool) -> Option<usize> {
    let named = named.or(list.find(EVERYTHING));
    if list.negated {
        return (named.is_none() && by_default).then_some(0);
    }
    named.or(list.find(&["auto"]).filter(|_| by_default))
}
