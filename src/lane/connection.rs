//! The sending end of a lane.

use super::Error;
use crate::mem::{Buffer, BufferMut};
use parking_lot::Mutex;
use std::any::Any;
use std::sync::Arc;

/// True if the lane took the operation, and false if it has no room until some progress is made.
pub type Posted = Result<bool, Error>;

/// Carries frames to one worker of one peer.
///
/// Each call sends a whole frame or nothing, and the caller keeps all state that spans frames. So
/// threads can share a connection that is costly, such as a socket: the lane gives each of their
/// workers a clone of one `Arc<Mutex<_>>`, which is a connection too.
pub trait Connection: Any {
    /// Sends `head` and `body` as one frame. Both are free again on return.
    fn send(&self, id: u8, head: Buffer, body: Buffer) -> Posted;

    /// Sends a frame of `len` bytes that `fill` writes. `fill` runs only if there is room.
    fn send_packed(&self, id: u8, len: usize, fill: &mut dyn FnMut(BufferMut)) -> Posted;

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

    /// The number by which an [`Event::Broken`](super::Event::Broken) names this connection.
    fn id(&self) -> usize;
}

impl<C: Connection + Send> Connection for Arc<Mutex<C>> {
    fn send(&self, id: u8, head: Buffer, body: Buffer) -> Posted {
        self.lock().send(id, head, body)
    }

    fn send_packed(&self, id: u8, len: usize, fill: &mut dyn FnMut(BufferMut)) -> Posted {
        self.lock().send_packed(id, len, fill)
    }

    fn wait_for_room(&self) -> bool {
        self.lock().wait_for_room()
    }

    fn is_waiting(&self) -> bool {
        self.lock().is_waiting()
    }

    fn holds_unsent_bytes(&self) -> bool {
        self.lock().holds_unsent_bytes()
    }

    fn is_flushed(&self) -> bool {
        self.lock().is_flushed()
    }

    fn id(&self) -> usize {
        self.lock().id()
    }
}
