//! Frame ids, which are UCT's active-message ids, and the ids of the clients' messages.

use std::ops::Range;

// The frames of the engine itself. The other ids are in `Client::frame_ids`.
pub const BATCH: u8 = 16;
pub const FRAGMENT: u8 = 17;
pub const WIREUP: u8 = 18;
pub const OPEN_STREAM: u8 = 19;
pub const REQUESTS: u8 = 20;
pub const REPLIES: u8 = 21;
pub const REFUSAL: u8 = 22;
pub const COPY_REQUEST: u8 = 23;
pub const RING: u8 = 24;
/// Holds nothing. It wakes a helper thread, which a frame in a ring cannot do.
pub const WAKE: u8 = 25;
/// What a client's channel carries to a peer's service, and back.
pub const CHANNEL_REQUESTS: u8 = 27;
pub const CHANNEL_REPLIES: u8 = 28;
/// What opens, acknowledges or continues a NIC's [flow](super::flow).
pub const FLOW: u8 = 29;
/// All frame ids are below this, which is UCT's limit.
pub const END: u8 = 32;

/// A user of active messages. Each has 256 tags of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Client {
    Btl,
    Coll,
}

impl Client {
    pub const ALL: [Self; 2] = [Self::Btl, Self::Coll];

    /// The frame ids that are the client's, and the tag that the first of them stands for.
    #[inline(always)]
    const fn frame_ids(self) -> (Range<u8>, u8) {
        match self {
            // The tags of pml/ob1.
            Self::Btl => (0..16, 0x40),
            Self::Coll => (26..27, 0),
        }
    }
}

/// Says which handler a message is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AmId {
    pub client: Client,
    pub tag: u8,
}

impl AmId {
    /// The frame id that stands for this id alone, if there is one. A message that has one, and fits
    /// in a frame, travels without any header of the engine's.
    #[inline(always)]
    pub fn frame_id(self) -> Option<u8> {
        let (ids, first_tag) = self.client.frame_ids();
        let index = self.tag.wrapping_sub(first_tag);
        (index < ids.end - ids.start).then(|| ids.start + index)
    }

    #[inline]
    pub fn of_frame_id(id: u8) -> Option<Self> {
        Client::ALL.into_iter().find_map(|client| {
            let (ids, first_tag) = client.frame_ids();
            ids.contains(&id).then(|| Self { client, tag: first_tag + (id - ids.start) })
        })
    }
}
