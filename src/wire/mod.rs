//! Everything that crosses to a peer: its encoding, and decoding that believes nothing.
//!
//! Integers are little-endian. Cards, calls and greetings carry [`VERSION`], and one of them
//! precedes every other frame between two processes.

#![forbid(unsafe_code)]

mod call;
mod card;
mod cursor;
mod handle;
mod memory;
mod message;
mod name;
mod onesided;

pub use call::{Call, Stage};
pub use card::{
    Address, Card, Class, LaneCard, MAX_LANES, NativeAtomics, Pair, Process, Roles, Subnet,
};
pub use handle::{Handle, KEY_BYTES, MAX_RAILS};
pub use memory::{BankCard, Deposit, SegmentKey, Share};
pub use message::{Batch, Piece, RingNotice};
pub use name::{MAX_CONTEXTS, Name, PortId, Sender};
pub use onesided::{
    Atomic, AtomicOp, Greeting, Invitation, Refusal, Replies, Request, Requests, Target, Width,
};

/// The version of all formats in this module.
pub const VERSION: u16 = 3;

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

/// UCT active-message ids, which say what a frame holds.
pub mod id {
    /// Ids below this are whole messages without a header of ours, whose tag is `FIRST_TAG + id`.
    pub const PLAIN_END: u8 = 16;
    pub const FIRST_TAG: u8 = 0x40;
    pub const BATCH: u8 = 16;
    pub const PIECE: u8 = 17;
    pub const CALL: u8 = 18;
    pub const GREETING: u8 = 19;
    pub const REQUESTS: u8 = 20;
    pub const REPLIES: u8 = 21;
    pub const REFUSAL: u8 = 22;
    pub const INVITATION: u8 = 23;
    pub const RING: u8 = 24;
    /// Holds nothing: its arrival wakes a service that sleeps beside its rings.
    pub const WAKE: u8 = 25;
    pub const DEPOSIT: u8 = 26;

    /// The id under which a message of this tag travels bare, if it has one.
    #[inline]
    pub fn plain(tag: u8) -> Option<u8> {
        Some(tag.wrapping_sub(FIRST_TAG)).filter(|&id| id < PLAIN_END)
    }
}
