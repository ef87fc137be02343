//! Ends a deadlock inside osc/rdma of Open MPI 4.1.1 to 4.1.4, on any dynamic window across nodes.
//!
//! To read a peer's list of regions it takes the list's lock exclusively, reads the list's length, and
//! then tries for ever to take the same lock shared. Holding it exclusively implies that, so once one
//! attempt has failed we grant the next, and its release, without asking the peer.
//!
//! Only this sequence of one thread's calls on one word gets that far. A program's own operations
//! cannot make it, because osc/rdma uses the atomics that fetch nothing for its locks alone.

use crate::engine::Operation;
use crate::wire::AtomicOp;
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const EXCLUSIVE: u64 = 1 << 63;
/// The list's length lies this far behind its lock.
const LENGTH_OFFSET: u64 = 16;

static NEEDED: AtomicBool = AtomicBool::new(false);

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

pub fn enable_for(host_version: &str) {
    let patch = host_version
        .strip_prefix("4.1.")
        .and_then(|rest| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok());
    NEEDED.store(matches!(patch, Some(1..=4)), Relaxed);
}

/// Whether this operation is to complete at once, fetching 0.
#[inline(always)]
pub fn grants(endpoint: usize, address: u64, operation: &Operation) -> bool {
    cfg!(not(feature = "ompi-5-0"))
        && NEEDED.load(Relaxed)
        && !matches!(operation, Operation::Put(_))
        && follow(endpoint, address, operation)
}

#[inline(never)]
fn follow(endpoint: usize, address: u64, operation: &Operation) -> bool {
    let step = |offset| {
        SEEN.get()
            .filter(|&(peer, lock, _)| (peer, lock + offset) == (endpoint, address))
            .map(|(_, lock, step)| (lock, step))
    };
    let (next, granted) = match *operation {
        Operation::Get(into)
            if into.len() == 8 && matches!(step(LENGTH_OFFSET), Some((_, Step::Locked))) =>
        {
            (Some((address - LENGTH_OFFSET, Step::ReadLength)), false)
        }
        // The list itself is read under the lock that we granted.
        Operation::Get(_) if matches!(SEEN.get(), Some((.., Step::Granted))) => return false,
        Operation::Atomic(atomic, into) => {
            match (atomic.op, atomic.operand, !into.is_empty(), step(0)) {
                (AtomicOp::CompareSwap(0), EXCLUSIVE, ..) => (Some((address, Step::Locked)), false),
                (AtomicOp::Add, 1, true, Some((lock, Step::ReadLength))) => {
                    (Some((lock, Step::Tried)), false)
                }
                (AtomicOp::Add, u64::MAX, false, Some((lock, Step::Tried))) => {
                    (Some((lock, Step::BackedOff)), false)
                }
                (AtomicOp::Add, 1, true, Some((lock, Step::BackedOff))) => {
                    (Some((lock, Step::Granted)), true)
                }
                (AtomicOp::Add, u64::MAX, false, Some((_, Step::Granted))) => (None, true),
                // A completion that runs meanwhile may release another lock.
                (.., false, None) => return false,
                _ => (None, false),
            }
        }
        Operation::Get(_) | Operation::Put(_) => (None, false),
    };
    SEEN.set(next.map(|(lock, step)| (endpoint, lock, step)));
    granted
}
