//! Waiting for the operations on a target. A call asks all of its targets before it waits for any.

use super::error::Result;
use super::origin::{Locked, Window};
use super::target::{Gate, Target};
use crate::engine::{Context, SendMode};
use crate::proto::wire::window as wire;
use std::sync::atomic::{Ordering::SeqCst, fence};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Level {
    /// The origin's buffers are free, and hold what was fetched.
    Local,
    /// The operations have taken effect at the target.
    Remote,
    /// That, and its lock is released.
    Unlocked,
}

impl Target {
    /// Whether it is at `level` already.
    #[inline(always)]
    pub fn is_settled(&self, level: Level) -> bool {
        match self.gate {
            Gate::Open => {
                self.direct.flushed == self.direct.started
                    && (self.memory.is_some() || self.is_settled_by_requests(level))
            }
            // A flush takes the lock, and an unlock has no need to.
            Gate::NeedsLock => level == Level::Unlocked && !self.has_guarded(),
            Gate::NeedsPost | Gate::Closed => true,
            Gate::Asked => false,
        }
    }

    #[inline]
    fn is_settled_by_requests(&self, level: Level) -> bool {
        let needs_unlock = level == Level::Unlocked && self.lock.is_some();
        !self.is_dirty && !needs_unlock && self.is_idle() && !self.has_refusal()
    }

    /// Sends what makes the target reach `level`, and returns how many answers that takes. `None` while
    /// another thread asks for the lock.
    #[inline]
    fn send_for(&mut self, context: &Context, level: Level) -> Result<Option<u64>> {
        if self.memory.is_some() {
            return Ok(Some(0));
        }
        self.check()?;
        let channel = context.channel(&self.peer);
        match (level, self.lock) {
            _ if self.gate == Gate::Asked => return Ok(None),
            (Level::Local, _) => {}
            (Level::Unlocked, Some(lock)) => {
                self.signal(&channel, wire::Request::Unlock(lock), true)
            }
            _ if self.is_dirty => self.signal(&channel, wire::Request::Flush, true),
            _ => {}
        }
        channel.send(SendMode::Now);
        Ok(Some(if level == Level::Local { self.last_fetch } else { self.asked }))
    }
}

impl Locked<'_> {
    /// Releases the lock of a mapped target, and takes the target out of its epoch.
    #[inline]
    pub fn close(&mut self, number: usize) {
        let target = &mut self.targets[number];
        if let (Gate::Open, Some(lock), Some(memory)) = (target.gate, target.lock, &target.memory) {
            memory.unlock(lock);
        }
        target.end_epoch();
    }
}

impl Window {
    /// For a target in an epoch. Unless that ends, the target's lock is held afterwards.
    pub(super) fn settle(&self, number: usize, level: Level) -> Result {
        self.ask(number, level)?
            .map_or(Ok(()), |answers| self.await_answers(number, level, answers))
    }

    /// The same for several. It returns the first error, and still waits for the others.
    pub(super) fn settle_all(&self, numbers: &[usize], level: Level) -> Result {
        if let [number] = numbers {
            return self.settle(*number, level);
        }
        let asked: Vec<_> = numbers.iter().map(|&number| self.ask(number, level)).collect();
        let wait = |(&number, asked): (_, Result<Option<u64>>)| {
            asked?.map_or(Ok(()), |answers| self.await_answers(number, level, answers))
        };
        numbers.iter().zip(asked).map(wait).fold(Ok(()), Result::and)
    }

    /// `None` if there is nothing to wait for.
    #[inline]
    fn ask(&self, number: usize, level: Level) -> Result<Option<u64>> {
        // The unlock must not overtake what the engine carries.
        if level == Level::Unlocked {
            self.flush_direct(number)?;
        }
        let mut answers = None;
        self.wait(|locked| {
            let target = &mut locked.targets[number];
            if target.gate != Gate::Open && target.is_settled(level) {
                return Ok(true);
            }
            answers = target.send_for(locked.context, level)?;
            if answers.is_some() {
                target.open_gate(locked.context, &self.own)?;
            }
            Ok(answers.is_some())
        })?;
        Ok(answers)
    }

    #[inline]
    fn await_answers(&self, number: usize, level: Level, answers: u64) -> Result {
        let mut has_direct = false;
        self.wait(|locked| {
            let target = &mut locked.targets[number];
            if target.memory.is_none() {
                target.check()?;
            }
            // Another thread may have ended the epoch meanwhile, and so has waited for the same.
            let is_open =
                target.gate == Gate::Closed || target.open_gate(locked.context, &self.own)?;
            if !is_open || target.answered() < answers {
                return Ok(false);
            }
            target.is_stale &= level == Level::Local;
            has_direct = target.direct.flushed < target.direct.started;
            target.take_refusal().map(|()| true)
        })?;
        fence(SeqCst);
        if has_direct { self.flush_direct(number) } else { Ok(()) }
    }
}
