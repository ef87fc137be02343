//! Transport evaluation: settings and capabilities in, lanes and reasons out.
//!
//! [`Filter`] reads the user's lists, [`Plan`] is the lanes that this process opens, and [`Route`]
//! is those of them that it uses for one peer.

mod filter;
mod limits;
mod list;
mod plan;
mod route;
mod transport;

pub use filter::{Filter, Lists, Offer};
pub use limits::{Limits, eager_limit};
pub use plan::{Lane, Plan};
pub use route::{Atomics, Route};
pub use transport::{AtomicCode, AtomicSet, Caps, DomainName, Resource, Sizes};

/// Why no plan could be made.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("btl_uct_{parameter} names \"{value}\", which is unknown here.\nValid values: {}.", valid.join(", "))]
    Unknown { parameter: &'static str, value: String, valid: Vec<String> },
    #[error("btl_uct_{parameter} names \"{value}\", which this node lacks.\nIt has: {}.", present.join(", "))]
    NotHere { parameter: &'static str, value: String, present: Vec<String> },
    #[error(
        "btl_uct_{parameter} is \"{value}\", which has \"^\" after its start.\n\
         List either the names to use, or \"^\" and the names to leave out."
    )]
    Negation { parameter: &'static str, value: String },
    #[error(
        "The memory domain {0} has no active port: its link is down.\n\
         Bring the port up (ibv_devinfo shows its state), or leave it out of btl_uct_memory_domains."
    )]
    PortDown(String),
    #[error("UCX offers no {domain} memory domain on this node.\n{hint}")]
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
