//! Everything that crosses to a peer: its encoding, and decoding that believes nothing.
//!
//! Integers are little-endian. Worker addresses, wireup requests and the first frame of a stream
//! carry [`VERSION`], and one of them precedes every other frame between two processes.

mod address;
mod clients;
mod cursor;
pub mod flow;
mod framing;
pub mod greeting;
mod handle;
pub mod id;
pub mod matching;
mod message;
mod name;
pub mod record;
mod rma;
pub mod window;
mod wireup;

pub use address::{
    Class, DedicatedAddress, IfaceAddress, IpInterface, LaneAddress, LanePair, MAX_LANES,
    NativeAtomics, Process, Roles, WorkerAddress,
};
pub use clients::{BankWrite, CollectiveCard, LinkKey, LinkOffer, SegmentKey};
pub use framing::Framing;
pub use handle::{Handle, KEY_BYTES, MAX_RAILS, PackedKey};
pub use id::{AmId, Client};
pub use message::{Batch, Fragment, RingNotice};
pub use name::{MAX_CONTEXTS, Name, SenderId, WorkerId};
pub use rma::{CopyRequest, OpenStream, Refusal, Replies, Request, Requests, Target};
pub use wireup::{Stage, WireupRequest};

/// The version of all formats in this module.
pub const VERSION: u16 = 9;

/// Why bytes from a peer were not believed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("it speaks wire version {0} and this process speaks version {VERSION}")]
    Version(u16),
    #[error("it ends too early")]
    Truncated,
    #[error("it has bytes past its end")]
    Trailing,
    #[error("its {0} is not valid")]
    Field(&'static str),
}
