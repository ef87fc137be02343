//! The lengths at which a message changes its protocol. They were chosen by measurement.

use crate::engine::DedicatedEndpoint;
use crate::proto::wire::Class;
use crate::proto::wire::matching::{Envelope, Opening, Piece};

pub const LINE: usize = 64;
/// A message to oneself up to this length is copied, if its receive has not been posted.
pub const KEPT_FOR_SELF: usize = 4 << 10;
/// What is packed at a time in this core's cache, on its way to a ring.
pub const DETOUR: usize = 32 << 10;
/// Over TCP, messages up to this length may share a system call.
pub const HELD: usize = 8 << 10;
/// A blocking send is held only in a burst that has already taken about as long as the helper thread needs
/// to send the last of it.
pub const BLOCKING_BURST: u32 = 64;
/// The longest message that leaves before its receive.
pub const LONGEST_STREAM: usize = 4 << 20;
/// From this length on, a neighbour may read a message by cma, if that proves faster.
pub const CMA_FROM: usize = 32 << 10;
/// From this length on, a NIC reads a message.
pub const NIC_READS_FROM: usize = 16 << 10;
/// Contiguous bytes cross TCP as payloads of at most this length, between which other frames get a turn.
pub const PAYLOAD: usize = 4 << 20;
/// Such a message waits for its receiver's answer, so that its pages can be spliced: always from the first
/// length on, and from the second if it follows another.
pub const SPLICED_FROM: (usize, usize) = (2 << 20, 384 << 10);

/// The longest messages that take one frame. Beyond, pieces overlap the two copies, and payloads spare one.
const EAGER_ON_NODE: usize = 16 << 10;
const EAGER_OVER_TCP: usize = 32 << 10;
/// On a node, a message is cut into at least this many pieces, unless they would be shorter than that.
const FEWEST_PIECES: usize = 4;
const SHORTEST_PIECE: usize = 8 << 10;

pub fn eager_limit(endpoint: &DedicatedEndpoint) -> usize {
    let best = match endpoint.class() {
        Class::Shared => EAGER_ON_NODE,
        Class::Tcp if endpoint.takes_payloads() => EAGER_OVER_TCP,
        _ => usize::MAX,
    };
    best.min(endpoint.max_frame() - size_of::<Envelope>())
}

/// The longest piece in a frame, for a message of `len` bytes. On a node the receiver copies one piece out
/// while the sender copies the next in, so a short message is cut finer if it `is_alone` on its way.
pub fn piece(endpoint: &DedicatedEndpoint, len: usize, is_alone: bool) -> usize {
    let room = endpoint.longest_frame() - size_of::<Piece>() - size_of::<Opening>() - LINE;
    let room = room / LINE * LINE;
    let pieces = match endpoint.class() {
        Class::Shared if is_alone => (len / SHORTEST_PIECE).clamp(1, FEWEST_PIECES),
        _ => 1,
    };
    len.div_ceil(pieces.max(len.div_ceil(room))).next_multiple_of(LINE)
}
