//! What one context has read from a shared socket for another, until that one polls.

use crate::lane::Handlers;
use crate::proto::wire::WorkerId;
use std::collections::VecDeque;

pub enum Letter {
    Frame {
        id: u8,
        frame: Vec<u8>,
    },
    /// A piece of the payload of `len` bytes that follows this frame.
    Piece {
        id: u8,
        frame: Vec<u8>,
        len: usize,
        offset: usize,
        bytes: Vec<u8>,
    },
}

/// By worker, in the order of reading.
#[derive(Default)]
pub struct Mail(Vec<VecDeque<Letter>>);

impl Mail {
    pub fn post(&mut self, to: WorkerId, letter: Letter) {
        self.0.resize_with(self.0.len().max(to.index() + 1), VecDeque::new);
        self.0[to.index()].push_back(letter);
    }

    /// Returns how many letters the worker had.
    #[inline]
    pub fn deliver(&mut self, to: WorkerId, handlers: &Handlers) -> u32 {
        let Some(letters) = self.0.get_mut(to.index()) else { return 0 };
        let count = letters.len() as u32;
        for letter in letters.drain(..) {
            match letter {
                Letter::Frame { id, frame } => handlers.deliver(id, &frame),
                Letter::Piece { id, frame, len, offset, bytes } => {
                    handlers.place(id, &frame, len, &mut |place| {
                        place.slice(offset, bytes.len()).write(&bytes)
                    });
                }
            }
        }
        count
    }
}
