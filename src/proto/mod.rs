//! The protocols, as pure code: no system call, no clock and no `unsafe`.

#![forbid(unsafe_code)]

pub mod components;
pub mod liveness;
pub mod ranges;
pub mod schedule;
pub mod select;
pub mod ways;
pub mod wire;
pub mod wireup;
