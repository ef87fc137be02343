//! A send or a receive, as its caller keeps it.

use super::queues::Pattern;
use crate::mem::{Buffer, BufferMut};

/// Non-blocking sends and receives of this many contiguous bytes move while the program computes.
/// cbindgen:ignore
pub const LONG: usize = 32 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Complete,
    /// The message was longer than the receive.
    Truncated,
    Cancelled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// The message's source and tag.
    pub envelope: Pattern,
    /// The bytes that were sent, or stored.
    pub len: usize,
    pub ending: Ending,
}

/// # Safety
/// The memory of [`Self::source`] and [`Self::destination`] stays valid until [`Self::finish`]. Any thread
/// may call the methods, except that only the program's pack and unpack a request that
/// [needs it](Self::needs_program).
pub unsafe trait Request: Sized + 'static {
    /// The requests that have ended, until the program's next progress collects them.
    type Finished: Default;

    /// Tells it from the other unfinished ones.
    fn id(&self) -> usize;
    /// Its packed bytes.
    fn size(&self) -> usize;
    /// A send's bytes, if they are contiguous and the CPU can touch them.
    fn source(&self) -> Option<Buffer<'_>>;
    /// The same for a receive.
    fn destination(&self) -> Option<BufferMut<'_>>;
    /// Its bytes, if they are contiguous in a GPU's memory. Only the engine may be given them.
    fn on_device(&self) -> Option<BufferMut<'_>> {
        None
    }
    /// Copies a send's packed bytes from `offset` on, and returns how many. It may stop short of an
    /// element that does not fit. Each call goes on where the last has stopped.
    fn pack(&self, offset: usize, into: BufferMut) -> usize;
    /// The reverse, for a receive. It takes all of `from`.
    fn unpack(&self, offset: usize, from: Buffer);
    fn needs_program(&self) -> bool;
    /// Whether it is [`LONG`], and its caller does not wait for it.
    fn is_unattended(&self) -> bool;
    fn finish(self, outcome: Outcome, finished: &mut Self::Finished);
    /// Takes the request with this id off the list, if it was the last to end.
    fn take_if_last(finished: &mut Self::Finished, id: usize) -> bool;
}
