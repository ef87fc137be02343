//! The two ends of a link of coll/uct, with one bank each way.

use crate::slot::{Slot, Taken};
use crate::{model, two_ranks, wait_until};
use loom::cell::Cell;
use loom::sync::atomic::AtomicU64;

#[derive(Default)]
struct Inbox {
    words: [AtomicU64; 3],
    bank: Cell<u64>,
}

impl Inbox {
    fn slot(&self) -> Slot<'_> {
        Slot { stamp: &self.words[0], taken: &self.words[1] }
    }

    fn taken(&self) -> Taken<'_> {
        Taken(&self.words[2])
    }

    fn send(&self, piece: u64, taken: u64) {
        self.bank.set(100 + piece);
        self.slot().publish(piece, taken);
    }

    /// Returns how many pieces the sender had taken.
    fn receive(&self, piece: u64) -> u64 {
        wait_until(|| self.slot().stamp() == piece);
        assert_eq!(self.bank.get(), 100 + piece);
        let theirs = self.slot().taken();
        self.taken().set(piece);
        theirs
    }
}

#[test]
fn a_bank_is_filled_again_only_once_it_has_been_read() {
    model(|| {
        two_ranks(|inbox: &Inbox, rank| {
            for piece in 1..=3 {
                if rank == 0 {
                    wait_until(|| inbox.taken().get() == piece - 1);
                    inbox.send(piece, 0);
                } else {
                    inbox.receive(piece);
                }
            }
        });
    });
}

#[test]
fn an_answer_frees_the_bank_of_its_question() {
    model(|| {
        two_ranks(|inboxes: &[Inbox; 2], rank| {
            for piece in 1..=2 {
                if rank == 0 {
                    inboxes[1].send(piece, piece - 1);
                    assert_eq!(inboxes[0].receive(piece), piece);
                } else {
                    assert_eq!(inboxes[1].receive(piece), piece - 1);
                    inboxes[0].send(piece, piece);
                }
            }
        });
    });
}
