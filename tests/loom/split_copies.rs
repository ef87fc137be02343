//! An origin and a target in a split copy.

use crate::model;
use crate::split_copy::{MAX_CHUNKS, SEQUENCE_END, SplitCopy};
use alloc::rc::Rc;
use alloc::vec::Vec;
use loom::cell::Cell;
use loom::sync::atomic::AtomicU64;
use loom::thread;

const CHUNKS: usize = 3;

#[derive(Default)]
struct Page {
    claims: AtomicU64,
    finished: AtomicU64,
    /// How often each chunk was copied. Loom fails a model that touches one without synchronising.
    copies: [Cell<u32>; CHUNKS],
}

impl Page {
    fn split(&self) -> SplitCopy<'_> {
        SplitCopy { claims: &self.claims, finished: &self.finished }
    }

    fn copy(&self, chunk: usize) {
        self.copies[chunk].set(self.copies[chunk].get() + 1);
    }

    /// The origin's part of an open sequence. Returns its outcome.
    fn work(&self, sequence: u64) -> bool {
        while let Some(chunk) = self.split().take_front(sequence) {
            self.copy(chunk);
        }
        loop {
            match self.split().outcome(CHUNKS) {
                Some(outcome) => return outcome,
                None => thread::yield_now(),
            }
        }
    }

    fn counts(&self) -> [u32; CHUNKS] {
        self.copies.each_ref().map(Cell::get)
    }
}

/// Starts a target, which returns the chunks that it took. It fails to copy `bad_chunk`.
fn start_target(
    page: &Rc<Page>,
    sequence: u64,
    bad_chunk: Option<usize>,
) -> thread::JoinHandle<Vec<usize>> {
    let page = page.clone();
    thread::spawn(move || {
        let copy = |&chunk: &usize| {
            page.copy(chunk);
            page.split().finish(Some(chunk) != bad_chunk);
        };
        core::iter::from_fn(|| page.split().take_back(sequence)).inspect(copy).collect()
    })
}

#[test]
fn at_the_outcome_every_chunk_has_been_copied_once_and_is_visible() {
    model(|| {
        let page = Rc::<Page>::default();
        let target = start_target(&page, 1, None);
        page.copies.iter().for_each(|count| count.set(10));
        page.split().open(1, CHUNKS);
        assert!(page.work(1));
        assert_eq!(page.counts(), [11; CHUNKS]);
        let taken = target.join().unwrap();
        assert!(taken.iter().copied().eq((CHUNKS - taken.len()..CHUNKS).rev()));
    });
}

#[test]
fn a_chunk_that_the_target_failed_to_copy_is_reported() {
    model(|| {
        let page = Rc::<Page>::default();
        page.split().open(1, CHUNKS);
        let target = start_target(&page, 1, Some(CHUNKS - 1));
        let outcome = page.work(1);
        assert_eq!(outcome, target.join().unwrap().is_empty());
    });
}

#[test]
fn a_target_with_a_stale_sequence_takes_nothing() {
    model(|| {
        let page = Rc::<Page>::default();
        page.split().open(SEQUENCE_END - 1, CHUNKS);
        assert!(page.work(SEQUENCE_END - 1));
        let target = start_target(&page, SEQUENCE_END - 1, None);
        page.split().open(0, CHUNKS);
        assert!(page.work(0));
        assert!(target.join().unwrap().is_empty());
    });
}

#[test]
fn a_slow_targets_failure_does_not_spill_into_the_next_sequence() {
    model(|| {
        let page = Rc::<Page>::default();
        page.split().open(1, CHUNKS);
        let target = start_target(&page, 1, Some(CHUNKS - 1));
        page.work(1);
        page.split().open(2, CHUNKS);
        assert!(page.work(2));
        assert_eq!(page.counts(), [2; CHUNKS]);
        target.join().unwrap();
    });
}

#[test]
fn the_most_chunks_in_the_last_sequence_keep_their_fields_apart() {
    model(|| {
        let page = Page::default();
        let (split, sequence) = (page.split(), SEQUENCE_END - 1);
        split.open(sequence, MAX_CHUNKS);
        assert_eq!(
            (split.take_front(sequence), split.take_back(sequence)),
            (Some(0), Some(MAX_CHUNKS - 1))
        );
        assert_eq!(split.outcome(MAX_CHUNKS), None);
        split.finish(true);
        assert_eq!(split.outcome(MAX_CHUNKS), Some(true));
    });
}
