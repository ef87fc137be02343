//! What an origin keeps for a target that it has touched: whether it may send, and what it awaits.

use super::error::{Error, Result};
use super::exposure::Exposure;
use super::memory::Memory;
use super::request::Request;
use crate::engine::{self, Channel, Context, Peer, RecordMark, Rma, Scope, SendMode};
use crate::mem::{Buffer, Combine, Layout, LentMut};
use crate::proto::wire::window::{self as wire, Encoded, Envelope, Lock, Offer, Reply};
use crate::proto::wire::{Handle, Malformed};
use slab::Slab;
use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::ThreadId;
use std::time::{Duration, Instant};

/// The fetched bytes that may be unanswered. The target copies what it cannot send at once.
const CREDITS: usize = 1 << 20;
/// The pause before a busy lock is tried again doubles from the first to the second.
const RETRY: [Duration; 2] = [Duration::from_micros(1), Duration::from_micros(256)];
/// Nobody knows who holds a lock. So once a rank is lost, a lock that stays busy for this long is given up.
const STUCK: Duration = Duration::from_secs(1);
/// What a peer sent before it ended may come after the news of its end, on another connection.
const LAST_WORDS: Duration = Duration::from_millis(100);

/// What stands between an operation and its target. An epoch takes it from `Closed` to one of the other
/// states, and its end takes it back.
///
/// | From | To | When |
/// |---|---|---|
/// | `NeedsPost` | `Open` | The target's post has come. The kept requests follow |
/// | `NeedsLock` | `Open` | The CPU has taken a mapped target's lock |
/// | `NeedsLock` | `Asked` | A call needs the lock, or no more requests can be kept |
/// | `Asked` | `Open` | The service has granted the lock, and carried out the kept requests |
/// | `Asked` | `Open` | The last reply to an unlock has come. The lock was granted and released |
/// | `Asked` | `NeedsLock` | The lock was busy, and the service has skipped them |
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gate {
    Open,
    /// It is in no epoch yet.
    Closed,
    /// Requests are kept until the post has come.
    NeedsPost,
    /// Requests are kept, and leave in one frame with the lock's.
    NeedsLock,
    /// That frame has left.
    Asked,
}

pub struct Target {
    pub gate: Gate,
    /// The lock of its epoch, whether or not it is granted yet.
    pub lock: Option<Lock>,
    /// The thread that called for that lock, if there are several.
    pub locker: Option<ThreadId>,
    pub rank: usize,
    pub peer: Arc<Peer>,
    pub handle: Handle,
    pub unit: isize,
    /// `Some` if the CPU reaches it.
    pub memory: Option<Arc<Memory>>,
    pub has_native_atomics: bool,
    /// See [`Rma::direct_from`].
    pub direct_from: usize,
    pub direct: Direct,
    /// Whether a request has been made since the last that is answered.
    pub is_dirty: bool,
    /// Whether an epoch has ended with unanswered requests, which the engine's own paths could overtake.
    pub is_stale: bool,
    /// How many requests have wanted an answer: so far, and up to the last one that fetches.
    pub asked: u64,
    pub last_fetch: u64,
    pub fetches: Slab<Fetch>,
    pub envelope: Envelope,
    awaited: VecDeque<Awaited>,
    credits_used: usize,
    /// The requests that are kept until the gate opens.
    guarded: Vec<u8>,
    /// Whether the lock's request also releases it, after the kept requests.
    is_unlocking: bool,
    /// The last request, if [`Self::append`] added it to the open frame and no call has sent that.
    pub last_request: Option<RecordMark>,
    /// Whether a thread is in the call that ends its epoch.
    pub is_ending: bool,
    /// When the lock was first found busy.
    busy_since: Option<Instant>,
    /// When to try a busy lock again, and the pause before that.
    retry: Option<(Instant, Duration)>,
    /// An access that the target refused, and no call has reported.
    refusal: Option<Box<Error>>,
    failure: Option<(Arc<engine::Error>, Instant)>,
}

/// The operations that the engine carries by itself.
#[derive(Default)]
pub struct Direct {
    pub scope: Option<Arc<Scope>>,
    pub started: u64,
    pub flushed: u64,
}

impl Direct {
    #[inline(always)]
    pub fn is_flushed(&self) -> bool {
        self.flushed == self.started
    }
}

