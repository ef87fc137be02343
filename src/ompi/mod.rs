//! All that knows Open MPI: the entry points of the components, and the calls back into the C shim.
//!
//! Each `mca_btl_uct_*` entry point has the type of its slot in Open MPI's BTL module, and its caller
//! keeps the rules in `opal/mca/btl/btl.h`. A panic names its place and aborts: it never unwinds into C.

#![allow(non_camel_case_types, clippy::missing_safety_doc)]

mod accelerator;
mod btl;
mod coll;
mod compat;
mod counters;
mod error;
mod global;
mod hook;
mod modex;
mod osc;
mod output;
mod params;
mod pml;
mod report;
mod runtime;
mod shim;
mod spml;
mod types;
