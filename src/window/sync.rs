//! MPI's synchronisation calls.

use super::error::{Error, Result};
use super::origin::{Locked, Window};
use super::settle::Level;
use super::target::{Gate, claim};
use crate::engine::SendMode;
use crate::proto::wire::window::{self as wire, Lock};
use std::sync::atomic::{Ordering::SeqCst, fence};
use std::thread;

/// Passive targets.
impl Window {
    /// Only a mapped target's lock is taken at once. Any other travels with the epoch's first requests.
    #[inline]
    pub fn lock(&self, rank: usize, lock: Lock, is_checked: bool) -> Result {
        let locker = self.client.engine.is_locking().then(|| thread::current().id());
        let (number, is_pending, earlier) = self.locked(|locked| {
            let number = locked.touch(rank)?;
            if locked.targets[number].gate != Gate::Closed && locked.state.epoch.has_locks() {
                return Error::Locked(rank).raise();
            }
            locked.state.epoch.lock()?;
            let is_ours = |&other: &usize| locked.targets[other].locker == locker;
            let earlier = locked.state.active.iter().copied().rfind(is_ours);
            locked.begin_epoch(number, is_checked.then_some(lock));
            let target = &mut locked.targets[number];
            target.locker = locker;
            let is_pending = target.memory.is_some()
                && (earlier.is_some() || !target.open_gate(locked.context, &self.own)?);
            Ok((number, is_pending, earlier))
        })?;
        // A thread's locks are granted in the order of its calls, on which it may rely against deadlock.
        // If the earlier one fails, its unlock says so.
        if let Some(earlier) = earlier {
            _ = self.open_gate(earlier);
        }
        if is_pending { self.open_gate(number) } else { Ok(()) }
    }

    #[inline]
    pub fn unlock(&self, rank: usize) -> Result {
        let release = |locked: &mut Locked, number| {
            let active = &mut locked.state.active;
            active.remove(active.iter().rposition(|&other| other == number).expect("it is locked"));
            locked.state.epoch.unlock();
            locked.close(number);
            locked.count_quick_call()
        };
        let (number, count) = self.locked(|locked| {
            let number = locked.in_epoch(rank).filter(|_| locked.state.epoch.has_locks());
            let Some(number) = number else { return Error::NotLocked(rank).raise() };
            let is_settled = locked.targets[number].is_settled(Level::Unlocked);
            Ok((number, is_settled.then(|| release(locked, number))))
        })?;
        if let Some(count) = count {
            self.keep_moving(count);
            return Ok(());
        }
        let outcome = self.settle(number, Level::Unlocked);
        self.locked(|locked| release(locked, number));
        outcome
    }

    /// It takes our own lock, and no other until its target is touched.
    pub fn lock_all(&self, is_checked: bool) -> Result {
        let own = self.locked(|locked| {
            locked.state.epoch.lock_all(is_checked)?;
            locked.admit(self.rank)
        })?;
        self.open_gate(own)
    }

    pub fn unlock_all(&self) -> Result {
        self.locked(|locked| locked.state.epoch.unlock_all())?;
        let outcome = self.end_epochs();
        self.sync();
        outcome
    }

    pub(super) fn end_epochs(&self) -> Result {
        self.with_active(|active| self.settle_all(active, Level::Unlocked))
    }

    #[inline(always)]
    pub fn flush(&self, rank: usize, level: Level) -> Result {
        let (unsettled, count) = self.locked(
            #[inline(always)]
            |locked| {
                locked.state.epoch.check_passive()?;
                let unsettled = match locked.in_epoch(rank) {
                    Some(number) => {
                        Some(number).filter(|&at| !locked.targets[at].is_settled(level))
                    }
                    None if rank >= self.ranks => locked.touch(rank).map(|_| None)?,
                    None if locked.state.epoch.has_locked_all() => None,
                    None => return Error::NotLocked(rank).raise(),
                };
                Ok((unsettled, locked.count_quick_call()))
            },
        )?;
        match unsettled {
            Some(number) => return self.settle(number, level),
            None => fence(SeqCst),
        }
        self.keep_moving(count);
        Ok(())
    }

