//! The defaults of osc/rdma that we replace, because with them it gives wrong results over any BTL
//! that has atomics. A value that the user has set stands.

use super::{relock, shim};
use std::ffi::CStr;

/// Each rank of a dynamic window has 72 bytes of `/dev/shm` for each of these, attached or not.
const MAX_ATTACH: u64 = 1024;

/// Call it once the BTL has a part in the job, and before the first window.
/// `is_named` is whether the `btl` list names it.
pub fn mend(host_version: &str, is_named: bool) {
    // A packager may hide the patch level. What the oldest ones need does no harm to the others.
    let patch = host_version.strip_prefix("4.1").map(|rest| {
        let digits = rest.trim_start_matches('.').split(|c: char| !c.is_ascii_digit()).next();
        digits.and_then(|digits| digits.parse::<u32>().ok()).unwrap_or(4)
    });
    relock::enable(matches!(patch, Some(1..=4)));
    shim::btl_uct_shim_register_osc();

    // The 65th buffer would fail with MPI_ERR_RMA_ATTACH. Ranks compute each other's addresses from this
    // number, and only the list shows that the BTL opens on all of them.
    if is_named {
        set_default(c"max_attach", MAX_ATTACH);
    }
    let mut locks_swaps = false;
    if matches!(patch, Some(..=4)) {
        // What atomics fetch for a derived type is unpacked from the wrong address. With 0, accumulates
        // are a get and a put under a lock, which compare-and-swap then has to take as well.
        locks_swaps = set_default(c"network_max_amo", 0) == Some(0);
    } else {
        // Across nodes, a rank swaps its own word by a load and a store, under a lock that remote swaps
        // skip. From 4.1.5 on the parameter only makes the owner call the BTL like the others.
        set_default(c"acc_single_intrinsic", 1);
    }
    shim::btl_uct_shim_watch_windows(locks_swaps);
}

/// Returns the value that is now in force, or `None` if this job has no osc/rdma.
fn set_default(name: &CStr, mut value: u64) -> Option<u64> {
    // SAFETY: the name is a C string.
    unsafe { shim::btl_uct_shim_set_osc_default(name.as_ptr(), &mut value) }.then_some(value)
}
