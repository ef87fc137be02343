//! The engine's counters, as MPI_T performance variables.

use super::runtime;
use super::types::Description;
use crate::engine::Counter;
use std::ptr;

/// The name is null past the last counter.
#[unsafe(no_mangle)]
pub extern "C" fn mca_btl_uct_counter(index: usize) -> Description {
    let (name, help) = Counter::ALL
        .get(index)
        .map_or((ptr::null(), ptr::null()), |(_, name, help)| (name.as_ptr(), help.as_ptr()));
    Description { name, help, default_value: ptr::null(), level: 4 }
}

#[unsafe(no_mangle)]
pub extern "C" fn mca_btl_uct_count(index: usize) -> u64 {
    runtime::with_engine(|engine| engine.count(Counter::ALL[index].0)).unwrap_or(0)
}
