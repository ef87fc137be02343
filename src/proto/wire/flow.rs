//! A *flow* is the frames that one endpoint sends over a NIC. Each starts with the flow's *tag*, a word
//! that the sender has drawn, so a frame of another job names no flow.
//!
//! An [`Opening`] comes first. It and the acknowledgements have the receiver's token in place of a tag.
//!
//! The sender keeps each frame as a *record*, and both ends count the bytes of those. If the NIC fails, the
//! records from the last acknowledged *position* on travel over another lane, and the receiver skips what it has.

use super::cursor::{Reader, Writer};
use super::{IfaceAddress, LanePair, Malformed, Process, SenderId, id};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The length of a tag, and of what a record has before its frame.
/// cbindgen:ignore
pub const TAG: usize = 8;
/// cbindgen:ignore
pub const RECORD_HEAD: usize = 4;

const OPENING: u8 = 0;
const ACKNOWLEDGEMENT: u8 = 1;
const DETOURED: u8 = 2;

#[inline(always)]
pub fn record_head(id: u8, len: usize) -> [u8; RECORD_HEAD] {
    ((len as u32) << 8 | u32::from(id)).to_le_bytes()
}

/// Takes the first of `records`, if it is whole, and returns its id and its frame.
pub fn next_record<'a>(records: &mut &'a [u8]) -> Result<Option<(u8, &'a [u8])>, Malformed> {
    let mut input = Reader(records);
    let Ok(head) = input.field::<u32>() else { return Ok(None) };
    let Ok(frame) = input.bytes((head >> 8) as usize) else { return Ok(None) };
    *records = input.0;
    ((head as u8) < id::END).then_some(Some((head as u8, frame))).ok_or(Malformed::Field("kind"))
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Opening {
    pub tag: u64,
    pub sender: SenderId,
    pub process: Process,
    /// The lanes in use, as the sender sees them.
    pub lanes: LanePair,
    /// Where acknowledgements go, if the sender keeps its frames.
    pub address: Option<IfaceAddress>,
    /// The sender's interfaces to all lanes, if it has not published them.
    pub unpublished: Vec<IfaceAddress>,
}

/// Precedes the bytes of a flow's records, from `position` on, once its NIC has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C, packed)]
pub struct Detoured {
    pub tag: u64,
    pub position: u64,
    pub sender: SenderId,
    /// Those that failed, as the sender sees them.
    pub lanes: LanePair,
}

/// A frame with the id [`id::FLOW`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Control<'a> {
    Opening(Opening),
    /// The receiver has the records before `position`.
    Acknowledgement {
        tag: u64,
        position: u64,
    },
    Detoured(Detoured, &'a [u8]),
}

impl<'a> Control<'a> {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Writer::versioned();
        match self {
            Self::Opening(Opening { tag, sender, process, lanes, address, unpublished }) => {
                out.field(OPENING).field(*tag).field(*sender).field(*process).field(*lanes);
                IfaceAddress::write_all(
                    unpublished,
                    out.optional(address.as_ref(), IfaceAddress::write),
                );
            }
            &Self::Acknowledgement { tag, position } => {
                out.field(ACKNOWLEDGEMENT).field(tag).field(position);
            }
            Self::Detoured(head, bytes) => {
                out.field(DETOURED).field(*head).0.extend_from_slice(bytes)
            }
        }
        out.0
    }

    pub fn decode(frame: &'a [u8]) -> Result<Self, Malformed> {
        let mut input = Reader::versioned(frame)?;
        let control = match input.field()? {
            OPENING => Self::Opening(Opening {
                tag: input.field()?,
                sender: input.field::<SenderId>()?.checked()?,
                process: input.field()?,
                lanes: input.field()?,
                address: input.optional(IfaceAddress::read)?,
                unpublished: IfaceAddress::read_all(&mut input)?,
            }),
            ACKNOWLEDGEMENT => {
                Self::Acknowledgement { tag: input.field()?, position: input.field()? }
            }
            DETOURED => {
                let head: Detoured = input.field()?;
                head.sender.checked()?;
                return Ok(Self::Detoured(head, input.0));
            }
            _ => return Err(Malformed::Field("kind")),
        };
        input.finish(control)
    }
}
