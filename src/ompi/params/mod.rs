//! The components' MCA parameters.

pub mod btl;
pub mod coll;
pub mod site;
mod sources;
mod switches;
mod value;

pub use sources::{FRAMEWORKS, Sources};
pub use switches::{Switches, Use};
