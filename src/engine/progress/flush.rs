//! Waiting: for the operations of a scope, and at the end for everything.

use super::threads::{Slot, THIS_THREAD, ThisThread};
use crate::engine::Engine;
use crate::engine::context::Context;
use crate::engine::deferred::Due;
use crate::engine::error::Error;
use crate::engine::polling::Depth;
use crate::engine::scope::Scope;
use crate::engine::tuning::LINGER;
use crate::uct;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;
use std::time::Instant;

/// A flush gives up its core after this many empty polls, even if nobody asked it to.
const SPINS: u32 = 4096;

impl Engine {
    pub fn open_scope(&self) -> Scope {
        self.shared.scopes.open(true)
    }

    /// The same, for puts that their target may see and overwrite before they end here. One that is in
    /// doubt when its NIC fails is an error, where any other is done again.
    pub fn open_scope_of_signals(&self) -> Scope {
        self.shared.scopes.open(false)
    }

    /// Flushes a scope, and frees its number for another.
    pub fn close_scope(&self, scope: Scope) -> Result<(), Arc<Error>> {
        let outcome = self.flush(&scope);
        if outcome.as_ref().is_err_and(|error| **error == Error::FlushInCallback) {
            return outcome;
        }
        self.shared.scopes.close(scope);
        outcome
    }

    /// Waits for the operations that any thread has started in a scope, and runs their completions. It
    /// also serves peers, at least once.
    ///
    /// Once an operation of the scope has failed, this and every later flush returns its error.
    #[inline]
    pub fn flush(&self, scope: &Scope) -> Result<(), Arc<Error>> {
        let could_wait = match self.only_context() {
            Some(context) if context.worker.is_polling() => false,
            Some(context) => {
                // The open frames leave first, by the shortest way.
                context.worker.outbound.retry_queues();
                let operations = &context.rma.operations;
                self.wait(|| {
                    (self.progress(), operations.is_empty(scope) && has_run_completions(context))
                });
                true
            }
            None => THIS_THREAD.with(|thread| self.flush_threaded(thread, scope)),
        };
        match could_wait {
            true => self.shared.scopes.error_of(scope).map_or(Ok(()), Err),
            false => Err(Error::FlushInCallback.into()),
        }
    }

    /// Flushes every scope of the process.
    pub fn flush_all(&self) -> Result<(), Arc<Error>> {
        self.shared.scopes.all().iter().try_for_each(|scope| self.flush(scope))
    }

    /// False if this thread is inside a context.
    #[inline(never)]
    fn flush_threaded(&self, thread: &ThisThread, scope: &Scope) -> bool {
        if self.held_context(thread).is_some() {
            return false;
        }
        self.progress_threaded();
        for slot in self.slots().filter(|slot| slot.is_busy.load(Acquire)) {
            let mark = slot.with(|context| context.rma.operations.mark(scope));
            self.wait(|| {
                let depth = thread.schedule.next();
                let (mut count, is_over) = slot.with(|context| {
                    let count = context.progress(depth);
                    (count, context.rma.operations.have_ended(mark) && has_run_completions(context))
                });
                // While we wait on one context, our peers may be waiting on another.
                if !is_over && depth != Depth::Active {
                    count += self.slots().map(|slot| slot.try_progress(thread, depth)).sum::<u32>();
                }
                (count + self.serve(depth, false), is_over)
            });
        }
        true
    }

    /// Repeats `step`, which returns how many things happened and whether the wait is over.
    #[inline(always)]
    pub fn wait(&self, mut step: impl FnMut() -> (u32, bool)) {
        let mut idle = 0;
        loop {
            match step() {
                (_, true) => return,
                (0, _) if idle == SPINS || (idle == 0 && self.shared.runtime.yields()) => {
                    std::thread::yield_now()
                }
                (0, _) => idle += 1,
                _ => idle = 0,
            }
        }
    }

    /// Gives what is on its way out a moment to leave, before the engine is dropped.
    ///
    /// Once the whole job `has_finished`, its ranks need nothing more. Flushing an endpoint to one would
    /// send a packet to a queue pair that it is destroying, which UCX does not always survive.
    pub fn drain(&self, has_finished: bool) {
        let (finished, start) = (has_finished.then_some(self.name().job), Instant::now());
        let is_drained = |slot: &Slot| {
            slot.with(|context| !context.is_busy() && context.worker.is_flushed(finished))
        };
        self.shared.show_warnings();
        let is_over = || self.slots().all(is_drained) && self.service.is_flushed(finished);
        uct::quietly(|| {
            // A send over TCP completes before its bytes have left, so those are waited for without limit.
            let tcp = self.shared.lanes.tcp.as_ref();
            while (!is_over() && start.elapsed() < LINGER)
                || tcp.is_some_and(|tcp| !tcp.is_flushed(finished))
            {
                self.progress();
                std::thread::yield_now();
            }
        });
    }
}

#[inline(always)]
fn has_run_completions(context: &Context) -> bool {
    !context.worker.deferred.due().intersects(Due::COMPLETIONS | Due::ERRORS)
}
