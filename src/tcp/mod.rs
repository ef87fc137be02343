//! The TCP lane, on the kernel's sockets. UCT's tcp lets any connection write the process's memory, and
//! this one serves only those that pass the [greeting](crate::proto::wire::greeting).
//!
//! A process has two *sides*: its contexts, which share their sockets, and its service, which the helper
//! thread can read. A *link* joins one side of this process to one side of a peer. It has a main socket
//! for both directions, and perhaps *stripes* on further interfaces for long payloads.

mod acceptor;
mod connection;
mod dialler;
mod greeter;
mod inbound;
mod interfaces;
mod kept;
mod lane;
mod link;
mod links;
mod listen;
mod mail;
mod movable;
mod mover;
mod reader;
mod shared;
mod socket;
mod splice;
mod syscalls;
mod ungreeted;
mod unsent;
mod writer;

pub use interfaces::{interfaces, network_namespace};
pub use lane::TcpLane;
pub use links::Settings;
pub use shared::Tcp;
