//! How frames follow each other on a TCP connection.
//!
//! A record is a header and a frame. A long *payload* may follow a short frame that says where it goes.
//! The payload is cut into equal shares: the first stays on the main socket, and each of the others takes
//! a stripe, which carries nothing but such shares.

use super::cursor::Reader;
use super::{Malformed, WorkerId};
use std::ops::Range;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The main socket of a link, and its stripes.
/// cbindgen:ignore
pub const SOCKETS: usize = 4;
/// cbindgen:ignore
pub const MAX_FRAME: usize = 130 << 10;

/// For each socket, the bytes of a payload that it carries.
pub type Shares = [Range<usize>; SOCKETS];

#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Header {
    /// Of the payload if there is one, and otherwise of the frame.
    len: u32,
    pub id: u8,
    worker: u8,
    /// A bit for each stripe that the payload takes. Without a payload, those that the sender can read.
    pub stripes: u8,
    /// The length of the frame before a payload, and otherwise 0.
    lead: u8,
}

impl Header {
    /// cbindgen:ignore
    pub const LEN: usize = size_of::<Self>();

    #[inline]
    pub fn of_frame(id: u8, to: WorkerId, stripes: u8, len: usize) -> Self {
        assert!(len <= MAX_FRAME);
        Self { len: len as u32, id, worker: to.index() as u8, stripes, lead: 0 }
    }

    pub fn of_payload(id: u8, to: WorkerId, stripes: u8, frame_len: usize, len: usize) -> Self {
        let lead = u8::try_from(frame_len).ok().filter(|&lead| lead > 0);
        let (lead, len) = lead.zip(u32::try_from(len).ok()).expect("the lengths fit a header");
        Self { len, id, worker: to.index() as u8, stripes, lead }
    }

    /// The header that `bytes` start with, or `None` until more have come.
    #[inline]
    pub fn decode(bytes: &[u8]) -> Result<Option<Self>, Malformed> {
        let Ok(header) = Reader(bytes).field::<Self>() else { return Ok(None) };
        match header {
            _ if header.frame_len() > MAX_FRAME => Err(Malformed::Field("length")),
            _ if usize::from(header.worker) >= WorkerId::END => Err(Malformed::Field("worker")),
            _ if header.stripes >> SOCKETS != 0 || header.stripes & 1 != 0 => {
                Err(Malformed::Field("set of stripes"))
            }
            _ => Ok(Some(header)),
        }
    }

    /// The worker that the frame is for.
    #[inline]
    pub fn to(self) -> WorkerId {
        WorkerId::of_index(self.worker).expect("it was checked")
    }

    #[inline]
    pub fn frame_len(self) -> usize {
        if self.lead == 0 { self.len as usize } else { self.lead.into() }
    }

    #[inline]
    pub fn payload_len(self) -> Option<usize> {
        (self.lead != 0).then_some(self.len as usize)
    }

    pub fn shares(self) -> Shares {
        let (len, sockets) = (self.payload_len().unwrap_or(0), self.stripes | 1);
        let (share, mut end) = (len.div_ceil(sockets.count_ones() as usize), 0);
        std::array::from_fn(|socket| {
            let start = end;
            end = len.min(end + share * usize::from(sockets >> socket & 1));
            start..end
        })
    }
}
