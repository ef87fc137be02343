//! The `mca_coll_uct_*` entry points. The shim hands over buffers that are in one piece.

mod calls;
mod component;
mod host;

use super::global::Global;
use super::runtime;
use crate::coll::Collectives;
use host::OpenMpi;

static COLLECTIVES: Global<Collectives<OpenMpi>> = Global::new();

#[inline(always)]
fn with_collectives<R>(work: impl FnOnce(&Collectives<OpenMpi>) -> R) -> R {
    runtime::follow_threads();
    COLLECTIVES.with(work)
}
