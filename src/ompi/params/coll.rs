//! The `coll_uct_*` parameters, which the shim registers before it loads this library.

use super::value::Value;
use crate::coll::Settings;
use crate::ompi::error::Error;
use crate::ompi::types::text;
use crate::proto::schedule::{Barrier, Tuning};
use std::ffi::{c_char, c_int};

/// cbindgen:ignore
pub const NAMES: [&str; 7] =
    ["priority", "radix", "size_limit", "banks", "communicators", "barrier", "allgather"];

/// A parameter as the user typed it, and its default.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct CollValue {
    pub typed: *const c_char,
    pub default_value: *const c_char,
}

#[repr(C)]
pub struct CollParameters {
    pub priority: CollValue,
    pub radix: CollValue,
    pub size_limit: CollValue,
    pub banks: CollValue,
    pub communicators: CollValue,
    pub barrier: CollValue,
    pub allgather: CollValue,
}

impl CollValue {
    /// # Safety
    /// Both are C strings or null.
    unsafe fn named(self, name: &'static str) -> Value {
        // SAFETY: from the caller.
        unsafe { Value::new("coll", name, &text(self.typed), &text(self.default_value)) }
    }
}

impl CollParameters {
    /// 0 means off. `is_listed` says that the `coll` list, `btl_uct_stack` or spml/uct selects the component.
    ///
    /// # Safety
    /// The values are C strings or null.
    pub unsafe fn priority(&self, is_listed: bool) -> Result<c_int, Error> {
        // SAFETY: from the caller.
        let value = unsafe { self.priority.named("priority") };
        match value.text.parse::<c_int>() {
            Ok(priority) => Ok(priority.max(0)),
            _ if value.text.eq_ignore_ascii_case("auto") => Ok(if is_listed { 100 } else { 0 }),
            _ => Err(value
                .refuse("auto, or a whole number, of which 0 is off and 100 the highest".into())),
        }
    }

    /// # Safety
    /// The values are C strings or null.
    pub unsafe fn settings(&self) -> Result<Settings, Error> {
        // SAFETY: from the caller.
        let named = |value: CollValue, name| unsafe { value.named(name) };
        let barriers = [
            ("knomial", Barrier::Knomial),
            ("recursive_doubling", Barrier::RecursiveDoubling),
            ("fan_in_out", Barrier::FanInOut),
        ];
        let allgathers =
            [("knomial", false), ("neighbour_exchange", true), ("neighbor_exchange", true)];
        let limit = |value: Value| match value.text.eq_ignore_ascii_case("unlimited") {
            true => Ok(None),
            false => {
                value.bytes().map(Some).ok_or_else(|| value.refuse("unlimited, or a number".into()))
            }
        };
        let tuning = Tuning {
            radix: named(self.radix, "radix").number(2..=64)? as usize,
            barrier: named(self.barrier, "barrier").choice(&barriers)?,
            has_neighbour_exchange: named(self.allgather, "allgather").choice(&allgathers)?,
        };
        Ok(Settings {
            tuning,
            banks: named(self.banks, "banks").number(3..=1024)? as usize,
            size_limit: limit(named(self.size_limit, "size_limit"))?.map(|limit| limit as usize),
            contexts: limit(named(self.communicators, "communicators"))?,
        })
    }
}
