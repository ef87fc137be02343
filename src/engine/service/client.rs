//! The replies that the service owes one origin, in the order of its requests.

use crate::engine::port::Link;
use crate::uct::{Remote, Span};
use crate::wire::{Refusal, Replies, id};
use std::collections::VecDeque;
use std::rc::Rc;
use zerocopy::IntoBytes;

pub struct Client {
    pub link: Rc<Link>,
    session: u32,
    /// The reply that is being put together: a count of requests, and what they fetched.
    finished: u32,
    fetched: Vec<u8>,
    /// What the link had no room for. The origin's window bounds it.
    backlog: VecDeque<Reply>,
    pub refused: bool,
    pub listed: bool,
}

enum Reply {
    Frame { id: u8, bytes: Vec<u8> },
    Push { from: Span, to: u64 },
}

impl Client {
    pub fn new(link: Rc<Link>, session: u32) -> Self {
        Self {
            link,
            session,
            finished: 0,
            fetched: Vec::new(),
            backlog: VecDeque::new(),
            refused: false,
            listed: false,
        }
    }

    /// The most that one request may fetch.
    #[inline]
    pub fn room(&self) -> usize {
        self.link.frame - size_of::<Replies>()
    }

    #[inline]
    pub fn finish(&mut self) {
        self.finished += 1;
    }

    #[inline]
    pub fn finish_with(&mut self, fetched: &[u8]) {
        let goes_alone = fetched.len() > crate::engine::tuning::SMALL;
        if goes_alone || self.fetched.len() + fetched.len() > self.room() {
            self.seal();
        }
        if goes_alone {
            self.send(
                id::REPLIES,
                Replies { session: self.session, finished: 1 }.as_bytes(),
                fetched,
            );
        } else {
            self.fetched.extend_from_slice(fetched);
            self.finish();
        }
    }

    /// The bytes and the reply take one socket, so the origin has the bytes when the reply comes.
    pub fn finish_by_pushing(&mut self, from: Span, to: u64) {
        self.seal();
        self.backlog.push_back(Reply::Push { from, to });
        self.drain();
        self.finish();
    }

    pub fn refuse(&mut self, address: u64, len: usize) {
        self.seal();
        self.send(
            id::REFUSAL,
            Refusal { session: self.session, len: len as u32, address }.as_bytes(),
            &[],
        );
        self.refused = true;
    }

    /// Sends the reply that is being put together.
    #[inline]
    pub fn seal(&mut self) {
        if self.finished > 0 {
            let header =
                Replies { session: self.session, finished: std::mem::take(&mut self.finished) };
            let mut fetched = std::mem::take(&mut self.fetched);
            self.send(id::REPLIES, header.as_bytes(), &fetched);
            fetched.clear();
            self.fetched = fetched;
        }
    }

    #[inline]
    fn send(&mut self, id: u8, head: &[u8], body: &[u8]) {
        if !(self.backlog.is_empty() && self.link.post(|endpoint| endpoint.send(id, head, body))) {
            self.backlog.push_back(Reply::Frame { id, bytes: [head, body].concat() });
        }
    }

    #[inline]
    pub fn owes(&self) -> bool {
        !self.backlog.is_empty()
    }

    pub fn drain(&mut self) {
        while let Some(reply) = self.backlog.front() {
            let posted = self.link.post(|endpoint| match reply {
                Reply::Frame { id, bytes } => endpoint.send(*id, bytes, &[]),
                Reply::Push { from, to } => {
                    endpoint.put(*from, None, Remote { address: *to, key: None })
                }
            });
            if !posted && self.link.failure().is_none() {
                return;
            }
            self.backlog.pop_front();
        }
    }
}
