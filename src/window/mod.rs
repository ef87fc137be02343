//! Windows: MPI's one-sided communication.
//!
//! An access goes one of three ways. The CPU does it on memory that is mapped here. The engine moves long
//! contiguous bytes, by a NIC, cma or a TCP payload. All else travels as requests that the target's
//! service carries out, and so does all synchronisation.

mod access;
mod active;
mod client;
mod create;
mod device_memory;
mod direct;
mod epoch;
mod error;
mod exposure;
mod kernel;
mod locks;
mod memory;
mod origin;
mod passive;
mod replies;
mod request;
mod server;
mod settle;
mod short;
mod staging;
mod state;
mod target;
mod transfer;

pub use client::Windows;
pub use create::{Flavor, Part};
pub use error::{Error, ErrorClass, Result};
pub use kernel::{Kernel, Library};
pub use origin::Window;
pub use request::Request;
pub use settle::Level;
pub use short::Short;
pub use transfer::{Access, Layouts};
