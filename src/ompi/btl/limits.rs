//! The generic limits in Open MPI's module: their defaults, their bounds, and their values by lane.

use crate::ompi::error::Error;
use crate::ompi::params::Sources;
use crate::ompi::shim;
use crate::ompi::types::*;
use crate::proto::select::{self, Lane, Limits};
use crate::proto::wire::Handle;
use std::ffi::CString;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The most that a user may ask to be sent in one message.
const LONGEST_MESSAGE: usize = 16 << 20;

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

/// Takes each of the parameters that every BTL has from the user's text, over what Open MPI made of it.
pub fn read(limits: &mut ModuleLimits, sources: &Sources) -> Result<(), Error> {
    let mut flags = limits.flags;
    if let Some(value) = sources.get("flags") {
        let text = CString::new(value.text.replace(' ', "")).unwrap_or_default();
        // SAFETY: the text is a C string.
        if !unsafe { shim::btl_uct_shim_parse_flags(text.as_ptr(), &mut flags) } {
            return Err(value.refuse("a list such as send,put,get,atomics,fetching-atomics".into()));
        }
    }
    mca_btl_uct_default_limits(limits);
    limits.flags = flags;

    let most = LONGEST_MESSAGE;
    let frame = (128..=most, &*format!("0 to choose by lane, or 128 to {most}"));
    let transfer = (1024..=usize::MAX, "0 for no limit, or 1024 and more");
    let alignment = (1..=1, "0 or 1, because no lane needs alignment");
    let any = (1..=usize::MAX, "0 and more");
    for (name, limit, (range, valid)) in [
        ("eager_limit", &mut limits.eager_limit, &frame),
        ("rndv_eager_limit", &mut limits.rndv_eager_limit, &any),
        ("max_send_size", &mut limits.max_send_size, &frame),
        ("put_limit", &mut limits.put_limit, &transfer),
        ("get_limit", &mut limits.get_limit, &transfer),
        ("put_alignment", &mut limits.put_alignment, &alignment),
        ("get_alignment", &mut limits.get_alignment, &alignment),
        ("min_rdma_pipeline_size", &mut limits.min_rdma_pipeline_size, &any),
        ("rdma_pipeline_send_length", &mut limits.rdma_pipeline_send_length, &any),
        ("rdma_pipeline_frag_size", &mut limits.rdma_pipeline_frag_size, &transfer),
    ] {
        let Some(value) = sources.get(name) else { continue };
        let bytes = value.bytes().map(|bytes| bytes as usize);
        *limit = bytes
            .filter(|bytes| *bytes == 0 || range.contains(bytes))
            .ok_or_else(|| value.refuse(format!("{valid}, in bytes or as 64k or 1.5M")))?;
    }
    for (name, rank) in [
        ("exclusivity", &mut limits.exclusivity),
        ("latency", &mut limits.latency),
        ("bandwidth", &mut limits.bandwidth),
    ] {
        if let Some(value) = sources.get(name) {
            *rank = value.size(0..=u32::MAX.into())? as u32;
        }
    }
    // As Open MPI does with the values that it read.
    let unpipelined = limits.eager_limit.saturating_add(limits.rdma_pipeline_send_length);
    limits.min_rdma_pipeline_size = limits.min_rdma_pipeline_size.max(unpipelined);
    Ok(())
}

/// Fills in what the user left at 0.
///
/// # Safety
/// `limits` lie in a static module, and from now on Open MPI only reads them.
pub unsafe fn fill(limits: &mut ModuleLimits, derived: Limits, spans_nodes: bool) -> EagerLimit {
    fn or<T: Default + PartialEq>(value: &mut T, derived: T) {
        if *value == T::default() {
            *value = derived;
        }
    }
    let may_rise = limits.eager_limit == 0;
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
    if derived.reaches_gpus && cfg!(not(feature = "ompi-4-1")) {
        limits.flags |= BTL_UCT_FLAGS_ACCELERATOR_GET;
    }
    // SAFETY: from the caller.
    EagerLimit { field: unsafe { AtomicUsize::from_ptr(&raw mut limits.eager_limit) }, may_rise }
}

/// The module's `btl_eager_limit`, which rises as peers are added.
pub struct EagerLimit {
    field: &'static AtomicUsize,
    /// False if the user has set it.
    may_rise: bool,
}

impl EagerLimit {
    #[inline]
    pub fn get(&self) -> usize {
        self.field.load(Relaxed)
    }

    /// One limit serves all peers, so it follows the lane in use that gains most from a high one. Other
    /// lanes carry such messages in fragments.
    pub fn admit(&self, lane: &Lane) {
        if self.may_rise {
            self.field.fetch_max(select::eager_limit(lane), Relaxed);
        }
    }
}
