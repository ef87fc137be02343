//! The rules that a site has given UCX and btl/tcp, as they apply to our lanes.

use super::list::{List, is_one_of};
use super::{Error, Offer};
use crate::proto::wire::Class;
use std::ops::RangeInclusive;

/// The names that UCP gives to groups of transports. `:aux` marks one that only sets connections up.
const ALIASES: &[(&[&str], &[&str])] = &[
    (&["mm"], &["posix", "sysv", "xpmem"]),
    (&["sm", "shm"], &["posix", "sysv", "xpmem", "knem", "cma"]),
    (&["ib"], &["rc_verbs", "rc_mlx5", "dc_mlx5", "ud_verbs", "ud_mlx5", "srd"]),
    (&["rc", "rc_v"], &["rc_verbs", "ud_verbs:aux"]),
    (&["rc", "rc_x"], &["rc_mlx5", "ud_mlx5:aux"]),
    (&["dc", "dc_x"], &["dc_mlx5", "ud_mlx5:aux"]),
    (&["ud", "ud_v"], &["ud_verbs"]),
    (&["ud", "ud_x"], &["ud_mlx5"]),
    (&["ugni"], &["ugni_smsg", "ugni_rdma", "ugni_udt:aux"]),
];

/// The site's settings, as typed. One that nobody has set is empty.
#[derive(Clone, Debug, Default)]
pub struct Site {
    pub ucx_tls: String,
    pub ucx_net_devices: String,
    pub tcp_if_include: String,
    pub tcp_if_exclude: String,
}

/// What a lane is wanted for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Use {
    Traffic,
    ConnectionRequests,
}

#[derive(Clone, Copy, Debug)]
enum Subject {
    Transports,
    NetworkDevices,
    TcpInterfaces,
}

#[derive(Clone, Debug)]
pub(super) struct Rule {
    subject: Subject,
    pub list: List,
}

impl Site {
    pub(super) fn rules(&self) -> Result<Vec<Rule>, Error> {
        let mut rules = Vec::new();
        for (name, text, subject, excludes) in [
            ("UCX_TLS", &self.ucx_tls, Subject::Transports, false),
            ("UCX_NET_DEVICES", &self.ucx_net_devices, Subject::NetworkDevices, false),
            ("btl_tcp_if_include", &self.tcp_if_include, Subject::TcpInterfaces, false),
            ("btl_tcp_if_exclude", &self.tcp_if_exclude, Subject::TcpInterfaces, true),
        ] {
            let mut list = List::parse(name, text, "all")?;
            if list.negated || list.find(&["all"]).is_none() {
                list.negated ^= excludes;
                rules.push(Rule { subject, list });
            }
        }
        Ok(rules)
    }
}

impl Rule {
    pub fn is_of_devices(&self) -> bool {
        matches!(self.subject, Subject::NetworkDevices)
    }

    pub fn allows(&self, offer: &Offer, wanted: Use) -> bool {
        let list = &self.list;
        let is_named = match self.subject {
            Subject::Transports => {
                // `^rc` leaves ud alone.
                let as_aux = wanted == Use::ConnectionRequests && !list.negated;
                list.entries.iter().any(|entry| names_transport(entry, offer, as_aux))
            }
            Subject::NetworkDevices if offer.resource.on_node => return true,
            Subject::TcpInterfaces if offer.class() != Class::Tcp => return true,
            _ => list.find_device(&[&offer.resource.device, &offer.domain.name], offer).is_some(),
        };
        is_named != list.negated
    }
}

/// Whether an entry of `UCX_TLS` names the offer's transport. A backslash keeps it from being an alias.
fn names_transport(entry: &str, offer: &Offer, as_aux: bool) -> bool {
    let transport = if offer.class() == Class::Tcp { "tcp" } else { &offer.resource.transport };
    let (entry, is_aux) = entry.strip_suffix(":aux").map_or((entry, false), |name| (name, true));
    let aliases = ALIASES.iter().filter(|(names, _)| is_one_of(entry, names));
    let mut names = aliases.flat_map(|(_, members)| members.iter().copied());
    let matches = |name: &str| {
        let name = name.strip_suffix(":aux").filter(|_| as_aux).unwrap_or(name);
        name.eq_ignore_ascii_case(transport)
    };
    (as_aux || !is_aux) && (matches(entry.trim_start_matches('\\')) || names.any(matches))
}

/// The ports that a rank may listen on, and the setting that says so.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ports {
    pub range: RangeInclusive<u16>,
    pub setting: &'static str,
}

impl Ports {
    /// Reads `20000-20999` or `20000`. `None` stands for `auto` or 0, which leave the choice open.
    pub fn parse(setting: &'static str, text: &str) -> Result<Option<Self>, Error> {
        let (first, last) = text.split_once(['-', ':']).unwrap_or((text, text));
        match [first, last].map(|port| port.trim().parse::<u16>()) {
            _ if is_one_of(text, &["", "auto"]) => Ok(None),
            [Ok(0), Ok(0)] => Ok(None),
            [Ok(first), Ok(last)] if first <= last => {
                Ok(Some(Self { range: first.max(1)..=last, setting }))
            }
            _ => Err(Error::Ports { setting, value: text.into() }),
        }
    }
}
