//! Memory registration: with RDMA devices, for the service, and for cma.

mod rcache;
mod regions;
mod shared_page;
mod shown;

pub use rcache::{NotRegistered, Rcache, note_unmapped};
pub use regions::Regions;
pub use shared_page::SharedPage;
