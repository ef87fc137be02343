//! The entry points of the BTL, OpenSHMEM and the collectives, and the calls back into the C shim.
//!
//! Each `mca_btl_uct_*` one has the type of its slot in Open MPI's BTL module, and its caller keeps the rules
//! in `opal/mca/btl/btl.h`. A panic names its place and aborts: it never unwinds into C.

#![allow(non_camel_case_types, clippy::missing_safety_doc)]

mod coll;
mod component;
mod device;
mod host;
mod lifetime;
mod limits;
mod messages;
mod modex;
mod onesided;
mod osc_rdma;
mod parameters;
mod parcel;
mod peers;
mod relock;
mod report;
mod shim;
mod shmem;
mod threads;
mod typed;
mod types;
mod value;

use crate::engine::{Engine, Peer};
use host::Ompi;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use types::mca_btl_base_endpoint_t;

/// Set while any component is open.
static ENGINE: AtomicPtr<Engine<Ompi>> = AtomicPtr::new(std::ptr::null_mut());

#[inline(always)]
fn running() -> Option<&'static Engine<Ompi>> {
    threads::follow();
    // SAFETY: the host makes no other call while it closes the last component.
    unsafe { ENGINE.load(Relaxed).as_ref() }
}

#[inline(always)]
fn engine() -> &'static Engine<Ompi> {
    running().expect("the host calls a module only until it finalizes it")
}

/// # Safety
/// `endpoint` came from [`endpoint_of`], and the engine is running.
#[inline(always)]
unsafe fn peer_of(endpoint: *mut mca_btl_base_endpoint_t) -> &'static Peer {
    // SAFETY: a peer lives as long as its engine.
    unsafe { &*endpoint.cast() }
}

fn endpoint_of(peer: &Peer) -> *mut mca_btl_base_endpoint_t {
    std::ptr::from_ref(peer).cast_mut().cast()
}
