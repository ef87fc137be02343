//! The two ends of a ring, whose reader may be the helper thread on its way to sleep.

use crate::model;
use crate::ring::{self, Words};
use alloc::rc::Rc;
use alloc::vec::Vec;
use loom::sync::atomic::{AtomicU64, Ordering};
use loom::sync::{Condvar, Mutex};
use loom::thread;

/// A ring so small that three frames fill it.
struct Tiny(Vec<AtomicU64>);

impl Words for Tiny {
    const SIZE: usize = 128;
    const CLOSED: usize = Self::SIZE + 8;
    const ASLEEP: usize = Self::SIZE + 16;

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

#[test]
fn a_ring_has_not_ended_before_its_last_frame_is_read() {
    model(|| {
        let words = Tiny::new();
        let theirs = words.clone();
        let writing = thread::spawn(move || {
            let writer = ring::Writer::default();
            writer.reserve(&*theirs, 8).expect("it fits");
            writer.commit(&*theirs, 0, 8);
            theirs.close();
        });
        let reader = ring::Reader::default();
        assert!(!reader.has_ended(&*words));
        writing.join().unwrap();
        reader.release(&*words, 8);
        assert!(reader.has_ended(&*words));
    });
}
