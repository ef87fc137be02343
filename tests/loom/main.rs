//! The protocols that run through shared memory, under every interleaving and under the weak order of memory that
//! Arm has and qemu hides.
//!
//! Their source is compiled here with `loom` in the place of `std`, so the model needs no second build of the
//! library. Loom fails a model that touches a `Cell` without synchronising.

#![no_std]

extern crate alloc;
extern crate loom as std;

#[path = "../../src/window/locks.rs"]
mod locks;
#[path = "../../src/mem/ordering.rs"]
mod ordering;
#[path = "../../src/ring/protocol.rs"]
mod ring;
#[path = "../../src/engine/mr/shown.rs"]
mod shown;
#[path = "../../src/coll/slot.rs"]
mod slot;
#[path = "../../src/engine/rma/split_copy.rs"]
mod split_copy;

mod links;
mod rings;
mod split_copies;
mod windows;

use alloc::rc::Rc;
use btl_uct::proto;
use loom::thread;

/// Tries every schedule with up to two preemptions, or as many as `LOOM_MAX_PREEMPTIONS` says.
fn model(run: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(2);
    builder.check(run);
}

/// Runs `rank` as ranks 0 and 1 on memory that they share. Returns that, and their results.
fn two_ranks<T: Default + 'static, R: 'static>(rank: fn(&T, usize) -> R) -> (Rc<T>, [R; 2]) {
    let shared = Rc::<T>::default();
    let theirs = shared.clone();
    let second = thread::spawn(move || rank(&theirs, 1));
    let results = [rank(&shared, 0), second.join().unwrap()];
    (shared, results)
}

fn wait_until(holds: impl Fn() -> bool) {
    while !holds() {
        thread::yield_now();
    }
}
