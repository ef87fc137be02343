//! The sender's side: starts a send, and hears what its receiver answers.

use super::communicators::Message;
use super::credit;
use super::queues::Pattern;
use super::remote::{Remote, RemoteId, Unopened};
use super::request::{Ending, Outcome, Request};
use super::sizes;
use super::state::{Protocol, Send, Stage, State};
use crate::engine::DedicatedEndpoint;
use crate::mem::{Buffer, BufferMut, is_streamed};
use crate::proto::ways::Way;
use crate::proto::wire::matching::{EAGER, Envelope, Flags, Kind, Notice};
use crate::proto::wire::{Class, Malformed};
use std::mem::MaybeUninit;
use std::time::{Duration, Instant};
use zerocopy::IntoBytes;

/// Blocking sends that are further apart than this are no burst.
const BURST_GAP: Duration = Duration::from_micros(10);

/// Where a message goes: its communicator's index, a rank there, and its tag.
#[derive(Clone, Copy)]
pub struct Address {
    pub communicator: usize,
    pub rank: usize,
    pub tag: i32,
}

impl<R: Request> State<R> {
    /// Sends a short message whole, if that needs no request.
    #[inline(always)]
    pub fn send_now(&mut self, to: Address, bytes: Buffer, is_blocking: bool) -> bool {
        let communicator = self.communicators.of_index(to.communicator);
        let envelope =
            Envelope { context: communicator.context, tag: to.tag, source: communicator.rank };
        let Some(remote) = self.remotes.get(communicator.known_remote(to.rank)) else {
            return false;
        };
        let words = envelope.words();
        let head = Buffer::from(words.as_bytes());
        let was_sent = remote.takes_eager(bytes.len())
            && (remote.endpoint.as_ref().is_some_and(|to| to.send_inline(EAGER, head, bytes))
                || remote.send_frame(head, bytes, is_blocking));
        if was_sent {
            remote.credit -= credit::charge(bytes.len());
            self.ends.count_send(bytes.len());
        }
        was_sent
    }

    /// Whether the credit for a send is lacking, although the receiver may have given some back.
    pub fn lacks_credit(&mut self, to: Address, len: usize) -> bool {
        let id = self.communicators.of_index(to.communicator).known_remote(to.rank);
        let lacks = |remote: &mut Remote| {
            remote.credit < remote.full_credit.min(2 * len + credit::reserve(remote.full_credit))
        };
        self.remotes.get(id).is_some_and(lacks)
    }

    /// Returns the remote whose queues then have to be sent, if any.
    pub fn submit(&mut self, to: Address, request: R, is_synchronous: bool) -> Option<RemoteId> {
        let communicator = self.communicators.of_index(to.communicator);
        let envelope =
            Envelope { context: communicator.context, tag: to.tag, source: communicator.rank };
        let (id, len) = (communicator.remote(to.rank, &mut self.remotes), request.size());
        self.ends.begin(&request);
        self.ends.count_send(len);
        let remote = &mut self.remotes[id];
        if !is_synchronous && remote.takes_eager(len) {
            let outcome = outcome_of(envelope, len);
            match remote.send_or_hold(envelope, &request) {
                Some(true) => {
                    self.ends.finish(request, outcome);
                    return None;
                }
                Some(false) => {
                    self.has_work = true;
                    self.held.push((request, outcome));
                    return None;
                }
                None => {}
            }
        }
        remote.sends += 1;
        let key = self.sends.insert(Send {
            request,
            envelope,
            to: id,
            protocol: Protocol::Unchosen,
            flags: Flags::empty(),
            is_synchronous,
            is_alone: true,
            sent: 0,
            wanted: len,
            stage: Stage::Queued,
            ending: Ending::Complete,
            registration: None,
        }) as u32;
        if id == RemoteId::SELF {
            self.send_to_self(key);
            return None;
        }
        remote.unopened.push_back(Unopened::Send(key));
        Some(id)
    }

    fn send_to_self(&mut self, key: u32) {
        let send @ Send { request, envelope, .. } = &self.sends[key as usize];
        let (envelope, len, ours) = (*envelope, request.size(), &mut self.remotes[RemoteId::SELF]);
        let left = ours.credit.checked_sub(credit::charge(len));
        let message = match left.filter(|_| len <= sizes::KEPT_FOR_SELF && !send.is_synchronous) {
            Some(left) => {
                let mut bytes = vec![0; len].into_boxed_slice();
                request.pack(0, (&mut *bytes).into());
                ours.credit = left;
                self.finish_send(key);
                Message::Eager(bytes)
            }
            None => Message::Offer { len: len as u64, send: key, flags: send.flags, handle: None },
        };
        self.arrive(envelope, message).expect("the envelope is ours");
    }

    pub fn finish_send(&mut self, key: u32) {
        self.end_send(key, self.sends[key as usize].ending);
    }

    pub fn end_send(&mut self, key: u32, ending: Ending) {
        let Send { request, envelope, to, registration, .. } = self.sends.remove(key as usize);
        self.remotes[to].sends -= 1;
        let outcome = Outcome { ending, ..outcome_of(envelope, request.size()) };
        match registration {
            // No peer may reach the buffer once the program has it back.
            Some(registration) => {
                self.has_work = true;
                self.exposed.push((registration, request, outcome))
            }
            None => self.ends.finish(request, outcome),
        }
    }

