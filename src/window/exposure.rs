//! The target's side of a window: what origins have told it, and the server that carries out their requests.

use super::kernel::{Kernel, Library};
use super::memory::Memory;
use crate::engine::{Channel, Held, Local, Server};
use crate::mem::{Buffer, Strided};
use crate::proto::wire::Malformed;
use crate::proto::wire::window::{Action, Envelope, ROUNDS, Received, Reply, Request, Requests};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::collections::hash_map::Entry;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, OnceLock};

/// Up to this many fetched bytes take a detour through the stack, and not through the open frame.
const SHORT_REPLY: usize = 24;

/// By the window's number.
pub type Exposures = Arc<Local<FxHashMap<u32, Arc<Exposure>>>>;

pub struct Exposure {
    pub memory: Arc<Memory>,
    /// For each round: of how many barriers it has arrived.
    rounds: [AtomicU64; ROUNDS],
    /// A rank that a barrier has found to be gone.
    pub lost: OnceLock<usize>,
    /// How many posts of each rank no access epoch has used yet.
    posts: Mutex<FxHashMap<u32, u32>>,
    completes: AtomicU64,
}

impl Exposure {
    pub fn new(memory: Memory) -> Self {
        let (rounds, lost, posts, completes) = Default::default();
        Self { memory: memory.into(), rounds, lost, posts, completes }
    }

    #[inline]
    pub fn barriers(&self, round: usize) -> u64 {
        self.rounds[round].load(Acquire)
    }

    #[inline]
    pub fn completes(&self) -> u64 {
        self.completes.load(Acquire)
    }

    pub fn take_post(&self, rank: usize) -> bool {
        match self.posts.lock().entry(rank as u32) {
            Entry::Vacant(_) => return false,
            Entry::Occupied(last) if *last.get() == 1 => _ = last.remove(),
            Entry::Occupied(mut several) => *several.get_mut() -= 1,
        }
        true
    }

    /// Takes note of a request that only tells something.
    #[inline(always)]
    pub fn note(&self, request: Request) {
        match request {
            Request::Post { rank } => *self.posts.lock().entry(rank).or_default() += 1,
            Request::Complete => _ = self.completes.fetch_add(1, Release),
            Request::Barrier { round, lost } => {
                lost.map(|rank| self.lost.set(rank as usize));
                // Only the service writes it.
                let count = &self.rounds[usize::from(round)];
                count.store(count.load(Relaxed) + 1, Release);
            }
            Request::Unlock(lock) => self.memory.unlock(lock),
            Request::Flush | Request::Access { .. } | Request::Lock { .. } => {}
        }
    }
}

pub struct WindowServer {
    pub exposures: Exposures,
    pub library: Arc<dyn Library>,
}

impl Server for WindowServer {
    #[inline]
    fn serve(&self, held: Held, frame: &[u8], replies: &Channel) -> Result<usize, Malformed> {
        let (exposures, mut requests) = (self.exposures.borrow_mut(held), Requests::of(frame));
        let (mut accesses, mut last) = (0, (0, None));
        while !requests.is_at_end() {
            requests.handle_next(
                #[inline(always)]
                |received: Received, rest: &mut Requests| {
                    if last.0 != received.envelope.window {
                        last = (
                            received.envelope.window,
                            exposures.get(&received.envelope.window).map(|one| &**one),
                        );
                    }
                    accesses += usize::from(matches!(received.request, Request::Access { .. }));
                    // Only a rank that is ending frees a window without its peers, and they need no answer then.
                    let Some(exposure) = last.1 else { return Ok(()) };
                    self.handle(exposure, received, rest, replies)
                },
            )?;
        }
        Ok(accesses)
    }
}

#[inline(never)]
fn append_reply(replies: &Channel, target: u32, reply: Reply) {
    replies.append(Reply::LONGEST, |frame| reply.append(target, frame));
}

impl WindowServer {
    #[inline(always)]
    fn handle(
        &self,
        exposure: &Exposure,
        Received { envelope: Envelope { target, .. }, request, wants_reply, data }: Received,
        rest: &mut Requests,
        replies: &Channel,
    ) -> Result<(), Malformed> {
        match request {
            Request::Access { action, offset, blocks } => {
                if !self.access(
                    exposure,
                    (action, offset, blocks),
                    data,
                    (target, replies, rest.is_at_end()),
                )? {
                    let (len, answers) = (blocks.extent() as u64, wants_reply || action.fetches());
                    append_reply(replies, target, Reply::Refused { offset, len, answers });
                    return Ok(());
                }
                if action.fetches() {
                    return Ok(());
                }
            }
            Request::Lock { lock, .. } if exposure.memory.try_lock(lock) => {
                append_reply(replies, target, Reply::Granted)
            }
            Request::Lock { guarded, .. } => {
                append_reply(replies, target, Reply::Busy);
                rest.skip(guarded)?;
            }
            _ => exposure.note(request),
        }
        if wants_reply && !(rest.is_at_end() && replies.try_send(&Reply::done(target, 0))) {
            append_reply(replies, target, Reply::Done(&[]));
        }
        Ok(())
    }

    /// Also sends what it fetches. False if it lies outside the window.
    #[inline(always)]
    fn access(
        &self,
        exposure: &Exposure,
        (action, offset, blocks): (Action, u64, Strided),
        data: &[u8],
        (target, replies, is_last): (u32, &Channel, bool),
    ) -> Result<bool, Malformed> {
        let kernel = Kernel::of(action).ok_or(Malformed::Field("operation"))?;
        let Some(reach) = exposure.memory.reach(offset, blocks) else { return Ok(false) };
        let (len, library) = (blocks.size(), &self.library);
        if !action.fetches() {
            reach.apply(kernel, data.into(), Buffer::EMPTY, library);
        } else if len > replies.max_record() - Reply::HEAD {
            return Err(Malformed::Field("length"));
        } else if len <= SHORT_REPLY {
            let mut reply = [0; Reply::HEAD + SHORT_REPLY];
            let (reply, head) = (&mut reply[..Reply::HEAD + len], Reply::done(target, len));
            reply[..Reply::HEAD].copy_from_slice(&head);
            reach.apply(kernel, data.into(), (&mut reply[Reply::HEAD..]).into(), library);
            if !(is_last && replies.try_send(reply)) {
                replies.append(reply.len(), |frame| Buffer::from(&*reply).append_to(frame));
            }
        } else {
            replies.write(Reply::HEAD + len, |mut reply| {
                reply.take(Reply::HEAD).write(&Reply::done(target, len));
                reach.apply(kernel, data.into(), reply, library);
            });
        }
        Ok(true)
    }
}
