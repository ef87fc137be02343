//! Memory that neighbours have mapped: a window's locks, its flushes, OpenSHMEM's fence, and regions for cma.

use crate::locks::Locks;
use crate::proto::wire::window::Lock;
use crate::shown::Shown;
use crate::{model, ordering, two_ranks, wait_until};
use loom::cell::Cell;
use loom::sync::atomic::AtomicU64;
use loom::sync::atomic::Ordering::Relaxed;

#[derive(Default)]
struct Window {
    locks: Locks,
    data: Cell<u64>,
    /// Words that one rank puts while the other gets them.
    flags: [AtomicU64; 2],
}

impl Window {
    fn add_one(&self) {
        self.data.set(self.data.get() + 1);
    }

    fn epoch(&self, lock: Lock, work: impl FnOnce()) {
        wait_until(|| self.locks.try_lock(lock));
        work();
        self.locks.unlock(lock);
    }
}

#[test]
fn an_exclusive_epoch_overlaps_no_other() {
    model(|| {
        let (window, _) = two_ranks(|window: &Window, rank| {
            if rank == 1 {
                window.epoch(Lock::Shared, || assert!(window.data.get() <= 1));
            }
            window.epoch(Lock::Exclusive, || window.add_one());
        });
        assert_eq!(window.data.get(), 2);
    });
}

#[test]
fn accumulates_lose_no_update() {
    model(|| {
        let (window, _) =
            two_ranks(|window: &Window, _| window.locks.accumulate(true, || window.add_one()));
        assert_eq!(window.data.get(), 2);
    });
}

#[test]
fn of_two_ranks_that_put_flush_and_get_one_sees_the_other() {
    model(|| {
        let (_, seen) = two_ranks(|window: &Window, rank| {
            window.flags[rank].store(1, Relaxed);
            ordering::complete();
            window.flags[1 - rank].load(Relaxed)
        });
        assert_ne!(seen, [0, 0]);
    });
}

#[test]
fn a_flag_that_was_put_after_a_fence_shows_the_data_before_it() {
    model(|| {
        two_ranks(|window: &Window, rank| {
            if rank == 0 {
                window.add_one();
                ordering::publish();
                window.flags[0].store(1, Relaxed);
                ordering::complete_if_weak();
            } else {
                wait_until(|| window.flags[0].load(Relaxed) == 1);
                ordering::observe();
                assert_eq!(window.data.get(), 1);
            }
        });
    });
}

#[test]
fn a_region_that_is_allowed_holds_its_bytes() {
    model(|| {
        let (window, _) = two_ranks(|window: &Window, rank| {
            let word = Shown(&window.flags[0]);
            if rank == 0 {
                window.add_one();
                word.show(7, false);
            } else {
                wait_until(|| word.allows(7, false));
                assert_eq!((window.data.get(), word.allows(7, true)), (1, false));
            }
        });
        Shown(&window.flags[0]).hide();
        assert!(!Shown(&window.flags[0]).allows(7, false));
    });
}