pub enum Awaited {
    /// Takes all that the request fetches, which may be nothing.
    Bytes(LentMut),
    /// Packed bytes of one of the target's `fetches`.
    Part { fetch: usize, offset: usize, len: usize },
}

/// An operation whose result comes in parts.
pub struct Fetch {
    pub into: LentMut,
    pub layout: Layout,
    /// Stores elements that have a gap inside.
    pub replace: Option<Combine>,
    pub unanswered: usize,
    pub request: Option<Request>,
}

impl Target {
    /// Replies quote its `number`.
    pub fn new(
        number: usize,
        rank: usize,
        peer: Arc<Peer>,
        offer: &Offer,
        memory: Option<Arc<Memory>>,
    ) -> Self {
        let handle = offer.handle;
        Self {
            gate: Gate::Closed,
            lock: None,
            locker: None,
            rank,
            direct_from: if handle.len == 0 {
                usize::MAX
            } else {
                Rma::direct_from(&peer, &handle)
            },
            peer,
            handle,
            unit: offer.unit as isize,
            memory,
            has_native_atomics: offer.flags & Offer::NATIVE_ATOMICS != 0,
            direct: Direct::default(),
            is_dirty: false,
            is_stale: false,
            asked: 0,
            last_fetch: 0,
            fetches: Slab::new(),
            envelope: Envelope { window: handle.region, target: number as u32 },
            awaited: VecDeque::new(),
            credits_used: 0,
            guarded: Vec::new(),
            is_unlocking: false,
            last_request: None,
            is_ending: false,
            busy_since: None,
            retry: None,
            refusal: None,
            failure: None,
        }
    }

    #[inline]
    pub fn begin_epoch(&mut self, lock: Option<Lock>) {
        (self.lock, self.gate) = (lock, if lock.is_some() { Gate::NeedsLock } else { Gate::Open });
    }

    #[inline]
    pub fn end_epoch(&mut self) {
        (self.lock, self.gate) = (None, Gate::Closed);
        self.is_stale = self.is_dirty || !self.awaited.is_empty();
        (self.is_unlocking, self.is_ending, self.retry, self.busy_since) =
            (false, false, None, None);
        self.guarded.clear();
    }

    /// Does what can be done without waiting. True once the gate is open.
    #[inline]
    pub fn open_gate(&mut self, context: &Context, own: &Exposure) -> Result<bool> {
        let is_open = match (self.gate, self.lock, &self.memory) {
            (Gate::Open, ..) => return Ok(true),
            (Gate::NeedsPost, ..) => own.posts.take(self.rank),
            (Gate::NeedsLock, Some(lock), Some(memory)) => memory.try_lock(lock),
            (Gate::NeedsLock, Some(lock), None) => {
                return self.ask_for(lock, context).map(|()| false);
            }
            (Gate::Asked, ..) => return self.check().map(|()| false),
            _ => return Error::NoEpoch(self.rank).raise(),
        };
        if is_open {
            self.gate = Gate::Open;
            if self.has_guarded() {
                let (channel, kept) =
                    (context.channel(&self.peer), Buffer::from(&self.guarded[..]));
                channel.append(kept.len(), |frame| kept.append_to(frame));
                channel.send(SendMode::Aggregate);
                self.guarded.clear();
            }
            return Ok(true);
        }
        if self.gate == Gate::NeedsLock {
            self.busy_since.get_or_insert_with(Instant::now);
            self.check()?;
        }
        self.check_while_listening(context, own).map(|()| false)
    }

    #[inline]
    fn ask_for(&mut self, lock: Lock, context: &Context) -> Result {
        self.check()?;
        // An unlock that finds its epoch unused does not wait, so nobody may ask behind its back.
        let is_wanted = !self.is_ending || self.is_unlocking || self.has_guarded();
        if is_wanted && self.retry.is_none_or(|(time, _)| Instant::now() >= time) {
            let request = wire::Request::Lock {
                lock,
                guarded: self.guarded.len() as u32,
                releases: self.is_unlocking,
            };
            let (head, channel) = (self.encode(request, false), context.channel(&self.peer));
            channel.send_parts(&head.bytes[..head.len], self.guarded[..].into());
            self.gate = Gate::Asked;
        }
        Ok(())
    }

    #[inline(always)]
    pub fn keeps_requests(&self) -> bool {
        matches!(self.gate, Gate::NeedsLock | Gate::NeedsPost)
    }

