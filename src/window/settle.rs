//! Waiting for the operations on a target. A call asks all of its targets before it waits for any.

use super::error::Result;
use super::origin::{Locked, Window};
use super::target::{Gate, Target};
use crate::engine::Context;
use crate::mem::ordering;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Level {
    /// The origin's buffers are free, and hold what was fetched.
    Local,
    /// The operations have taken effect at the target.
    Remote,
    /// That, and its lock is released.
    Unlocked,
}

impl Level {
    /// Brings the CPU's own accesses to mapped targets to this level.
    #[inline(always)]
    pub fn order(self) {
        if self == Self::Local { ordering::observe() } else { ordering::complete() }
    }
}

impl Target {
    /// Whether it is at `level` already.
    #[inline(always)]
    pub fn is_settled(&self, level: Level) -> bool {
        match self.gate {
            Gate::Open => {
                self.direct.is_flushed()
                    && (self.memory.is_some() || self.is_settled_by_requests(level))
            }
            // A flush takes the lock, and an unlock has no need to.
            Gate::NeedsLock => level == Level::Unlocked && !self.has_guarded(),
            Gate::NeedsPost => !self.has_guarded(),
            Gate::Closed => true,
            Gate::Asked => false,
        }
    }

    /// Whether it is mapped and open, and so at every level but for its lock.
    #[inline(always)]
    pub fn is_settled_by_cpu(&self) -> bool {
        self.gate == Gate::Open && self.memory.is_some() && !self.has_native_atomics
    }

    #[inline]
    pub fn is_settled_by_requests(&self, level: Level) -> bool {
        let is_done = match level {
            Level::Local => self.last_request.is_none() && self.answered() >= self.last_fetch,
            Level::Unlocked if self.lock.is_some() => false,
            Level::Remote | Level::Unlocked => !self.is_dirty && self.answered() == self.asked,
        };
        is_done && !self.is_lost() && !self.has_refusal()
    }

    /// Takes it out of its epoch, and releases its lock if it is mapped.
    #[inline(always)]
    pub fn close(&mut self) {
        match (self.gate, self.lock, &self.memory) {
            (Gate::Open, Some(lock), Some(memory)) => {
                memory.unlock(lock);
                ordering::complete_if_weak()
            }
            // Later loads must not overtake its stores. With locks, taking the next sees to that.
            (_, None, Some(_)) => ordering::complete(),
            _ => {}
        }
        self.end_epoch();
    }

    /// Sends what makes the target reach `level`, and returns how many answers that takes. `None` while
    /// another thread asks for the lock.
    #[inline(always)]
    fn send_for(&mut self, context: &Context, level: Level) -> Result<Option<u64>> {
        if self.memory.is_some() {
            return Ok(Some(0));
        }
        self.check()?;
        let channel = context.channel(&self.peer);
        match (level, self.lock) {
            _ if self.gate == Gate::Asked => return Ok(None),
            (Level::Local, _) => {}
            (Level::Unlocked, Some(lock)) => self.ask_for_unlock(&channel, lock),
            _ if self.is_dirty => self.ask_for_flush(&channel),
            _ => {}
        }
        if self.gate == Gate::Open {
            self.send_now(&channel);
        }
        Ok(Some(if level == Level::Local { self.last_fetch } else { self.asked }))
    }
}

/// How far a call has come with one target.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Unasked,
    /// The target has to answer this many requests.
    Asked(u64),
    /// The engine's own operations have to end: before the unlock is sent, or at last.
    Direct {
        is_last: bool,
    },
    Settled,
}

impl Locked<'_> {
    /// Does what needs no waiting.
    #[inline(always)]
    fn advance(&mut self, rank: usize, level: Level, stage: Stage) -> Result<Stage> {
        let target = &mut self.state.targets[rank];
        let has_direct = !target.direct.is_flushed();
        let answers = match stage {
            Stage::Unasked if target.is_settled(level) => return Ok(Stage::Settled),
            // The unlock must not overtake them.
            Stage::Unasked if level == Level::Unlocked && has_direct => {
                return Ok(Stage::Direct { is_last: false });
            }
            Stage::Unasked => match target.send_for(self.context, level)? {
                Some(answers) => answers,
                None => return Ok(stage),
            },
            Stage::Asked(answers) => answers,
            _ => return Ok(stage),
        };
        if target.memory.is_none() {
            target.check()?;
        }
        // Another thread may have ended the epoch meanwhile, and so has waited for the same.
        let is_open = matches!(target.gate, Gate::Open | Gate::Closed)
            || target.open_gate(self.context, &self.window.own)?;
        if !is_open || target.answered() < answers {
            return Ok(Stage::Asked(answers));
        }
        target.is_stale &= level == Level::Local;
        target.take_refusal()?;
        Ok(if has_direct { Stage::Direct { is_last: true } } else { Stage::Settled })
    }
}

impl Window {
    /// For a target in an epoch. Unless that ends, the target's lock is held afterwards.
    pub(super) fn settle(&self, rank: usize, level: Level) -> Result {
        self.settle_from(rank, level, Stage::Unasked)
    }

    #[inline(never)]
    fn settle_from(&self, rank: usize, level: Level, mut stage: Stage) -> Result {
        loop {
            match stage {
                Stage::Settled => return Ok(()),
                Stage::Direct { is_last: true } => return self.flush_direct(rank),
                Stage::Direct { is_last: false } => {
                    stage = self.flush_direct(rank).map(|()| Stage::Unasked)?
                }
                Stage::Unasked | Stage::Asked(_) => self.wait(
                    #[inline(always)]
                    |locked| {
                        stage = locked.advance(rank, level, stage)?;
                        Ok(!matches!(stage, Stage::Unasked | Stage::Asked(_)))
                    },
                )?,
            }
        }
    }

    /// Has `finish` wait for the targets of the epoch, and then takes them out of it.
    #[inline]
    pub(super) fn with_active(&self, finish: impl FnOnce(&[usize]) -> Result) -> Result {
        let mut active = self.locked(|locked| std::mem::take(&mut locked.state.active));
        let outcome = finish(&active);
        self.locked(|locked| {
            active.drain(..).for_each(|rank| locked.state.targets[rank].close());
            // Its room is kept for the next epoch.
            active.append(&mut locked.state.active);
            locked.state.active = active;
        });
        outcome
    }

    /// [Settles](Self::settle) several. It returns the first error, and still waits for the others.
    pub(super) fn settle_all(&self, ranks: &[usize], level: Level) -> Result {
        if let [rank] = ranks {
            return self.settle(*rank, level);
        }
        let stages: Vec<_> = self.locked(|locked| {
            ranks.iter().map(|&at| locked.advance(at, level, Stage::Unasked)).collect()
        });
        let wait = |(&rank, stage): (_, Result<_>)| self.settle_from(rank, level, stage?);
        ranks.iter().zip(stages).map(wait).fold(Ok(()), Result::and)
    }
}
