//! Transport evaluation: settings and capabilities in, lanes and reasons out.
//!
//! [`Filter`] reads the user's lists and the [`Site`]'s, [`Plan`] is the lanes that this process opens, and [`Route`]
//! is those of them that it uses for one peer.

mod check;
mod contact;
mod detour;
mod devices;
mod filter;
mod limits;
mod list;
mod offer;
mod pairs;
mod plan;
mod route;
mod site;
mod transport;

pub use contact::{Contact, Path};
pub use detour::Detour;
pub use filter::{Filter, Lists};
pub use limits::{Limits, eager_limit};
pub use offer::{Offer, TCP, UCX_TCP};
pub use plan::{Lane, Plan};
pub use route::{Atomics, Rail, Route};
pub use site::{Ports, Site};
pub use transport::{AtomicCode, AtomicSet, Caps, DomainName, Resource, Sizes};

/// Why no plan could be made.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{parameter} names \"{value}\", which is unknown here.\nValid values: {}.", valid.join(", "))]
    Unknown { parameter: &'static str, value: String, valid: Vec<String> },
    #[error("{parameter} names \"{value}\", which this node lacks.\nIt has: {}.", present.join(", "))]
    NotHere { parameter: &'static str, value: String, present: Vec<String> },
    #[error(
        "{parameter} is \"{value}\", which has \"^\" after its start.\n\
         List either the names to use, or \"^\" and the names to leave out."
    )]
    Negation { parameter: &'static str, value: String },
    #[error(
        "{parameter} names \"{value}\", which is no subnet.\nWrite one as 10.1.0.0/16 or 2001:db8::/64."
    )]
    Subnet { parameter: &'static str, value: String },
    #[error(
        "{setting} is \"{value}\".\nValid values: auto, one port, or a range such as 20000-20999, up to 65535."
    )]
    Ports { setting: &'static str, value: String },
    #[error(
        "The memory domain {0} has no active port: its link is down.\n\
         Bring the port up (ibv_devinfo shows its state), or leave it out of btl_uct_memory_domains."
    )]
    PortDown(String),
    #[error("There is no {domain} memory domain on this node.\n{hint}")]
    Absent { domain: String, hint: &'static str },
    #[error("The lane {lane} could not be opened: {cause}.\n{remedy}")]
    Open { lane: String, cause: String, remedy: String },
    #[error(
        "No lane can carry messages, so no peer can be reached.\n{}\n\
         Allow one in btl_uct_memory_domains and btl_uct_transports.",
        .0.join("\n")
    )]
    NoLane(Vec<String>),
}