    pub fn flush_all(&self, level: Level) -> Result {
        let (unsettled, count) = self.locked(|locked| -> Result<(Vec<_>, _)> {
            locked.state.epoch.check_passive()?;
            let active = locked.state.active.iter().copied();
            let unsettled = active.filter(|&at| !locked.targets[at].is_settled(level)).collect();
            Ok((unsettled, locked.count_quick_call()))
        })?;
        fence(SeqCst);
        if unsettled.is_empty() {
            self.keep_moving(count);
        }
        self.settle_all(&unsettled, level)
    }

    /// Waits until the operations on a rank have let go of their buffers, in any kind of epoch.
    pub fn complete_locally(&self, rank: usize) -> Result {
        let number = self.locked(|locked| locked.in_epoch(rank));
        number.map_or(Ok(()), |number| self.settle(number, Level::Local))
    }

    pub fn sync(&self) {
        self.keep_moving(self.locked(|locked| locked.count_quick_call()));
        fence(SeqCst);
    }
}

/// Active targets.
impl Window {
    pub fn fence(&self, may_be_followed: bool) -> Result {
        self.locked(|locked| locked.state.epoch.fence(may_be_followed))?;
        self.with_active(|active| {
            // Between two ranks, the barrier's request follows the others on one channel, and so says
            // that they have arrived. A dynamic window still needs an answer, which may be a refusal.
            if self.ranks == 2 && !self.is_dynamic {
                let flushed = active.iter().try_for_each(|&number| self.flush_direct(number));
                flushed.and(self.await_fetches(active)).and(self.barrier())
            } else {
                self.settle_all(active, Level::Remote).and(self.barrier())
            }
        })
    }

    /// A dissemination barrier. A rank that finds another lost goes on, and so tells all the rest.
    pub(super) fn barrier(&self) -> Result {
        let count = self.locked(|locked| {
            locked.state.barriers += 1;
            locked.state.barriers
        });
        let distances = (0..).map(|round| 1 << round).take_while(|&distance| distance < self.ranks);
        let mut outcome = Ok(());
        for (round, distance) in distances.enumerate() {
            let [to, from] =
                [distance, self.ranks - distance].map(|by| (self.rank + by) % self.ranks);
            let lost = self.own.lost.get().map(|&rank| rank as u32);
            let told = self.tell(&[to], wire::Request::Barrier { round: round as u8, lost });
            let heard = self.listen(&[from], || self.own.barriers(round) >= count);
            if heard.is_err() {
                self.own.lost.get_or_init(|| from);
            }
            outcome = outcome.and(told).and(heard);
        }
        let Some(&lost) = self.own.lost.get() else { return outcome };
        self.locked(|locked| {
            locked.touch(lost).map(|at| locked.targets[at].peer.set_may_exit(true))
        })?;
        outcome.and(Error::Lost(lost).raise())
    }

    /// Nothing waits for the posts until their targets are needed.
    pub fn start(&self, ranks: &[usize], is_checked: bool) -> Result {
        self.locked(|locked| {
            ranks.iter().try_for_each(|&rank| locked.touch(rank).map(drop))?;
            locked.state.epoch.start()?;
            for &rank in ranks {
                let number = locked.touch(rank)?;
                locked.begin_epoch(number, None);
                if is_checked {
                    locked.targets[number].gate = Gate::NeedsPost;
                }
            }
            Ok(())
        })
    }

    pub fn complete(&self) -> Result {
        self.locked(|locked| locked.state.epoch.complete())?;
        self.with_active(|active| {
            let complete = |&number: &usize| {
                self.open_gate(number)?;
                let flushed = match self.is_dynamic {
                    true => self.settle(number, Level::Remote),
                    false => self.flush_direct(number),
                };
                let rank = self.locked(|locked| locked.targets[number].rank);
                flushed.and(self.tell(&[rank], wire::Request::Complete))
            };
            active.iter().map(complete).fold(Ok(()), Result::and).and(self.await_fetches(active))
        })
    }

