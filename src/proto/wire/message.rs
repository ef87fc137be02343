//! Frames that hold several messages or part of one, and the notices that move them to a ring.

use super::cursor::{Reader, Writer};
use super::{Malformed, SenderId};
use crate::mem::Buffer;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Small messages in one frame: each is a word of frame id and length, then its bytes, padded to 4.
#[derive(Clone, Debug)]
pub struct Batch<'a>(Reader<'a>);

impl<'a> Batch<'a> {
    /// The room that a message of `len` bytes takes.
    pub const fn room(len: usize) -> usize {
        4 + len.next_multiple_of(4)
    }

    #[inline]
    pub fn append(frame: &mut Vec<u8>, id: u8, parts: [Buffer; 2]) {
        let len = parts[0].len() + parts[1].len();
        let end = frame.len() + Self::room(len);
        frame.extend_from_slice(((len as u32) << 8 | u32::from(id)).as_bytes());
        parts[0].append_to(frame);
        parts[1].append_to(frame);
        frame.resize(end, 0);
    }

    pub fn decode(frame: &'a [u8]) -> Self {
        Self(Reader(frame))
    }

    /// The next frame id and message.
    #[inline]
    pub fn next_message(&mut self) -> Result<Option<(u8, &'a [u8])>, Malformed> {
        if self.0.0.is_empty() {
            return Ok(None);
        }
        let word = self.0.field::<u32>()?;
        let len = (word >> 8) as usize;
        Ok(Some((word as u8, &self.0.bytes(len.next_multiple_of(4))?[..len])))
    }
}

/// The header on each part of a message that is longer than a frame or has no frame id of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C, packed)]
pub struct Fragment {
    pub sender: SenderId,
    pub total: u32,
    pub offset: u32,
    pub client: u8,
    pub tag: u8,
    pub padding: [u8; 6],
}

impl Fragment {
    /// The longest message: 16 MiB, and room for a client's header.
    pub const MAX_TOTAL: usize = (16 << 20) + 64;

    pub fn decode(frame: &[u8]) -> Result<(Self, &[u8]), Malformed> {
        let mut input = Reader(frame);
        let fragment: Self = input.field()?;
        fragment.sender.checked()?;
        let total = fragment.total as usize;
        if total > Self::MAX_TOTAL || fragment.offset as usize + input.0.len() > total {
            return Err(Malformed::Field("length"));
        }
        Ok((fragment, input.0))
    }
}

/// With an address and a packed key it offers a ring. Without, it says that all later frames take it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RingNotice {
    pub sender: SenderId,
    pub offer: Option<(u64, Vec<u8>)>,
}

impl RingNotice {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Writer::versioned();
        out.field(self.sender)
            .optional(self.offer.as_ref(), |(address, key), out| _ = out.field(*address).blob(key));
        out.0
    }

    pub fn decode(frame: &[u8]) -> Result<Self, Malformed> {
        let mut input = Reader::versioned(frame)?;
        let sender = input.field::<SenderId>()?.checked()?;
        let offer = input.optional(|input| Ok((input.field()?, input.blob()?)))?;
        input.finish(Self { sender, offer })
    }
}
