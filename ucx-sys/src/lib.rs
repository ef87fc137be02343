//! Raw bindings to UCT, and to the parts of UCS and UCM that it needs.

#![allow(non_camel_case_types, non_snake_case, non_upper_case_globals)]
#![allow(unsafe_op_in_unsafe_fn, unnecessary_transmutes, clippy::all)]

include!(concat!(env!("OUT_DIR"), "/bindings.rs"));

/// C's `va_list`, as a function receives it.
#[cfg(target_arch = "x86_64")]
pub type LogArguments = *mut __va_list_tag;
#[cfg(not(target_arch = "x86_64"))]
pub type LogArguments = va_list;
