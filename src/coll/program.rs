//! What a collective can use only on a thread of the program, and not on the helper thread.

use crate::engine::{Counters, Engine, Scope};
use crate::mem::{Buffer, BufferMut};
use std::task::Poll;

pub struct Program<'a> {
    pub messages: &'a dyn Messages,
    pub engine: &'a Engine,
    pub scope: &'a Scope,
    pub counters: &'a Counters,
}

/// The library's name for a communicator, and for an unfinished send or receive.
pub type Token = usize;

/// A rank of a communicator, and a number that keeps messages apart.
#[derive(Clone, Copy)]
pub struct Envelope {
    pub communicator: Token,
    pub rank: usize,
    pub sequence: u64,
}

/// The MPI library's messages. Only the program's threads use them.
pub trait Messages {
    /// # Safety
    /// The buffer stays valid until [`Self::test`] has said that the message has ended.
    unsafe fn send(&self, to: Envelope, from: Buffer) -> Token;
    /// # Safety
    /// As for a send.
    unsafe fn receive(&self, from: Envelope, into: BufferMut) -> Token;
    /// It ends with the bytes that a receive got, or with `None` if it failed.
    fn test(&self, message: Token) -> Poll<Option<usize>>;
}
