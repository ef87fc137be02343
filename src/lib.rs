//! A replacement for Open MPI's UCT BTL. `docs/architecture.md` is the guide to this tree.
//!
//! Each module imports only those below it.

#[cfg(feature = "plugin")]
mod abi;
pub mod connect;
pub mod engine;
pub mod schedule;
pub mod select;
pub mod uct;
pub mod wire;
