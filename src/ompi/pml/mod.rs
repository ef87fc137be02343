//! The `mca_pml_uct_*` entry points. Those that start or cancel a request return true if it has ended,
//! and the shim then completes it. Progress hands the shim all others.

mod calls;
mod component;
mod request;

use super::global::Global;
use super::runtime;
use crate::matching::Matching;
use request::Handle;
use std::sync::atomic::AtomicU32;

static PML: Global<Pml> = Global::new();

struct Pml {
    matching: Matching<Handle>,
    complete: request::PmlComplete,
    /// Counts progress calls. Threads may lose counts.
    polls: AtomicU32,
}

#[inline(always)]
fn with_matching<R>(work: impl FnOnce(&Matching<Handle>) -> R) -> R {
    runtime::follow_threads();
    PML.with(
        #[inline(always)]
        |pml| work(&pml.matching),
    )
}
