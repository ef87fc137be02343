//! What OpenSHMEM and the collectives tell peers of their memory, and the message that fills a bank.

use super::cursor::{Reader, Writer};
use super::{Handle, Malformed};
use crate::mem::SharedFile;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// What reaches one PE's copy of a symmetric segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SegmentKey {
    pub handle: Handle,
    pub share: Option<SharedFile>,
}

impl SegmentKey {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Writer::versioned();
        out.field(self.handle).optional(self.share, |share, out| _ = out.field(share));
        out.0
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut input = Reader::versioned(bytes)?;
        let (handle, share) = (input.field()?, input.optional(Reader::field)?);
        input.finish(Self { handle, share })
    }
}

/// What a process that runs collectives publishes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BankAddress {
    /// Its settings in words. They decide the schedules and the layout of its banks.
    pub settings: String,
    pub share: Option<SharedFile>,
}

impl BankAddress {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Writer::versioned();
        out.blob(self.settings.as_bytes()).optional(self.share, |share, out| _ = out.field(share));
        out.0
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut input = Reader::versioned(bytes)?;
        let (settings, share) = (input.text()?, input.optional(Reader::field)?);
        input.finish(Self { settings, share })
    }
}

/// The header on bytes for the receiver's banks. Both offsets count from the start of all its banks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct BankWrite {
    pub offset: u64,
    /// The word that gets `stamp` once the bytes are in place.
    pub flag: u64,
    pub stamp: u64,
}

impl BankWrite {
    /// `room` is the length of the receiver's banks.
    pub fn decode(frame: &[u8], room: usize) -> Result<(Self, &[u8]), Malformed> {
        let mut input = Reader(frame);
        let write: Self = input.field()?;
        let fits = |offset: u64, len: usize| offset.saturating_add(len as u64) <= room as u64;
        (fits(write.offset, input.0.len()) && fits(write.flag, 8) && write.flag.is_multiple_of(8))
            .then_some((write, input.0))
            .ok_or(Malformed::Field("offset"))
    }
}
