//! The BTL: the client that carries pml/ob1's messages and osc/rdma's one-sided operations.

mod callback;
mod component;
mod frag;
mod limits;
mod peers;
mod receive;
mod rma;
mod send;

use super::compat::Defects;
use super::global::Global;
use super::runtime;
use super::types::{mca_btl_base_endpoint_t, mca_btl_base_module_t};
use crate::engine::{Engine, Peer, Scope};
use limits::EagerLimit;
use std::ptr::{self, NonNull};
use std::sync::Arc;

static BTL: Global<Btl> = Global::new();

struct Btl {
    engine: Arc<Engine>,
    module: Module,
    /// The operations on windows, which `btl_flush` waits for, and those that move ob1's long messages.
    windows: Scope,
    messages: Scope,
    eager_limit: EagerLimit,
    /// Whether the `btl` list leaves no other BTL to take a peer that we cannot reach.
    is_alone: bool,
    /// That, or `btl_uct_use` forbids leaving one to another BTL.
    must_reach_all: bool,
    defects: Defects,
}

struct Module(NonNull<mca_btl_base_module_t>);

// SAFETY: the module is static, and we only pass its address back to Open MPI.
unsafe impl Send for Module {}
// SAFETY: as above.
unsafe impl Sync for Module {}

#[inline(always)]
fn with_btl<R>(work: impl FnOnce(&Btl) -> R) -> R {
    runtime::follow_threads();
    BTL.with(work)
}

/// `None` once the BTL is closing. The layers above it are gone then, and must not be called.
#[inline(always)]
fn open_module() -> Option<*mut mca_btl_base_module_t> {
    BTL.try_with(|btl| btl.module.0.as_ptr())
}

/// Whether the `btl` list leaves all peers to the BTL. `None` unless it is open.
pub fn is_alone() -> Option<bool> {
    BTL.try_with(|btl| btl.is_alone)
}

/// To Open MPI, a peer is the BTL's endpoint.
fn endpoint_of(peer: &Peer) -> *mut mca_btl_base_endpoint_t {
    ptr::from_ref(peer).cast_mut().cast()
}

impl Btl {
    /// # Safety
    /// `endpoint` came from [`endpoint_of`], for a peer of this engine.
    #[inline(always)]
    unsafe fn peer(&self, endpoint: *mut mca_btl_base_endpoint_t) -> &Peer {
        // SAFETY: a peer lives as long as its engine.
        unsafe { &*endpoint.cast() }
    }
}