    /// Has the target release the lock: after the kept requests, if the lock has not been asked for.
    #[inline(always)]
    pub fn ask_for_unlock(&mut self, channel: &Channel, lock: Lock) {
        if self.gate == Gate::NeedsLock {
            self.is_unlocking = true;
            self.expect(Awaited::Bytes(LentMut::EMPTY));
        } else {
            self.ask(channel, wire::Request::Unlock(lock));
        }
    }

    #[inline]
    pub fn has_guarded(&self) -> bool {
        !self.guarded.is_empty()
    }

    /// Whether a request of `len` bytes can be kept. All that are must fit in one frame, with a lock and a
    /// flush.
    pub fn can_guard(&self, channel: &Channel, len: usize) -> bool {
        self.keeps_requests()
            && self.guarded.len() + len + 2 * wire::Request::LONGEST <= channel.max_record()
    }

    #[inline(always)]
    pub fn has_credit(&self) -> bool {
        self.credits_used < CREDITS
    }

    #[inline(always)]
    pub fn encode(&self, request: wire::Request, wants_reply: bool) -> Encoded {
        request.encode(self.envelope, wants_reply)
    }

    /// Has `append` add a request of at most `len` bytes, which is kept if the gate says so.
    #[inline(always)]
    pub fn append(&mut self, channel: &Channel, len: usize, append: impl FnOnce(&mut Vec<u8>)) {
        if self.keeps_requests() {
            append(&mut self.guarded);
            self.last_request = None;
        } else {
            self.last_request = Some(channel.append(len, append));
        }
    }

    /// Sends the open frame, after which its last request cannot be amended.
    #[inline(always)]
    pub fn send_now(&mut self, channel: &Channel) {
        channel.send(SendMode::Now);
        self.last_request = None;
    }

    /// Has the target answer once all requests so far are done. If it can, the last of them asks.
    #[inline(always)]
    pub fn ask_for_flush(&mut self, channel: &Channel) {
        match self.last_request.take() {
            Some(last) if channel.amend(last, Encoded::ask_for_reply) => {
                self.expect(Awaited::Bytes(LentMut::EMPTY))
            }
            _ => self.ask(channel, wire::Request::Flush),
        }
    }

    /// Adds a request that has no data, and wants an answer.
    #[inline(always)]
    pub fn ask(&mut self, channel: &Channel, request: wire::Request) {
        let encoded = self.encode(request, true);
        self.append(
            channel,
            encoded.len,
            #[inline(always)]
            |frame| encoded.append_to(frame),
        );
        self.expect(Awaited::Bytes(LentMut::EMPTY));
    }

    /// Notes that the last request will be answered.
    #[inline(always)]
    pub fn expect(&mut self, awaited: Awaited) {
        (self.asked, self.is_dirty) = (self.asked + 1, false);
        if awaited.len() > 0 {
            self.credits_used += awaited.len();
            self.last_fetch = self.asked;
        }
        self.awaited.push_back(awaited);
    }

    #[inline(always)]
    pub fn answered(&self) -> u64 {
        self.asked - self.awaited.len() as u64
    }

    /// Whether its lock has been busy for so long that its holder may be gone.
    pub fn is_stuck(&self) -> bool {
        self.gate == Gate::NeedsLock && self.busy_since.is_some_and(|since| since.elapsed() > STUCK)
    }

    #[inline(always)]
    pub fn is_lost(&self) -> bool {
        self.failure.is_some()
    }

    /// Fails if the peer is lost.
    #[inline(always)]
    pub fn check(&self) -> Result {
        self.failure.as_ref().map_or(Ok(()), |(error, _)| Err(claim(&self.peer, error.clone())))
    }

    /// The same, while we wait for something that the peer sends unasked. The engine notices the loss only
    /// of a peer that it has a channel to.
    #[inline]
    pub fn check_while_listening(&mut self, context: &Context, own: &Exposure) -> Result {
        if self.is_own(own) {
            return Ok(());
        }
        let channel = context.channel(&self.peer);
        match (&self.failure, channel.failure()) {
            (Some((_, since)), _) if since.elapsed() > LAST_WORDS => return self.check(),
            (None, Some(error)) => self.lose(error),
            _ => {}
        }
        Ok(())
    }

    #[inline]
    pub fn is_own(&self, own: &Exposure) -> bool {
        self.memory.as_ref().is_some_and(|memory| Arc::ptr_eq(memory, &own.memory))
    }

