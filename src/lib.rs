//! A replacement for Open MPI's UCT BTL. `docs/architecture.md` is the guide to this tree.
//!
//! A module imports only those that are declared after it, and no client imports another.

#[cfg(feature = "plugin")]
mod ompi;

pub mod coll;
pub mod matching;
pub mod shmem;
pub mod window;

pub mod engine;

pub mod ring;

pub mod tcp;
pub mod uct;

pub mod lane;

pub mod proto;

pub mod mem;
