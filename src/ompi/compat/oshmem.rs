//! `shmem_clear_lock` must complete the holder's puts, and Open MPI's ticket lock does not.

use crate::mem::AtomicOp;

/// Whether an atomic has to wait for its context's earlier operations. The lock's release starts with a
/// blocking compare-and-swap, and nothing else tells it from the program's own.
#[inline(always)]
pub fn may_release_lock(op: AtomicOp, blocking: bool) -> bool {
    blocking && matches!(op, AtomicOp::CompareSwap(_))
}