    #[inline(always)]
    pub fn take_refusal(&mut self) -> Result {
        self.refusal.take().map_or(Ok(()), Err)
    }

    #[inline(always)]
    pub fn has_refusal(&self) -> bool {
        self.refusal.is_some()
    }

    /// Whether no reply can come for it any more.
    pub fn is_idle(&self) -> bool {
        self.awaited.is_empty() && self.failure.is_none()
    }

    #[inline(always)]
    pub fn receive(&mut self, reply: Reply) -> std::result::Result<(), Malformed> {
        match reply {
            _ if self.failure.is_some() => {}
            Reply::Done(fetched) => match self.take_awaited()? {
                awaited if awaited.len() != fetched.len() => {
                    return Err(Malformed::Field("length"));
                }
                Awaited::Bytes(into) if into.is_empty() => {}
                Awaited::Bytes(into) => into.buffer().write(fetched),
                Awaited::Part { fetch, offset, len } => {
                    self.fetches[fetch].store(offset, fetched.into());
                    self.finish_part(fetch, len);
                }
            },
            Reply::Granted | Reply::Busy if self.gate != Gate::Asked => {
                return Err(Malformed::Field("lock"));
            }
            Reply::Granted => {
                (self.gate, self.retry) = (Gate::Open, None);
                self.guarded.clear();
            }
            Reply::Busy => {
                self.busy_since.get_or_insert_with(Instant::now);
                let pause = self.retry.map_or(RETRY[0], |(_, last)| RETRY[1].min(2 * last));
                (self.gate, self.retry) = (Gate::NeedsLock, Some((Instant::now() + pause, pause)));
            }
            Reply::Refused { offset, len, answers } => {
                let awaited = answers.then(|| self.take_awaited()).transpose()?;
                self.refuse(Error::Unattached { rank: self.rank, address: offset, len }, awaited);
            }
        }
        // A lock that is released at once has no reply of its own.
        if self.is_unlocking && self.awaited.is_empty() {
            self.gate = Gate::Open;
        }
        Ok(())
    }

    #[inline(always)]
    fn take_awaited(&mut self) -> std::result::Result<Awaited, Malformed> {
        let awaited = self.awaited.pop_front().ok_or(Malformed::Field("reply"))?;
        self.credits_used -= awaited.len();
        Ok(awaited)
    }

    /// The error goes to the access's request, or else to the next call that waits for this target.
    #[cold]
    fn refuse(&mut self, error: Error, awaited: Option<Awaited>) {
        let mut request = None;
        if let Some(Awaited::Part { fetch, len, .. }) = awaited {
            request = self.fetches[fetch].request.clone();
            self.finish_part(fetch, len);
        }
        match request {
            Some(request) => request.fail(error),
            None => _ = self.refusal.get_or_insert(error.into()),
        }
    }

    fn finish_part(&mut self, fetch: usize, len: usize) {
        self.fetches[fetch].unanswered -= len;
        if self.fetches[fetch].unanswered == 0 {
            self.fetches.remove(fetch);
        }
    }

    /// Gives up all that is awaited.
    #[cold]
    pub fn lose(&mut self, error: &Arc<engine::Error>) {
        self.failure.get_or_insert_with(|| (error.clone(), Instant::now()));
        for request in self.fetches.drain().filter_map(|fetch| fetch.request) {
            request.fail(*claim(&self.peer, error.clone()));
        }
        self.credits_used = 0;
        self.awaited.clear();
    }
}

/// The error for the program. If it is the peer's loss, that then no longer ends the process.
#[cold]
pub fn claim(peer: &Peer, error: Arc<engine::Error>) -> Box<Error> {
    if error.lost_peer() == Some(peer.name) {
        peer.set_may_exit(true);
    }
    error.into()
}

impl Awaited {
    #[inline(always)]
    fn len(&self) -> usize {
        match self {
            Self::Bytes(into) => into.len(),
            Self::Part { len, .. } => *len,
        }
    }
}

impl Fetch {
    /// Stores packed bytes of the result, from `offset` on.
    pub fn store(&self, offset: usize, mut packed: Buffer) {
        for run in self.layout.runs(self.into.buffer(), offset, packed.len()) {
            let bytes = packed.take(run.len());
            self.replace.map_or_else(
                || run.copy_from(bytes),
                |replace| replace(run, run.read_only(), bytes),
            );
        }
    }
}
