//! All that matching knows. One thread at a time has it.

use super::communicators::{Communicators, Message};
use super::queues::Pattern;
use super::remote::{RemoteId, Remotes};
use super::request::{Ending, Outcome, Request};
use crate::engine::{Counter, Counters, Registration};
use crate::proto::wire::matching::{Envelope, Flags, Opening};
use crate::proto::wire::{Handle, SenderId};
use rustc_hash::FxHashMap;
use slab::Slab;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

pub struct State<R: Request> {
    pub communicators: Communicators<R>,
    pub remotes: Remotes,
    pub ends: Ends<R>,
    pub sends: Slab<Send<R>>,
    pub inbound: Slab<Inbound<R>>,
    /// Those of `inbound` that await pieces, by their sender and its number for the send.
    pub arriving: FxHashMap<(SenderId, u32), u32>,
    /// Those that are to be read, and have not been started.
    pub unread: VecDeque<(u32, Box<Handle>)>,
    /// The messages that a matched probe has removed.
    pub probed: Slab<Matched>,
    /// The sends whose frames a lane holds until the next progress.
    pub held: Vec<(R, Outcome)>,
    /// Those that have been received, and whose buffers are still registered.
    pub exposed: Vec<(Box<Registration>, R, Outcome)>,
    /// The receives that the helper thread has matched and may not unpack.
    pub postponed: Vec<(R, Matched)>,
    /// Whether it has left bytes staged for the same reason.
    pub has_staged: bool,
    /// Whether progress has more to do than to poll and to serve the remotes' queues.
    pub has_work: bool,
}

/// A message that has left the queue of unexpected ones, or never was in it.
pub struct Matched {
    pub envelope: Pattern,
    pub from: RemoteId,
    pub message: Message,
}

pub struct Send<R> {
    pub request: R,
    pub envelope: Envelope,
    pub to: RemoteId,
    pub protocol: Protocol,
    pub flags: Flags,
    pub is_synchronous: bool,
    /// Whether no other long message was under way when it opened.
    pub is_alone: bool,
    /// The bytes that have gone in pieces, and how many will.
    pub sent: usize,
    pub wanted: usize,
    pub stage: Stage,
    pub ending: Ending,
    pub registration: Option<Box<Registration>>,
}

impl<R: Request> Send<R> {
    /// `send` is its number.
    pub fn opening(&self, send: u32) -> Opening {
        let Self { envelope, flags, .. } = *self;
        Opening { envelope, len: self.request.size() as u64, send, flags, padding: [0; 3] }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    /// It is chosen once the send is first in line, by the credit that there is then.
    Unchosen,
    Eager,
    Stream,
    Offer,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// It is in one of its remote's queues.
    Queued,
    Offered,
    AwaitsDone,
}

/// A message that comes in pieces, or is read.
pub struct Inbound<R> {
    pub envelope: Pattern,
    pub from: RemoteId,
    pub send: u32,
    pub flags: Flags,
    /// The message's length, and the bytes that are coming of it.
    pub len: usize,
    pub expected: usize,
    pub arrived: usize,
    /// The last of the arrived bytes, which the receive has not got. Room for a payload may follow them.
    pub staged: Vec<u8>,
    /// The length of the payload that is being read, and whether its place is in `staged`.
    pub payload: Option<(usize, bool)>,
    pub sink: Sink<R>,
    /// What goes back to the sender at the end.
    pub charge: usize,
    /// When it was matched, if it is to be timed.
    pub began: Option<Instant>,
}

pub enum Sink<R> {
    Unmatched,
    Receive(R),
    /// Its send has been cancelled or its communicator freed.
    Discard,
}

/// Ends requests.
pub struct Ends<R: Request> {
    pub finished: R::Finished,
    /// How many unfinished requests are [unattended](Request::is_unattended).
    pub unattended: usize,
    pub is_on_helper: bool,
    pub counters: Arc<Counters>,
}

impl<R: Request> Ends<R> {
    #[inline(always)]
    pub fn begin(&mut self, request: &R) {
        self.unattended += usize::from(request.is_unattended());
    }

    #[inline(always)]
    pub fn finish(&mut self, request: R, outcome: Outcome) {
        if request.is_unattended() {
            self.unattended -= 1;
            self.counters.add(Counter::HelperFinished, self.is_on_helper.into());
        }
        request.finish(outcome, &mut self.finished);
    }

    /// The receive has all that it has room for of a message of `len` bytes.
    #[inline(always)]
    pub fn finish_receive(&mut self, receive: R, envelope: Pattern, len: usize) {
        let ending = if len > receive.size() { Ending::Truncated } else { Ending::Complete };
        let outcome = Outcome { envelope, len: len.min(receive.size()), ending };
        self.counters.add(Counter::Matches, 1);
        self.finish(receive, outcome);
    }

    /// Whether this thread may pack or unpack a request.
    #[inline(always)]
    pub fn may_touch(&self, request: &R) -> bool {
        !(self.is_on_helper && request.needs_program())
    }

    #[inline(always)]
    pub fn count_send(&self, len: usize) {
        self.counters.add(Counter::Sends, 1);
        self.counters.add(Counter::SendBytes, len);
    }
}

impl<R: Request> State<R> {
    pub fn new(remotes: Remotes, counters: Arc<Counters>) -> Self {
        let (communicators, sends, inbound, arriving, unread, probed, held, postponed, finished) =
            Default::default();
        Self {
            communicators,
            remotes,
            ends: Ends { finished, unattended: 0, is_on_helper: false, counters },
            sends,
            inbound,
            arriving,
            unread,
            probed,
            held,
            exposed: Vec::new(),
            postponed,
            has_staged: false,
            has_work: false,
        }
    }

    /// Whether something should go on while the program computes.
    #[inline(always)]
    pub fn wants_helper(&self) -> bool {
        self.ends.unattended > 0 || self.remotes.has_unsent()
    }
}
