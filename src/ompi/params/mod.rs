//! The components' MCA parameters.

pub mod btl;
pub mod coll;
mod sources;
mod value;

pub use sources::Sources;
