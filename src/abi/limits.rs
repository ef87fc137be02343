//! The generic limits in the host's module: their defaults, their bounds, and their values by lane.

use super::types::*;
use crate::engine::Fault;
use crate::select::{self, Lane, Limits};
use crate::wire::{Handle, Piece};
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering::Relaxed};

/// The module's `btl_eager_limit`, and whether it is ours to raise.
static EAGER_LIMIT: AtomicPtr<usize> = AtomicPtr::new(ptr::null_mut());
static AUTOMATIC: AtomicBool = AtomicBool::new(false);

/// Sets the defaults, but for the flags. A 0 is filled in from the lanes when the module opens.
#[unsafe(no_mangle)]
pub extern "C" fn mca_btl_uct_default_limits(limits: &mut ModuleLimits) {
    *limits = ModuleLimits {
        eager_limit: 0,
        rndv_eager_limit: 0,
        max_send_size: 0,
        rdma_pipeline_send_length: 8 << 10,
        rdma_pipeline_frag_size: 4 << 20,
        // ob1 then always offers a long message for registration, and `reg_mem` decides.
        min_rdma_pipeline_size: usize::MAX,
        // A tie with btl/self and btl/sm would split a peer's traffic between us.
        exclusivity: 65535,
        latency: 0,
        bandwidth: 0,
        flags: limits.flags,
        atomic_flags: limits.atomic_flags,
        registration_handle_size: size_of::<Handle>(),
        get_limit: 1 << 30,
        get_alignment: 0,
        put_limit: 1 << 30,
        put_alignment: 0,
        get_local_registration_threshold: usize::MAX,
        put_local_registration_threshold: usize::MAX,
    };
}

pub fn check(limits: &ModuleLimits) -> Result<(), Fault> {
    let refuse = |parameter, value: usize, valid: String| {
        Err(Fault::Setting { framework: "btl", parameter, value: value.to_string(), valid })
    };
    for (name, value) in
        [("eager_limit", limits.eager_limit), ("max_send_size", limits.max_send_size)]
    {
        if value != 0 && !(128..=Piece::MAX_TOTAL).contains(&value) {
            return refuse(
                name,
                value,
                format!("0 to choose by lane, or 128 to {}", Piece::MAX_TOTAL),
            );
        }
    }
    for (name, value) in [
        ("get_limit", limits.get_limit),
        ("put_limit", limits.put_limit),
        ("rdma_pipeline_frag_size", limits.rdma_pipeline_frag_size),
    ] {
        if (1..1024).contains(&value) {
            return refuse(name, value, "0 for no limit, or 1024 and more".into());
        }
    }
    for (name, value) in
        [("get_alignment", limits.get_alignment), ("put_alignment", limits.put_alignment)]
    {
        if value > 1 {
            return refuse(name, value, "0 or 1, because no lane needs alignment".into());
        }
    }
    Ok(())
}

pub fn fill(limits: &mut ModuleLimits, derived: Limits, spans_nodes: bool) {
    fn or<T: Default + PartialEq>(value: &mut T, derived: T) {
        if *value == T::default() {
            *value = derived;
        }
    }
    AUTOMATIC.store(limits.eager_limit == 0, Relaxed);
    or(&mut limits.eager_limit, derived.eager_limit);
    or(&mut limits.rndv_eager_limit, limits.eager_limit);
    or(&mut limits.max_send_size, derived.max_send_size);
    or(&mut limits.get_limit, usize::MAX);
    or(&mut limits.put_limit, usize::MAX);
    or(&mut limits.latency, derived.latency);
    or(&mut limits.bandwidth, derived.bandwidth);
    // osc/rdma takes it on trust that a BTL of our name with atomics reaches every rank.
    if spans_nodes && !derived.has_network {
        limits.flags &= !(BTL_UCT_FLAGS_ATOMIC_OPS | BTL_UCT_FLAGS_ATOMIC_FOPS);
    }
    EAGER_LIMIT.store(&raw mut limits.eager_limit, Relaxed);
}

fn shared_eager_limit() -> &'static AtomicUsize {
    // SAFETY: `fill` stored an aligned field of the static module, which the host only reads.
    unsafe { AtomicUsize::from_ptr(EAGER_LIMIT.load(Relaxed)) }
}

#[inline]
pub fn eager_limit() -> usize {
    shared_eager_limit().load(Relaxed)
}

/// One limit serves all peers, so it follows the lane in use that gains most from a high one. Other
/// lanes carry such messages in pieces.
pub fn admit(lane: &Lane) {
    if AUTOMATIC.load(Relaxed) {
        shared_eager_limit().fetch_max(select::eager_limit(lane), Relaxed);
    }
}
