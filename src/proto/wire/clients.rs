//! What OpenSHMEM and the collectives tell peers of their memory, and the message that fills a bank.

use super::cursor::{Reader, Writer};
use super::{Handle, Malformed, Name};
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
pub struct CollectiveCard {
    /// Its settings in words. They decide the schedules and the layout of its banks.
    pub settings: String,
    /// The same for the processes that reach each other through shared memory.
    pub node: u64,
    pub has_nic: bool,
}

impl CollectiveCard {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Writer::versioned();
        out.blob(self.settings.as_bytes())
            .field(self.node)
            .optional(self.has_nic.then_some(()), |(), _| ());
        out.0
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut input = Reader::versioned(bytes)?;
        let (settings, node, has_nic) =
            (input.text()?, input.field()?, input.optional(|_| Ok(()))?.is_some());
        input.finish(Self { settings, node, has_nic })
    }
}

/// Which link of two processes an offer is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LinkKey {
    pub from: Name,
    /// The communicator's.
    pub context: u64,
    /// Tells the links of one communicator apart.
    pub number: u64,
}

/// Tells the other end of a link where its messages go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkOffer {
    pub key: LinkKey,
    /// What a [`BankWrite`] calls the inbox.
    pub inbox: u64,
    /// The file that holds it, and its offset there.
    pub share: Option<(SharedFile, u64)>,
    /// For a NIC.
    pub handle: Option<Handle>,
}

impl LinkOffer {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Writer::versioned();
        let LinkKey { from, context, number } = self.key;
        out.field([from.job, from.rank]).field([context, number, self.inbox]);
        out.optional(self.share, |(file, offset), out| _ = out.field(file).field(offset));
        out.optional(self.handle, |handle, out| _ = out.field(handle));
        out.0
    }

    /// `room` is the length of an inbox.
    pub fn decode(bytes: &[u8], room: usize) -> Result<Self, Malformed> {
        let mut input = Reader::versioned(bytes)?;
        let ([job, rank], [context, number, inbox]) =
            (input.field::<[u32; 2]>()?, input.field::<[u64; 3]>()?);
        let key = LinkKey { from: Name { job, rank }, context, number };
        let share: Option<(SharedFile, u64)> =
            input.optional(|input| Ok((input.field()?, input.field()?)))?;
        if share.is_some_and(|(file, offset)| {
            !offset.is_multiple_of(8) || offset.saturating_add(room as u64) > file.len
        }) {
            return Err(Malformed::Field("offset"));
        }
        let handle = input.optional(Reader::field)?;
        input.finish(Self { key, inbox, share, handle })
    }
}

/// The header on bytes for one of the receiver's inboxes, from whose start both offsets count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct BankWrite {
    pub inbox: u64,
    pub offset: u32,
    /// The two words that get `stamp` and `taken` once the bytes are in place.
    pub slot: u32,
    pub stamp: u64,
    /// How many pieces the sender has taken out of its own inbox.
    pub taken: u64,
}

impl BankWrite {
    /// `room` is the length of an inbox.
    pub fn decode(frame: &[u8], room: usize) -> Result<(Self, &[u8]), Malformed> {
        let mut input = Reader(frame);
        let write: Self = input.field()?;
        let fits = |offset: u32, len: usize| offset as usize + len <= room;
        (fits(write.offset, input.0.len()) && fits(write.slot, 16) && write.slot.is_multiple_of(8))
            .then_some((write, input.0))
            .ok_or(Malformed::Field("offset"))
    }
}
