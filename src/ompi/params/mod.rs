//! The components' MCA parameters.

pub mod btl;
pub mod coll;
pub mod site;
mod sources;
mod value;

pub use sources::Sources;
