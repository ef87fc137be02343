//! The client for OpenSHMEM: symmetric segments, contexts, and operations on them.
//!
//! The CPU does an operation itself where the target's segment is mapped, and otherwise the engine does.
//! OpenSHMEM's calls return no errors, so every error goes to [`Library::abort`].

mod context;
mod operations;
mod segments;

pub use context::Context;
pub use operations::Signal;

use crate::engine::{self, Engine, Peer};
use crate::proto::wire::Name;
use parking_lot::Mutex;
use segments::Segment;
use std::fmt::Arguments;
use std::sync::{Arc, OnceLock};

/// What the client needs from the OpenSHMEM library.
pub trait Library {
    /// Makes progress, on the engine and on all else.
    fn progress(&self);
    /// Has the library pass a PE's key for the segment at this address to [`Shmem::learn_key`].
    fn fetch_key(&self, address: u64, pe: usize);
    /// A line for `btl_uct_report`.
    fn report(&self, line: Arguments);
    fn abort(&self, error: &engine::Error) -> !;
    /// Ends the job for a wrong argument. `routine` is its name, unless the library knows better.
    fn refuse(&self, routine: &str, why: Arguments) -> !;
}

pub struct Shmem<L> {
    segments: Vec<Segment>,
    /// By PE.
    peers: Box<[OnceLock<Arc<Peer>>]>,
    /// Held while a key is fetched.
    fetching: Mutex<()>,
    pub library: L,
    engine: Arc<Engine>,
}

impl<L: Library> Shmem<L> {
    /// If several threads may call, the engine's contexts must be [locked](Engine::lock_contexts).
    pub fn new(engine: Arc<Engine>, library: L, pes: usize) -> Self {
        let peers = (0..pes).map(|_| OnceLock::new()).collect();
        Self { segments: Vec::new(), peers, fetching: Mutex::new(()), library, engine }
    }

    pub fn pes(&self) -> usize {
        self.peers.len()
    }

    pub fn my_pe(&self) -> usize {
        self.engine.name().rank as usize
    }

    pub fn name_of(&self, pe: usize) -> Name {
        Name { rank: pe as u32, ..self.engine.name() }
    }

    #[inline]
    fn peer(&self, pe: usize) -> &Peer {
        self.peers[pe].get_or_init(|| self.or_abort(self.engine.peer(self.name_of(pe))))
    }

    #[inline(always)]
    fn or_abort<T>(&self, result: Result<T, impl std::borrow::Borrow<engine::Error>>) -> T {
        result.unwrap_or_else(|error| self.library.abort(error.borrow()))
    }
}
