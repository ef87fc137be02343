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
    #[inline]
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
        while let Some(Received { envelope, request, wants_reply, data }) =
            requests.next_request()?
        {
            let Envelope { window, target } = envelope;
            if last.0 != window {
                last = (window, exposures.get(&window));
            }
            // Only a rank that is ending frees a window without its peers, and they need no answer then.
            let Some(exposure) = last.1 else { continue };
            let reply =
                |reply: Reply| replies.append(Reply::LONGEST, |to| reply.append(target, to));
            match request {
                Request::Access { action, offset, blocks } => {
                    accesses += 1;
                    if !self.access(exposure, (action, offset, blocks), data, (target, replies))? {
                        let (len, answers) =
                            (blocks.extent() as u64, wants_reply || action.fetches());
                        reply(Reply::Refused { offset, len, answers });
                        continue;
                    }
                    if action.fetches() {
                        continue;
                    }
                }
                Request::Lock { lock, .. } if exposure.memory.try_lock(lock) => {
                    reply(Reply::Granted)
                }
                Request::Lock { guarded, .. } => {
                    reply(Reply::Busy);
                    requests.skip(guarded)?;
                }
                _ => exposure.note(request),
            }
            if wants_reply {
                reply(Reply::Done(&[]));
            }
        }
        Ok(accesses)
    }
}

impl WindowServer {
    /// Also sends what it fetches. False if it lies outside the window.
    #[inline(always)]
    fn access(
        &self,
        exposure: &Exposure,
        (action, offset, blocks): (Action, u64, Strided),
        data: &[u8],
        (target, replies): (u32, &Channel),
    ) -> Result<bool, Malformed> {
        let kernel = Kernel::of(action).ok_or(Malformed::Field("operation"))?;
        let Some(reach) = exposure.memory.reach(offset, blocks) else { return Ok(false) };
        let (len, library) = (blocks.size(), &*self.library);
        if !action.fetches() {
            reach.apply(kernel, data.into(), Buffer::EMPTY, library);
        } else if len > replies.max_record() - Reply::HEAD {
            return Err(Malformed::Field("length"));
        } else {
            replies.write(Reply::HEAD + len, |mut reply| {
                reply.take(Reply::HEAD).write(&Reply::done(target, len));
                reach.apply(kernel, data.into(), reply, library);
            });
        }
        Ok(true)
    }
}
