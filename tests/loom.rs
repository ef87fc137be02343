//! The interleavings of an origin and a target in a split copy, and of the two ends of a ring, whose
//! reader may be the helper thread on its way to sleep.
//!
//! Their source is compiled here with `loom` in the place of `std`, so the model needs no
//! second build of the library and runs with the other tests.

#![no_std]

extern crate alloc;
extern crate loom as std;

#[path = "../src/ring/protocol.rs"]
mod ring;
#[path = "../src/engine/rma/split_copy.rs"]
mod split_copy;

use alloc::rc::Rc;
use alloc::vec::Vec;
use loom::cell::Cell;
use loom::sync::atomic::{AtomicU64, Ordering};
use loom::sync::{Condvar, Mutex};
use loom::thread;
use ring::Words;
use split_copy::{MAX_CHUNKS, SEQUENCE_END, SplitCopy};

const CHUNKS: usize = 3;

/// Tries every schedule with up to two preemptions, or as many as `LOOM_MAX_PREEMPTIONS` says.
fn model(run: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(2);
    builder.check(run);
}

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

/// A ring so small that three frames fill it.
struct Tiny(Vec<AtomicU64>);

impl Words for Tiny {
    const SIZE: usize = 128;
    const ASLEEP: usize = Self::SIZE + 8;

    fn load(&self, offset: usize, order: Ordering) -> u64 {
        self.0[offset / 8].load(order)
    }

    fn store(&self, offset: usize, value: u64, order: Ordering) {
        self.0[offset / 8].store(value, order);
    }

    fn swap(&self, offset: usize, value: u64, order: Ordering) -> u64 {
        self.0[offset / 8].swap(value, order)
    }

    fn fence(order: Ordering) {
        loom::sync::atomic::fence(order);
    }
}

impl Tiny {
    fn new() -> Rc<Self> {
        Rc::new(Self((0..=Self::ASLEEP / 8).map(|_| AtomicU64::new(0)).collect()))
    }
}

#[test]
fn a_ring_delivers_each_frame_whole_and_in_order_across_a_wrap() {
    const FRAMES: u8 = 5;
    const LEN: usize = Tiny::LONGEST;
    model(|| {
        let words = Tiny::new();
        let theirs = words.clone();
        let writing = thread::spawn(move || {
            let (writer, mut sent) = (ring::Writer::default(), 0);
            while sent < FRAMES {
                let Some(offset) = writer.reserve(&*theirs, LEN) else {
                    thread::yield_now();
                    continue;
                };
                theirs.store(offset + LEN - 8, 100 + u64::from(sent), Ordering::Relaxed);
                writer.commit(&*theirs, sent, LEN);
                writer.claim(&*theirs, Tiny::SIZE);
                sent += 1;
            }
        });
        let (reader, mut got) = (ring::Reader::default(), 0);
        while got < FRAMES {
            if reader.is_idle(&*words) {
                thread::yield_now();
                continue;
            }
            match reader.peek(&*words) {
                ring::Next::Frame { id, offset, len } => {
                    let last = words.load(offset + len - 8, Ordering::Relaxed);
                    assert_eq!((id, len, last), (got, LEN, 100 + u64::from(got)));
                    reader.release(&*words, len);
                    got += 1;
                }
                next => {
                    assert_eq!(next, ring::Next::Nothing);
                    thread::yield_now();
                }
            }
        }
        writing.join().unwrap();
    });
}

/// UCT's queue, as far as it wakes a reader: a frame sent to it ends the present or the next sleep.
#[derive(Default)]
struct Queue {
    has_frame: Mutex<bool>,
    arrived: Condvar,
}

impl Queue {
    fn send(&self) {
        *self.has_frame.lock().unwrap() = true;
        self.arrived.notify_one();
    }

    fn sleep(&self) {
        let mut has_frame = self.has_frame.lock().unwrap();
        while !*has_frame {
            has_frame = self.arrived.wait(has_frame).unwrap();
        }
        *has_frame = false;
    }
}

/// Loom fails a schedule in which the helper sleeps for ever, as it does without either fence.
#[test]
fn the_helper_never_sleeps_through_a_frame() {
    const FRAMES: u8 = 2;
    model(|| {
        let (words, queue) = (Tiny::new(), Rc::<Queue>::default());
        let (theirs, their_queue) = (words.clone(), queue.clone());
        let origin = thread::spawn(move || {
            let writer = ring::Writer::default();
            for id in 0..FRAMES {
                writer.reserve(&*theirs, 8).expect("both frames fit");
                writer.commit(&*theirs, id, 8);
                if writer.should_wake(&*theirs) {
                    their_queue.send();
                }
            }
        });
        // The steps of the helper's `look_in`.
        let (reader, mut got) = (ring::Reader::default(), 0);
        loop {
            reader.arm(&*words, false);
            while let ring::Next::Frame { id, len, .. } = reader.peek(&*words) {
                assert_eq!(id, got);
                reader.release(&*words, len);
                got += 1;
            }
            if got == FRAMES {
                break;
            }
            if reader.arm(&*words, true) {
                queue.sleep();
            }
        }
        origin.join().unwrap();
    });
}
