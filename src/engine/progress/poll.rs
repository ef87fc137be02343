//! The progress call of the program's threads.

use super::threads::{Slot, THIS_THREAD};
use crate::engine::Engine;
use crate::engine::context::Context;
use crate::engine::polling::Depth;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

/// A thread polls other threads' busy contexts once in this many progress calls, or sends.
const SWEEP_EVERY_CALLS: u32 = 8;
const SWEEP_EVERY_SENDS: u32 = 256;

impl Engine {
    /// Polls, sends what is queued, and runs handlers and completions. Returns how many things happened.
    #[inline(always)]
    pub fn progress(&self) -> u32 {
        let Some(context) = self.only_context() else { return self.progress_threaded() };
        match context.try_fast_progress(|| self.service.is_due(Depth::Active)) {
            Some(count) => count,
            None => self.progress_fully(context),
        }
    }

    #[inline(never)]
    fn progress_fully(&self, context: &Context) -> u32 {
        let depth = context.depth();
        context.progress(depth) + self.serve(depth, context.worker.is_polling())
    }

    /// The first context receives all messages, so every thread polls it.
    #[inline(never)]
    pub(super) fn progress_threaded(&self) -> u32 {
        THIS_THREAD.with(|thread| {
            let depth = thread.schedule.next();
            if let Some(context) = self.held_context(thread) {
                return context.progress(depth) + self.serve(depth, context.worker.is_polling());
            }
            thread.progress_calls.set(thread.progress_calls.get().wrapping_add(1));
            let sweeps = thread.progress_calls.get().is_multiple_of(SWEEP_EVERY_CALLS);
            let is_bound = thread.number.get().is_some() && self.settings().bind_threads;
            let own = is_bound.then(|| &**self.own_slot(thread));
            let is_due = |slot: &&Slot| {
                let is_ours = own.is_none_or(|own| ptr::eq(own, *slot));
                ptr::eq(*slot, &*self.first)
                    || depth == Depth::Tick
                    || ((is_ours || sweeps) && slot.is_busy.load(Relaxed))
            };
            self.slots().filter(is_due).map(|slot| slot.try_progress(thread, depth)).sum::<u32>()
                + self.serve(depth, false)
        })
    }

    /// For a thread that sends and never waits. Now and then it sends what other threads left queued,
    /// because Open MPI can put only so many messages back in order.
    #[inline(always)]
    pub fn keep_others_moving(&self) {
        if self.is_locking.load(Relaxed) {
            self.sweep_now_and_then();
        }
    }

    #[inline(never)]
    fn sweep_now_and_then(&self) {
        THIS_THREAD.with(|thread| {
            thread.sends.set(thread.sends.get().wrapping_add(1));
            if thread.sends.get().is_multiple_of(SWEEP_EVERY_SENDS)
                && self.held_context(thread).is_none()
            {
                let busy = self.slots().filter(|slot| slot.is_busy.load(Relaxed));
                busy.for_each(|slot| _ = slot.try_progress(thread, Depth::Connected));
            }
        });
    }

    /// Polls only the service's busy lanes. It is no replacement for [`Self::progress`], nor for a handler to call.
    #[inline]
    pub fn progress_service(&self) {
        self.serve(Depth::Active, false);
    }

    /// Whether peers' one-sided requests are coming, so that progress should not be put off.
    #[inline(always)]
    pub fn is_serving(&self) -> bool {
        self.service.is_due(Depth::Active)
    }

    /// Runs the service, if it has anything to poll at this depth.
    #[inline(always)]
    pub(super) fn serve(&self, depth: Depth, is_in_handler: bool) -> u32 {
        if self.service.is_due(depth) && !is_in_handler { self.serve_now(depth) } else { 0 }
    }

    #[inline(never)]
    fn serve_now(&self, depth: Depth) -> u32 {
        if depth == Depth::Tick {
            self.shared.rcache.release_unmapped();
            self.shared.report_unclaimed_losses();
            self.shared.show_warnings();
        }
        self.service.progress(depth, &self.shared)
    }
}
