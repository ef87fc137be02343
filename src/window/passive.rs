//! Synchronisation with passive targets: locks and flushes.

use super::error::{Error, Result};
use super::origin::{Locked, Window};
use super::settle::Level;
use super::target::{Gate, Target};
use crate::mem::ordering;
use crate::proto::wire::window::Lock;
use std::thread;

impl Window {
    /// Only a mapped target's lock is taken at once. Any other travels with the epoch's first requests.
    #[inline(never)]
    pub fn lock(&self, rank: usize, lock: Lock, is_checked: bool) -> Result {
        let locker = self.engine.is_locking().then(|| thread::current().id());
        let (is_mapped, earlier) = self.locked(|locked| {
            if locked.touch(rank)?.gate != Gate::Closed && locked.state.epoch.has_locks() {
                return Error::Locked(rank).raise();
            }
            locked.state.epoch.lock()?;
            let is_ours = |&other: &usize| locked.state.targets[other].locker == locker;
            let earlier = locked.state.active.iter().copied().rfind(is_ours);
            let target = locked.begin_epoch(rank, is_checked.then_some(lock));
            target.locker = locker;
            Ok((target.memory.is_some(), earlier))
        })?;
        // A thread's locks are granted in the order of its calls, on which it may rely against deadlock.
        // If the earlier one fails, its unlock says so.
        if let Some(earlier) = earlier {
            _ = self.open_gate(earlier);
        }
        let outcome = if is_mapped { self.open_gate(rank) } else { Ok(()) };
        outcome.inspect_err(|_| _ = self.locked(|locked| locked.release(rank)))
    }

    #[inline(never)]
    pub fn unlock(&self, rank: usize) -> Result {
        let has_ended = self.locked(|locked| {
            let has_locks = locked.state.epoch.has_locks();
            let Some(target) =
                locked.in_epoch(rank).filter(|target| has_locks && !target.is_ending)
            else {
                return Error::NotLocked(rank).raise();
            };
            target.is_ending = true;
            Ok(target.is_settled(Level::Unlocked).then(|| locked.release(rank)))
        })?;
        if let Some(count) = has_ended {
            self.keep_moving(count);
            return Ok(());
        }
        let outcome = self.settle(rank, Level::Unlocked);
        self.locked(|locked| locked.release(rank));
        outcome
    }

    /// It takes our own lock, and no other until its target is touched.
    pub fn lock_all(&self, is_checked: bool) -> Result {
        self.locked(|locked| {
            locked.state.epoch.lock_all(is_checked)?;
            locked.admit(self.rank).map(drop)
        })?;
        self.open_gate(self.rank)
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

    #[inline(never)]
    pub fn flush(&self, rank: usize, level: Level) -> Result {
        let count = self.locked(|locked| {
            locked.state.epoch.check_passive()?;
            let has_locked_all = locked.state.epoch.has_locked_all();
            match locked.in_epoch(rank) {
                Some(target) if !target.is_settled(level) => return Ok(None),
                None if rank >= self.ranks => _ = locked.touch(rank)?,
                None if !has_locked_all => return Error::NotLocked(rank).raise(),
                _ => {}
            }
            Ok(Some(locked.count_quick_call()))
        })?;
        let Some(count) = count else {
            return self.settle(rank, level).inspect(|()| ordering::complete_if_weak());
        };
        ordering::complete();
        self.keep_moving(count);
        Ok(())
    }

    pub fn flush_all(&self, level: Level) -> Result {
        let (unsettled, count) = self.locked(|locked| -> Result<(Vec<_>, _)> {
            locked.state.epoch.check_passive()?;
            let active = locked.state.active.iter().copied();
            let unsettled =
                active.filter(|&rank| !locked.state.targets[rank].is_settled(level)).collect();
            Ok((unsettled, locked.count_quick_call()))
        })?;
        level.order();
        if !unsettled.is_empty() {
            return self.settle_all(&unsettled, level);
        }
        self.keep_moving(count);
        Ok(())
    }

    /// Waits until the operations on a rank have let go of their buffers, in any kind of epoch.
    pub fn complete_locally(&self, rank: usize) -> Result {
        let is_used = self.locked(|locked| locked.in_epoch(rank).is_some());
        ordering::observe();
        if is_used { self.settle(rank, Level::Local) } else { Ok(()) }
    }

    pub fn sync(&self) {
        self.keep_moving(self.locked(|locked| locked.count_quick_call()));
        ordering::complete();
    }
}

impl Locked<'_> {
    /// `None` unless the rank is a target whose gate is not closed.
    #[inline(always)]
    pub(super) fn in_epoch(&mut self, rank: usize) -> Option<&mut Target> {
        self.state.targets.get_mut(rank).filter(|target| target.gate != Gate::Closed)
    }

    /// Ends the epoch of a lock that is settled. Returns the count of quick calls.
    fn release(&mut self, rank: usize) -> u32 {
        let active = &mut self.state.active;
        active.remove(active.iter().rposition(|&other| other == rank).expect("it is locked"));
        self.state.epoch.unlock();
        self.state.targets[rank].close();
        self.count_quick_call()
    }
}
