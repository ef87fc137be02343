//! A window, and how a call gets at its state and waits.

use super::client::Windows;
use super::error::{Error, Result};
use super::exposure::Exposure;
use super::memory::Memory;
use super::state::State;
use super::target::{Gate, Target};
use crate::engine::{Context, Engine, Local, Registration};
use crate::proto::wire::Name;
use crate::proto::wire::window::{Lock, Offer};
use std::sync::Arc;

/// A wait lets the MPI library make progress once in this many polls, and looks for stuck locks.
const LIBRARY_EVERY: u32 = 64;
const STUCK_LOCKS_EVERY: u32 = 1024;
/// Of the calls that need no wait, one in this many polls the engine, and the library. Polling TCP is a system
/// call, and ARMCI-MPI flushes all of its hundreds of windows whenever it waits for anything.
const ENGINE_EVERY_CALLS: u32 = 32;
const LIBRARY_EVERY_CALLS: u32 = 256;

pub struct Window {
    /// Also in `client`. The short ways save a load by it.
    pub(super) engine: Arc<Engine>,
    pub(super) state: Arc<Local<State>>,
    pub(super) client: Arc<Windows>,
    pub(super) own: Arc<Exposure>,
    pub(super) registration: Box<Registration>,
    pub(super) rank: usize,
    pub(super) ranks: usize,
    pub(super) is_allocated: bool,
    pub(super) is_dynamic: bool,
}

/// A call's hold on its window's state. Other threads' calls and all replies wait meanwhile.
pub struct Locked<'a> {
    pub window: &'a Window,
    pub context: &'a Context,
    pub state: &'a mut State,
}

impl Window {
    #[inline(always)]
    pub(super) fn locked<R>(&self, work: impl FnOnce(&mut Locked) -> R) -> R {
        self.engine.with_first_context(
            #[inline(always)]
            |context| self.locked_in(context, work),
        )
    }

    /// `context` is the first.
    #[inline(always)]
    pub(super) fn locked_in<R>(&self, context: &Context, work: impl FnOnce(&mut Locked) -> R) -> R {
        work(&mut Locked {
            window: self,
            context,
            state: &mut self.state.borrow_mut(context.held()),
        })
    }

    /// Repeats `step` until it is done or fails, with progress in between.
    #[inline(always)]
    pub(super) fn wait(&self, mut step: impl FnMut(&mut Locked) -> Result<bool>) -> Result {
        self.wait_unlocked(
            #[inline(always)]
            |polls| {
                if polls % STUCK_LOCKS_EVERY == STUCK_LOCKS_EVERY - 1 {
                    self.give_up_stuck_locks();
                }
                self.locked(
                    #[inline(always)]
                    |locked| step(locked),
                )
            },
        )
    }

    /// The same for a step that locks the state only if it needs to. It gets the number of polls so far.
    #[inline(always)]
    pub(super) fn wait_unlocked(&self, mut step: impl FnMut(u32) -> Result<bool>) -> Result {
        let (_watch, mut polls, mut outcome) = (self.engine.watch_losses(), 0u32, Ok(false));
        self.engine.wait(
            #[inline(always)]
            || {
                match step(polls) {
                    Ok(false) => polls = polls.wrapping_add(1),
                    ending => {
                        outcome = ending;
                        return (1, true);
                    }
                }
                (self.client.poll(polls.is_multiple_of(LIBRARY_EVERY)), false)
            },
        );
        outcome.map(drop)
    }

    #[cold]
    fn give_up_stuck_locks(&self) {
        self.locked(|Locked { state, .. }| {
            let Some(loss) = self.engine.loss_among(state.targets.names()) else { return };
            for rank in 0..self.ranks {
                if let Some(target) = state.targets.get_mut(rank).filter(|target| target.is_stuck())
                {
                    let lost = loss.lost_peer().and_then(|name| self.engine.peer(name).ok());
                    lost.inspect(|peer| peer.set_may_exit(true));
                    target.lose(&loss);
                }
            }
        })
    }

    /// For a call that had nothing to wait for, and that the program may be spinning on. `count` is how
    /// many there have been.
    #[inline(always)]
    pub(super) fn keep_moving(&self, count: u32) {
        if count.is_multiple_of(ENGINE_EVERY_CALLS) {
            self.client.poll(count.is_multiple_of(LIBRARY_EVERY_CALLS));
        }
    }

    pub(super) fn open_gate(&self, rank: usize) -> Result {
        self.wait(|locked| locked.state.targets[rank].open_gate(locked.context, &self.own))
    }

    pub fn client(&self) -> &Windows {
        &self.client
    }
}

impl Locked<'_> {
    /// Makes a rank a target, unless it is one.
    #[inline(always)]
    pub fn touch(&mut self, rank: usize) -> Result<&mut Target> {
        if self.state.targets.get_mut(rank).is_none() {
            self.add_target(rank)?;
        }
        Ok(&mut self.state.targets[rank])
    }

    /// The same for an operation, which needs an epoch.
    #[inline]
    pub fn admit(&mut self, rank: usize) -> Result<&mut Target> {
        if self.touch(rank)?.gate == Gate::Closed {
            let lock = self.state.epoch.admit(rank)?.then_some(Lock::Shared);
            self.begin_epoch(rank, lock);
        }
        Ok(&mut self.state.targets[rank])
    }

    #[inline(always)]
    pub fn begin_epoch(&mut self, rank: usize, lock: Option<Lock>) -> &mut Target {
        self.state.active.push(rank);
        let target = &mut self.state.targets[rank];
        target.begin_epoch(lock);
        target
    }

    #[inline(always)]
    pub fn count_quick_call(&mut self) -> u32 {
        self.state.quick_calls = self.state.quick_calls.wrapping_add(1);
        self.state.quick_calls
    }

    #[cold]
    fn add_target(&mut self, rank: usize) -> Result {
        let Window { engine, client, ranks, .. } = self.window;
        let offer = self
            .state
            .targets
            .offer(rank)
            .ok_or(Error::Rank { rank: rank as isize, ranks: *ranks })?;
        let (name, handle) = (Name { job: offer.job, rank: offer.rank }, offer.handle);
        let peer = engine.peer(name)?;
        // If a neighbour's part cannot be mapped, its service takes the same locks for us.
        let map = || {
            let arena = *client.arenas.lock().get(&name)?;
            let trace = |cause: &_| {
                engine.runtime().trace(format_args!("cannot map a window of {name}: {cause}"))
            };
            Memory::map(&arena, handle.base, handle.len as usize)
                .inspect_err(trace)
                .ok()
                .map(Arc::new)
        };
        let is_near = offer.flags & Offer::MAPPABLE != 0 && engine.shares_memory(&peer);
        let memory = match rank == self.window.rank {
            true => Some(self.window.own.memory.clone()),
            false => is_near.then(map).flatten(),
        };
        let addressee = Some((self.window.state.clone(), rank));
        let number = client.addressees.borrow_mut(self.context.held()).insert(addressee);
        self.state.targets.insert(Target::new(number, rank, peer, &offer, memory));
        Ok(())
    }
}
