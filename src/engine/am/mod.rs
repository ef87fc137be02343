//! Active messages: what clients send to each other.
//!
//! A client registers one handler, and gets the messages of all its tags there. The messages from one
//! context to one peer arrive in order.

mod receive;
mod send;

pub use receive::{Handler, Message, Receiver};
pub use send::{Outgoing, Sender};
