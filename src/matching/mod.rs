//! MPI's messages: matching, and the protocols that move them. This is the client behind pml/uct.
//!
//! Handlers only change the state and copy bytes. Whatever needs the engine is noted there, and
//! done by the worker once the lanes have been polled.

mod cancel;
mod client;
mod communicators;
mod credit;
mod inbound;
mod outbound;
mod pump;
pub mod queues;
mod remote;
mod request;
mod sizes;
mod state;
mod turns;
mod worker;

pub use client::{Matching, Probed};
pub use communicators::{Group, context_of};
pub use credit::{ENVELOPE, credit_for};
pub use outbound::Address;
pub use queues::{ANY, Pattern};
pub use request::{Ending, LONG, Outcome, Request};
