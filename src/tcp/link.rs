//! A link: the sockets between one side of this process and one side of a peer.

use super::socket::Socket;
use super::writer::Writer;
use crate::lane::Error;
use crate::proto::wire::record::SOCKETS;
use crate::proto::wire::{Name, WorkerId};
use once_cell::sync::OnceCell;
use parking_lot::Mutex;
use std::sync::atomic::{AtomicU8, Ordering::Acquire};

/// The workers of a process that share sockets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    Contexts,
    Service,
    Dedicated,
}

impl Side {
    pub const ALL: [Self; 3] = [Self::Contexts, Self::Service, Self::Dedicated];

    #[inline]
    pub fn of(worker: WorkerId) -> Self {
        match worker {
            WorkerId::SERVICE => Self::Service,
            WorkerId::DEDICATED => Self::Dedicated,
            _ => Self::Contexts,
        }
    }

    /// The worker that stands for it in a greeting.
    pub fn worker(self) -> WorkerId {
        [WorkerId::FIRST, WorkerId::SERVICE, WorkerId::DEDICATED][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub peer: Name,
    pub ours: Side,
    pub theirs: Side,
}

impl Key {
    /// Payloads are the bytes of puts and gets, which pass between a context and a service, and the
    /// long messages of dedicated contexts.
    #[inline]
    pub fn has_payloads(self) -> bool {
        self.ours != self.theirs || self.ours == Side::Dedicated
    }
}

pub struct Failed {
    pub cause: Error,
    /// The lane of the socket that failed, if it had one.
    pub lane: Option<u8>,
    pub has_timed_out: bool,
}

pub struct Link {
    pub key: Key,
    /// The main socket, and then the stripes. Each is set once it has been greeted.
    pub sockets: [OnceCell<Socket>; SOCKETS],
    /// A bit for each stripe that both ends are known to have.
    pub stripes: AtomicU8,
    pub failure: OnceCell<Failed>,
    pub writer: Mutex<Writer>,
}

impl Link {
    pub fn new(key: Key) -> Self {
        let (sockets, stripes, failure, writer) = Default::default();
        Self { key, sockets, stripes, failure, writer }
    }

    /// `None` until the link is open.
    #[inline]
    pub fn main(&self) -> Option<&Socket> {
        self.sockets[0].get()
    }

    #[inline]
    pub fn stripes(&self) -> u8 {
        self.stripes.load(Acquire)
    }

    pub fn sockets_in_use(&self) -> impl Iterator<Item = &Socket> {
        let in_use = self.stripes() | 1;
        (0..SOCKETS).filter(move |n| in_use >> n & 1 == 1).filter_map(|n| self.sockets[n].get())
    }

    /// See [`Movable::is_paused`](super::movable::Movable::is_paused).
    pub fn pause(&self, socket: usize, is_paused: bool) {
        if let Some(mut movable) = self.sockets[socket].get().and_then(Socket::movable) {
            movable.is_paused = is_paused;
        }
    }

    #[inline]
    pub fn has_failed(&self) -> bool {
        self.failure.get().is_some()
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.sockets.iter().filter_map(OnceCell::get).for_each(Socket::drain);
    }
}