    pub fn post(&self, ranks: &[usize], is_checked: bool) -> Result {
        self.locked(|locked| -> Result {
            ranks.iter().try_for_each(|&rank| locked.touch(rank).map(drop))?;
            locked.state.epoch.post()?;
            ranks.clone_into(&mut locked.state.posted);
            locked.state.completes += ranks.len() as u64;
            Ok(())
        })?;
        if is_checked {
            self.tell(ranks, wire::Request::Post { rank: self.rank as u32 })
        } else {
            Ok(())
        }
    }

    pub fn wait_for_origins(&self) -> Result {
        self.wait(|locked| locked.has_exposure_ended())
    }

    pub fn test_origins(&self) -> Result<bool> {
        let _watch = self.client.engine.watch_losses();
        self.client.library.progress();
        self.locked(|locked| locked.has_exposure_ended())
    }

    /// Sends a request that has no reply, and waits until it needs no more progress of ours to arrive.
    fn tell(&self, ranks: &[usize], request: wire::Request) -> Result {
        let mut unsent = Vec::new();
        self.locked(|locked| {
            ranks.iter().try_for_each(|&rank| -> Result {
                let number = locked.touch(rank)?;
                if rank == self.rank {
                    self.own.note(request);
                    return Ok(());
                }
                let channel = locked.context.channel(&locked.targets[number].peer);
                locked.targets[number].signal(&channel, request, false);
                channel.send(SendMode::Now);
                unsent.extend((!channel.has_sent_all()).then_some(number));
                Ok(())
            })
        })?;
        let wait = |number: usize| {
            self.wait(|locked| {
                let target = &locked.targets[number];
                let channel = locked.context.channel(&target.peer);
                match channel.failure() {
                    Some(error) => Err(claim(&target.peer, error.clone())),
                    None => Ok(channel.has_sent_all()),
                }
            })
        };
        unsent.into_iter().map(wait).fold(Ok(()), Result::and)
    }

    fn listen(&self, ranks: &[usize], has_come: impl Fn() -> bool) -> Result {
        self.wait(
            |locked| if has_come() { Ok(true) } else { locked.check_ranks(ranks).map(|()| false) },
        )
    }

    fn await_fetches(&self, numbers: &[usize]) -> Result {
        let wait = |&number: &usize| {
            self.wait(|locked| {
                let target = &locked.targets[number];
                target.check().map(|()| target.answered() >= target.last_fetch)
            })
        };
        numbers.iter().map(wait).fold(Ok(()), Result::and)
    }

    /// Has `finish` wait for the targets of the epoch, and then takes them out of it.
    fn with_active(&self, finish: impl FnOnce(&[usize]) -> Result) -> Result {
        let mut active = self.locked(|locked| std::mem::take(&mut locked.state.active));
        let outcome = finish(&active);
        self.locked(|locked| {
            active.drain(..).for_each(|number| locked.close(number));
            // Its room is kept for the next epoch.
            active.append(&mut locked.state.active);
            locked.state.active = active;
        });
        outcome
    }
}

impl Locked<'_> {
    /// A rank's number among the targets, if its gate is not closed.
    #[inline(always)]
    fn in_epoch(&self, rank: usize) -> Option<usize> {
        self.state
            .members
            .number_of(rank)
            .filter(|&number| self.targets[number].gate != Gate::Closed)
    }

    fn check_ranks(&mut self, ranks: &[usize]) -> Result {
        ranks.iter().try_for_each(|&rank| {
            let number = self.touch(rank)?;
            self.targets[number].check_while_listening(self.context, &self.window.own)
        })
    }

    /// A lost origin ends the epoch too.
    fn has_exposure_ended(&mut self) -> Result<bool> {
        self.state.epoch.check_posted()?;
        let has_ended = self.window.own.completes() >= self.state.completes;
        // One origin at each look, so that a look costs the same in a large group.
        let turn = self.count_quick_call() as usize % self.state.posted.len().max(1);
        let outcome = match self.state.posted.get(turn) {
            Some(&rank) if !has_ended => self.check_ranks(&[rank]),
            _ => Ok(()),
        };
        if has_ended || outcome.is_err() {
            self.state.epoch.end_exposure();
        }
        outcome.map(|()| has_ended)
    }
}
