//! Credit, which bounds what a receiver holds of the messages that it has not asked for.
//!
//! A receiver gives each sender the same credit, in bytes. A message that travels before its receive is
//! charged its length and [`ENVELOPE`]. Without credit only an offer leaves, which is charged nothing.

/// The most that a receiver keeps for a message besides its bytes.
/// cbindgen:ignore
pub const ENVELOPE: usize = 128;

/// What all ranks of a job share, and the least and the most for one of them.
const ALL_SENDERS: usize = 256 << 20;
const LEAST: usize = 64 << 10;
const MOST: usize = 16 << 20;

/// The credit of each sender, in a job of this many ranks.
pub fn credit_for(ranks: usize) -> usize {
    (ALL_SENDERS / ranks.max(1)).clamp(LEAST, MOST)
}

#[inline(always)]
pub fn charge(len: usize) -> usize {
    len + ENVELOPE
}

/// That of a message which comes in pieces, and so has a transfer too.
pub fn of_stream(len: usize) -> usize {
    len + 3 * ENVELOPE
}

/// That of an offer with a handle, which the receiver has to keep.
pub const OF_HANDLE: usize = 2 * ENVELOPE;

/// A receiver gives credit back once it owes this much.
pub fn batch(credit: usize) -> usize {
    credit / 8
}

/// What a long message leaves for the short ones behind it.
pub fn reserve(credit: usize) -> usize {
    credit / 8
}
