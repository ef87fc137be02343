//! Ends a deadlock inside osc/rdma of Open MPI 4.1.1 to 4.1.4, on any dynamic window across nodes.
//!
//! To read a peer's list of regions it takes the list's lock exclusively, reads the list's length, and
//! then tries for ever to take the same lock shared. Holding it exclusively implies that, so once one
//! attempt has failed we grant the next, and its release, without asking the peer.
//!
//! Only this sequence of one thread's calls on one word gets that far. A program's own operations
//! cannot make it, because osc/rdma uses the atomics that fetch nothing for its locks alone.

use super::Defects;
use crate::engine::Operation;
use crate::mem::AtomicOp;
use std::cell::Cell;

const EXCLUSIVE: u64 = 1 << 63;
/// The list's length lies this many bytes after its lock.
const LENGTH_OFFSET: u64 = 16;

#[derive(Clone, Copy)]
enum Step {
    Locked,
    ReadLength,
    Tried,
    BackedOff,
    Granted,
}

thread_local! {
    /// The endpoint and address of the lock, and how far the sequence has come.
    static SEEN: Cell<Option<(usize, u64, Step)>> = const { Cell::new(None) };
}

/// Whether this operation is to complete at once, fetching 0.
#[inline(always)]
pub fn grants(defects: Defects, endpoint: usize, address: u64, operation: &Operation) -> bool {
    cfg!(not(any(feature = "ompi-5-0", feature = "ompi-6-0")))
        && defects.region_list_deadlock
        && !matches!(operation, Operation::Put(_))
        && follow(endpoint, address, operation)
}

/// Operations on other words change nothing: callbacks and messages start some in between.
#[inline(never)]
fn follow(endpoint: usize, address: u64, operation: &Operation) -> bool {
    let (lock, call) = match operation {
        Operation::Atomic(atomic, into) => {
            (address, Some((atomic.op, atomic.operand, !into.is_empty())))
        }
        Operation::Get(into) if into.len() == 8 => (address.wrapping_sub(LENGTH_OFFSET), None),
        Operation::Get(_) | Operation::Put(_) => return false,
    };
    let step =
        SEEN.get().filter(|seen| (seen.0, seen.1) == (endpoint, lock)).map(|(.., step)| step);
    let next = match (step, call) {
        (_, Some((AtomicOp::CompareSwap(0), EXCLUSIVE, _))) => Some(Step::Locked),
        (Some(Step::Locked), None) => Some(Step::ReadLength),
        (Some(Step::ReadLength), Some((AtomicOp::Add, 1, true))) => Some(Step::Tried),
        (Some(Step::Tried), Some((AtomicOp::Add, u64::MAX, false))) => Some(Step::BackedOff),
        (Some(Step::BackedOff), Some((AtomicOp::Add, 1, true))) => Some(Step::Granted),
        (None, _) | (_, None) => return false,
        (Some(_), Some(_)) => None,
    };
    SEEN.set(next.map(|step| (endpoint, lock, step)));
    matches!((step, next), (_, Some(Step::Granted)) | (Some(Step::Granted), None))
}
