//! Rings: shared memory that carries frames from one writer to one reader.
//!
//! UCT's shared-memory queue has many writers, so each send takes a locked instruction and, beyond
//! 100 bytes, a second buffer. Two processes that talk often do better with a ring of their own.

mod connection;
mod ends;
mod protocol;

pub use connection::RingConnection;
pub use ends::{ReplyLine, RingReader, RingWriter};
