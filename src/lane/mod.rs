//! The one interface of whatever carries frames. UCT's interfaces are [`Lane`]s, and a ring is a
//! [`Connection`] that takes the place of one through UCT's shared memory.
//!
//! A frame is an id and some bytes. A [`Connection`] delivers its frames whole and in order, to the
//! handler that the receiving worker has for the id.

mod connection;
mod events;
mod handlers;

pub use connection::{Connection, Posted};
pub use events::{CompletionHandler, Event, Events};
pub use handlers::Handlers;

use crate::proto::wire::IfaceAddress;
use std::os::fd::RawFd;

/// Why a lane or a connection failed, in the transport's own words.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

/// One worker's interface to one transport on one device.
pub trait Lane {
    /// What peers give to [`Self::connect`].
    fn address(&self) -> Result<IfaceAddress, Error>;

    fn reaches(&self, peer: &IfaceAddress) -> bool;

    /// Without an address, the connection stays unusable until wireup has connected it to one of the
    /// peer's. A lane may return the same underlying connection to several workers: see [`Connection`].
    fn connect(&self, peer: Option<&IfaceAddress>) -> Result<Box<dyn Connection>, Error>;

    /// Delivers the frames that have come. Returns how many things happened.
    fn progress(&self, handlers: &Handlers) -> u32;

    /// A descriptor that the next frame will make readable. `None` means that the lane cannot wake a
    /// sleeper, or must be progressed first.
    fn arm(&self) -> Option<RawFd>;
}
