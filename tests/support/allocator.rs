//! A global allocator that counts for each thread, so that tests beside each other do not interfere.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

/// What malloc adds to a block, at most.
const OVERHEAD: isize = 24;

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub allocations: usize,
    /// Allocated and not freed, with malloc's share.
    pub bytes: isize,
}

thread_local! {
    static USAGE: Cell<Usage> = const { Cell::new(Usage { allocations: 0, bytes: 0 }) };
}

/// What this thread allocates during `work`.
pub fn usage_of(work: impl FnOnce()) -> Usage {
    let before = USAGE.get();
    work();
    let after = USAGE.get();
    Usage { allocations: after.allocations - before.allocations, bytes: after.bytes - before.bytes }
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let Usage { allocations, bytes } = USAGE.get();
        let bytes = bytes + layout.size() as isize + OVERHEAD;
        USAGE.set(Usage { allocations: allocations + 1, bytes });
        // SAFETY: passed on from the caller.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let usage = USAGE.get();
        USAGE.set(Usage { bytes: usage.bytes - layout.size() as isize - OVERHEAD, ..usage });
        // SAFETY: passed on from the caller.
        unsafe { System.dealloc(block, layout) }
    }
}
