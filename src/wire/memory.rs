//! What OpenSHMEM and the collectives tell peers of their memory, and the frames that fill a bank.

use super::cursor::{Reader, Writer};
use super::{Handle, Malformed};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A file of memory, as the other processes of its node find it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Share {
    pub pid: u32,
    pub descriptor: u32,
    pub device: u64,
    pub inode: u64,
    pub len: u64,
}

/// The way to one PE's copy of a symmetric segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SegmentKey {
    pub handle: Handle,
    pub share: Option<Share>,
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
pub struct BankCard {
    /// Its settings in words. They decide the schedules and the layout of its banks.
    pub settings: String,
    pub share: Option<Share>,
}

impl BankCard {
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
pub struct Deposit {
    pub offset: u64,
    /// The word that gets `stamp` once the bytes are in place. A stamp of 0 says that more follows.
    pub flag: u64,
    pub stamp: u64,
}

impl Deposit {
    /// `room` is the length of the receiver's banks.
    pub fn decode(frame: &[u8], room: usize) -> Result<(Self, &[u8]), Malformed> {
        let mut input = Reader(frame);
        let deposit: Self = input.field()?;
        let fits = |offset: u64, len: usize| offset.saturating_add(len as u64) <= room as u64;
        (fits(deposit.offset, input.0.len())
            && fits(deposit.flag, 8)
            && deposit.flag.is_multiple_of(8))
        .then_some((deposit, input.0))
        .ok_or(Malformed::Field("offset"))
    }
}
