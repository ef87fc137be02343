//! One-sided operations, and the interface of the paths that carry them.

use crate::engine::endpoint::{Endpoint, SendMode};
use crate::engine::error::Error;
use crate::engine::peer::Peer;
use crate::engine::scope::InFlight;
use crate::mem::{Atomic, Buffer, Lent, LentMut};
use crate::proto::wire::{Handle, Target};
use std::sync::Arc;

#[derive(Debug)]
pub enum Operation {
    Put(Lent),
    Get(LentMut),
    /// The buffer takes the old value, unless it is empty.
    Atomic(Atomic, LentMut),
}

impl Operation {
    /// Its buffer in this process.
    pub fn local(&self) -> Buffer<'_> {
        match self {
            Self::Put(from) => from.buffer(),
            Self::Get(into) | Self::Atomic(_, into) => into.buffer().read_only(),
        }
    }

    /// How many of the target's bytes it touches.
    #[inline(always)]
    pub fn extent(&self) -> usize {
        match self {
            Self::Put(from) => from.len(),
            Self::Get(into) => into.len(),
            Self::Atomic(atomic, _) => atomic.width.bytes(),
        }
    }
}

/// An operation, and where in a peer's registration it acts.
#[derive(Debug)]
pub struct Transfer<'a> {
    pub operation: Operation,
    pub address: u64,
    pub handle: &'a Handle,
}

impl Transfer<'_> {
    #[inline(always)]
    pub(super) fn target(&self) -> Target {
        Target { region: self.handle.region, address: self.address }
    }
}

/// One way of doing one-sided operations. The first path that takes an operation gets it.
pub trait Path {
    fn takes(&self, peer: &Peer, transfer: &Transfer) -> bool;

    /// The path ends the operation by handing `in_flight` back, perhaps before this returns.
    fn start(&self, peer: &Peer, transfer: Transfer, in_flight: InFlight, mode: SendMode);

    /// Whether all that was started towards a peer would reach it without further progress. With
    /// `but_for_open_frame`, an open frame does not count.
    fn has_sent_all(&self, peer: &Peer, but_for_open_frame: bool) -> bool;

    /// Fails the operations that need an endpoint which has failed. True if there were any.
    fn abandon(&self, endpoint: &Endpoint, error: &Arc<Error>) -> bool;
}

#[cold]
pub fn out_of_range(peer: &Peer, address: u64, len: usize) -> Arc<Error> {
    Error::OutOfRange { peer: peer.name, address, len: len as u64 }.into()
}
