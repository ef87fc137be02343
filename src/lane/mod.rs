//! The one interface of whatever carries frames. UCT's interfaces and TCP are [`Lane`]s, and a ring is a
//! [`Connection`] that takes the place of one through UCT's shared memory.
//!
//! A frame is an id and some bytes. A [`Connection`] delivers its frames whole and in order, to the
//! handler that the receiving worker has for the id.

mod connection;
mod events;
mod handlers;
mod inflows;
mod outflow;

pub use connection::{Connection, LongPayload, Posted};
pub use events::{CompletionHandler, Event, Events};
pub use handlers::Handlers;
pub use inflows::Inflows;
pub use outflow::Outflow;

use crate::proto::select::Contact;
use crate::proto::wire::{IfaceAddress, Name, WorkerId};
use nix::time::ClockId;
use std::os::fd::RawFd;
use std::rc::Rc;
use std::time::Duration;

/// Why a lane or a connection failed, in the transport's own words.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

/// The time since boot, to the kernel's last tick. It costs no system call.
#[inline]
pub fn coarse_time() -> Duration {
    ClockId::CLOCK_MONOTONIC_COARSE.now().expect("Linux has this clock").into()
}

/// The worker of a peer that a connection leads to.
#[derive(Clone, Copy)]
pub struct Remote<'a> {
    pub name: Name,
    pub worker: WorkerId,
    /// Without it, the connection stays unusable until wireup has connected it to one of the peer's.
    pub address: Option<&'a IfaceAddress>,
    /// How TCP dials the peer. Whoever answers a frame needs none.
    pub contact: Option<&'a Contact>,
    /// A NIC needs one.
    pub flow: Option<&'a Rc<Outflow>>,
}

/// One worker's interface to one transport on one device.
pub trait Lane {
    /// What peers give to [`Self::connect`].
    fn address(&self) -> Result<IfaceAddress, Error>;

    fn reaches(&self, peer: &IfaceAddress) -> bool;

    fn connect(&self, to: Remote) -> Result<Box<dyn Connection>, Error>;

    /// Delivers the frames that have come. Returns how many things happened.
    fn progress(&self, handlers: &Handlers) -> u32;

    /// A descriptor that the next frame will make readable. `None` means that the lane cannot wake a
    /// sleeper, or must be progressed first.
    fn arm(&self) -> Option<RawFd>;
}