    pub fn receive_notice(&mut self, frame: &[u8]) -> Result<(), Malformed> {
        let Notice { from, kind, subject, amount } = Notice::decode(frame)?;
        let id = self.remotes.named(from.name());
        let (remote, amount) = (&mut self.remotes[id], amount as usize);
        let send = self.sends.get_mut(subject as usize).filter(|send| send.to == id);
        match (kind, send) {
            (Kind::Credit, _) if amount <= remote.full_credit.saturating_sub(remote.credit) => {
                remote.credit += amount
            }
            (Kind::Copied | Kind::Read, _) => {
                let way = if kind == Kind::Read { Way::Cma } else { Way::Copy };
                remote.ways.get_or_insert_default().record(subject, way, amount as u64)
            }
            (Kind::Accept, Some(send @ Send { stage: Stage::Offered, .. }))
                if (1..=send.wanted).contains(&amount) =>
            {
                (send.wanted, send.stage) = (amount, Stage::Queued);
                remote.streams.push_back(subject);
                self.remotes.list(id);
            }
            (
                Kind::Done | Kind::Cancelled,
                Some(Send { stage: Stage::Offered | Stage::AwaitsDone, .. }),
            ) => self.end_send(subject, ending_of(kind)),
            // The answer has come before we saw the last payload leave.
            (Kind::Done | Kind::Cancelled, Some(send)) if send.sent == send.wanted => {
                send.flags.remove(Flags::AWAITS_DONE);
                send.ending = ending_of(kind);
            }
            _ => return Err(Malformed::Field("notice")),
        }
        Ok(())
    }
}

/// [Packs](Request::pack) a send. Where a long copy into a ring is so much faster than many short ones, it
/// takes a detour through this core's cache.
pub fn pack_into_frame(
    endpoint: &DedicatedEndpoint,
    request: &impl Request,
    offset: usize,
    frame: BufferMut,
) -> usize {
    let is_ring = endpoint.class() == Class::Shared;
    match is_ring && is_streamed(frame.len()) && request.source().is_none() {
        true => pack_by_detour(request, offset, frame),
        false => request.pack(offset, frame),
    }
}

#[inline(never)]
fn pack_by_detour(request: &impl Request, offset: usize, frame: BufferMut) -> usize {
    let (mut detour, mut done) = ([MaybeUninit::<u8>::uninit(); sizes::DETOUR], 0);
    // SAFETY: it is ours, and only what has been packed is read.
    let detour = unsafe { BufferMut::new(detour.as_mut_ptr().cast_const().cast(), detour.len()) };
    loop {
        let room = detour.len().min(frame.len() - done);
        let len = request.pack(offset + done, detour.slice(0, room));
        frame.slice(done, len).copy_from(detour.slice(0, len));
        done += len;
        if len == 0 || done == frame.len() {
            return done;
        }
    }
}

fn ending_of(answer: Kind) -> Ending {
    if answer == Kind::Cancelled { Ending::Cancelled } else { Ending::Complete }
}

fn outcome_of(envelope: Envelope, len: usize) -> Outcome {
    let envelope = Pattern::new(envelope.source as i32, envelope.tag);
    Outcome { envelope, len, ending: Ending::Complete }
}

impl Remote {
    #[inline(always)]
    fn takes_eager(&self, len: usize) -> bool {
        len <= self.eager_limit && credit::charge(len) <= self.credit && self.unopened.is_empty()
    }

    /// A non-blocking send in a burst is refused: it is held, and so needs a request.
    #[inline(never)]
    fn send_frame(&mut self, head: Buffer, bytes: Buffer, is_blocking: bool) -> bool {
        let Some(endpoint) = &self.endpoint else { return false };
        if bytes.len() > sizes::HELD || !endpoint.is_in_burst() {
            self.burst = (0, None);
            return endpoint.send(EAGER, head, bytes);
        }
        if !is_blocking {
            return false;
        }
        let (count, last) = self.burst;
        let count = last.filter(|last| last.elapsed() < BURST_GAP).map_or(0, |_| count + 1);
        let was_sent = match count {
            sizes::BLOCKING_BURST.. => endpoint.hold(EAGER, head, bytes),
            _ => endpoint.send(EAGER, head, bytes),
        };
        self.burst = (count.min(sizes::BLOCKING_BURST), Some(Instant::now()));
        was_sent
    }

    /// Whether an eager message has left, as opposed to being held. `None` if the lane did not take it.
    fn send_or_hold(&mut self, envelope: Envelope, request: &impl Request) -> Option<bool> {
        let (endpoint, head) = (self.endpoint.as_ref()?, Buffer::from(envelope.as_bytes()));
        let may_hold = request.size() <= sizes::HELD && endpoint.is_in_burst();
        let is_held = may_hold && request.source().is_some_and(|b| endpoint.hold(EAGER, head, b));
        (is_held || self.send_eager(envelope, request)).then(|| {
            self.credit -= credit::charge(request.size());
            !is_held
        })
    }

    pub fn send_eager(&self, envelope: Envelope, request: &impl Request) -> bool {
        let endpoint = self.endpoint.as_ref().expect("it has credit");
        let (head, len) = (Buffer::from(envelope.as_bytes()), request.size());
        let mut fill = |mut frame: BufferMut| {
            let envelope = frame.take(head.len());
            assert_eq!(
                pack_into_frame(endpoint, request, 0, frame),
                len,
                "a datatype packs all of its bytes"
            );
            envelope.copy_from(head);
        };
        match request.source() {
            Some(bytes) => endpoint.send(EAGER, head, bytes),
            None => endpoint.send_packed(EAGER, head.len() + len, &mut fill),
        }
    }
}
