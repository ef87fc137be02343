//! The sending end of a lane.

use super::Error;
use crate::mem::{Buffer, BufferMut};
use std::any::Any;

/// True if the lane took the operation, and false if it has no room until some progress is made.
pub type Posted = Result<bool, Error>;

/// Long bytes that follow a short frame. The receiver reads them straight into the
/// [place](super::Handlers::place) that the frame names, and then handles the frame.
pub struct LongPayload<'a> {
    pub id: u8,
    /// From 1 to 255 bytes.
    pub frame: &'a [u8],
    pub bytes: Buffer<'a>,
    /// Whether the bytes will not change until the receiver has them, so that no copy is needed.
    pub stays_until_received: bool,
}

/// Carries frames to one worker of one peer.
///
/// Each send takes a whole frame or nothing. So the connections of several threads can share a socket.
pub trait Connection: Any {
    /// Sends `head` and `body` as one frame. Both are free again on return.
    fn send(&self, id: u8, head: Buffer, body: Buffer) -> Posted;

    /// Sends a frame of `len` bytes that `fill` writes. `fill` runs only if there is room.
    fn send_packed(&self, id: u8, len: usize, fill: &mut dyn FnMut(BufferMut)) -> Posted;

    /// Whether it has [`Self::hold`].
    fn can_hold(&self) -> bool {
        false
    }

    /// Takes a frame, but keeps it back so that later ones share its system call. It leaves with the next
    /// send or [release](Self::release), or else by itself after about a millisecond.
    fn hold(&self, _id: u8, _head: Buffer, _body: Buffer) -> Posted {
        Ok(false)
    }

    fn release(&self) -> Posted {
        Ok(true)
    }

    /// Only for a lane that [places payloads](crate::proto::select::Caps::places_payloads). True once it
    /// has taken all. Until then, offer the same payload again or [abandon](Self::abandon_payload) it.
    fn send_in_place(&self, _payload: &LongPayload) -> Posted {
        Err(Error("the lane takes no payloads".into()))
    }

    /// If part of a payload has left, this breaks the connection.
    fn abandon_payload(&self) {}

    /// After a refusal, asks the lane to tell when there is room. If this returns true, nothing may be
    /// sent while [`Self::is_waiting`]. If not, the caller simply tries again.
    fn wait_for_room(&self) -> bool {
        false
    }

    fn is_waiting(&self) -> bool {
        false
    }

    /// Whether part of a frame that the lane took will not leave until the lane is progressed.
    fn holds_unsent_bytes(&self) -> bool {
        false
    }

    /// Whether the transport has finished with everything sent so far.
    fn is_flushed(&self) -> bool {
        true
    }

    /// For a lane that chooses among network interfaces: the number of the one that it took.
    fn lane_in_use(&self) -> Option<u8> {
        None
    }

    /// Whether it failed because its peer fell silent, which no orderly exit does.
    fn has_timed_out(&self) -> bool {
        false
    }

    /// The number by which an [`Event::Broken`](super::Event::Broken) names this connection.
    fn id(&self) -> usize;
}
