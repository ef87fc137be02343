//! The frames of pml/uct, which pass between dedicated contexts.
//!
//! A message starts with one of three frames, and those from one sender arrive in the order of its calls:
//! - [`EAGER`] is all of a short one.
//! - [`STREAM`] is the first piece of one whose other [pieces](PIECE) follow unasked.
//! - [`OFFER`] is a rendezvous. The receiver reads the bytes by its handle, or [asks](Kind::Accept) for pieces.

use super::cursor::Reader;
use super::{Handle, Malformed, SenderId};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes};

/// An [`Envelope`], and the message.
/// cbindgen:ignore
pub const EAGER: u8 = 0;
/// A [`Piece`], an [`Opening`], and the piece's bytes.
/// cbindgen:ignore
pub const STREAM: u8 = 1;
/// A [`Piece`], and its bytes.
/// cbindgen:ignore
pub const PIECE: u8 = 2;
/// An [`Opening`], and perhaps a [`Handle`].
/// cbindgen:ignore
pub const OFFER: u8 = 3;
/// A [`Notice`].
/// cbindgen:ignore
pub const NOTICE: u8 = 4;
/// A [`Cancel`].
/// cbindgen:ignore
pub const CANCEL: u8 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Envelope {
    /// The communicator, as all of its ranks name it.
    pub context: u64,
    pub tag: i32,
    pub source: u32,
}

impl Envelope {
    /// Its bytes, as the words that a copy reads. A load that spans two narrower stores has to wait for them.
    #[inline(always)]
    pub fn words(self) -> [u64; 2] {
        [self.context, u64::from(self.source) << 32 | u64::from(self.tag as u32)]
    }

    #[inline(always)]
    pub fn decode(frame: &[u8]) -> Result<(Self, &[u8]), Malformed> {
        let mut input = Reader(frame);
        Ok((input.field()?, input.0))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Flags(u8);

bitflags::bitflags! {
    impl Flags: u8 {
        /// The send ends only with [`Kind::Done`]. That is always so if the receiver reads it.
        const AWAITS_DONE = 1;
        /// The sender asks for a [`Kind::Copied`] or a [`Kind::Read`].
        const TIMED = 1 << 1;
    }
}

/// Announces a message that takes more than one frame, or needs an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Opening {
    pub envelope: Envelope,
    pub len: u64,
    /// The sender's number for the send. It may be used again once the last piece has left.
    pub send: u32,
    pub flags: Flags,
    pub padding: [u8; 3],
}

impl Opening {
    pub fn decode_offer(frame: &[u8]) -> Result<(Self, Option<Handle>), Malformed> {
        let mut input = Reader(frame);
        let opening: Self = input.field()?;
        let handle: Option<Handle> = (!input.0.is_empty()).then(|| input.field()).transpose()?;
        if handle.is_some_and(|handle| handle.len != opening.len || handle.is_attached()) {
            return Err(Malformed::Field("handle"));
        }
        input.finish((opening, handle))
    }
}

/// Asks that a send be dropped, unless a receive has matched it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Cancel {
    pub sender: SenderId,
    pub opening: Opening,
}

impl Cancel {
    pub fn decode(frame: &[u8]) -> Result<Self, Malformed> {
        let mut input = Reader(frame);
        let cancel = input.field()?;
        input.finish(cancel)
    }
}

/// The next bytes of a send. They follow in the frame, which may have room to spare, or as its payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Piece {
    pub sender: SenderId,
    pub send: u32,
    pub len: u32,
    /// The unused bytes before them, which let them start on a cache line.
    pub gap: u32,
    pub padding: u32,
}

/// What a [`STREAM`] or a [`PIECE`] frame says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PieceFrame<'a> {
    pub piece: Piece,
    pub opening: Option<Opening>,
    /// `None` if they are the frame's payload.
    pub bytes: Option<&'a [u8]>,
}

impl<'a> PieceFrame<'a> {
    #[inline]
    pub fn decode(id: u8, frame: &'a [u8]) -> Result<Self, Malformed> {
        let mut input = Reader(frame);
        let piece: Piece = input.field()?;
        let opening = (id == STREAM).then(|| input.field()).transpose()?;
        let is_payload = input.0.is_empty() && piece.len > 0;
        input.bytes(piece.gap as usize)?;
        let bytes = (!is_payload).then(|| input.bytes(piece.len as usize)).transpose()?;
        Ok(Self { piece, opening, bytes })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(u32)]
pub enum Kind {
    /// A receive has matched the offer, and wants its first `amount` bytes in pieces.
    Accept,
    /// The send has been received.
    Done,
    /// The send has been dropped, as its sender asked.
    Cancelled,
    /// The receiver no longer holds `amount` bytes of those that it gave credit for.
    Credit,
    /// A message that came in pieces took `amount` picoseconds for each KiB. The `subject` is the base-2
    /// logarithm of its length.
    Copied,
    /// The same, for one that the receiver read.
    Read,
}

/// What a receiver tells a sender.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Notice {
    pub from: SenderId,
    pub kind: Kind,
    /// The number of the send, unless the kind says otherwise.
    pub subject: u32,
    pub amount: u64,
}

impl Notice {
    pub fn decode(frame: &[u8]) -> Result<Self, Malformed> {
        Self::try_read_from_bytes(frame).map_err(|_| Malformed::Field("notice"))
    }
}
