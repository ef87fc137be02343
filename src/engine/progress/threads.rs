//! Which context a call uses.
//!
//! Without threads there is one context and no lock. With them, a thread holds one context's lock at
//! a time, and a call from inside a handler or a completion uses the context that the thread holds.

use crate::engine::Engine;
use crate::engine::context::Context;
use crate::engine::counters::Counters;
use crate::engine::error::Error;
use crate::engine::lanes::Interfaces;
use crate::engine::lock::ElidedLock;
use crate::engine::polling::{Depth, PollSchedule};
use crate::engine::service::Service;
use crate::engine::shared::Shared;
use crate::engine::worker::Worker;
use crate::proto::wire::WorkerId;
use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, Release};

/// A context behind its lock, on cache lines of its own.
#[repr(align(128))]
pub struct Slot {
    pub(super) context: ElidedLock<Context>,
    /// Whether the context waits for progress. Other threads read it without the lock.
    pub(super) is_busy: AtomicBool,
    pub counters: Arc<Counters>,
}

pub(super) struct ThisThread {
    /// The context whose lock a caller further up this thread's stack holds.
    held: Cell<Option<NonNull<Context>>>,
    /// Counts threads from 0, in the order of their first calls.
    pub number: Cell<Option<usize>>,
    pub progress_calls: Cell<u32>,
    pub sends: Cell<u32>,
    pub schedule: PollSchedule,
}

thread_local! {
    pub(super) static THIS_THREAD: ThisThread = const {
        ThisThread {
            held: Cell::new(None),
            number: Cell::new(None),
            progress_calls: Cell::new(0),
            sends: Cell::new(0),
            schedule: PollSchedule::new(),
        }
    };
}

impl Slot {
    /// # Safety
    /// Nothing else holds an `Rc` of anything in `opened`. Unless the settings have threads, callers
    /// take turns.
    pub unsafe fn new(
        shared: &Arc<Shared>,
        service: &Arc<Service>,
        id: WorkerId,
        opened: Interfaces,
    ) -> Result<Arc<Self>, Error> {
        let worker = Worker::new(shared.lanes.clone(), id, opened)?;
        let (counters, threads) = (worker.counters.clone(), shared.lanes.settings.threads);
        // SAFETY: from the caller.
        let context = unsafe { ElidedLock::new(Context::new(worker, shared, service), threads) };
        Ok(Arc::new(Self { context, is_busy: false.into(), counters }))
    }

    /// Locks the context for a thread of the program that does not hold it.
    #[inline]
    pub fn with<R>(&self, work: impl FnOnce(&Context) -> R) -> R {
        THIS_THREAD.with(|thread| self.context.with(|context| self.enter(thread, context, work)))
    }

    /// Makes progress, unless another thread is in the context.
    pub(super) fn try_progress(&self, thread: &ThisThread, depth: Depth) -> u32 {
        let progress = |context: &_| self.enter(thread, context, |context| context.progress(depth));
        self.context.try_with(progress).unwrap_or(0)
    }

    #[inline]
    fn enter<R>(
        &self,
        thread: &ThisThread,
        context: &Context,
        work: impl FnOnce(&Context) -> R,
    ) -> R {
        /// Restores `held`, even if `work` panics.
        struct Restore<'a>(&'a ThisThread, Option<NonNull<Context>>);
        impl Drop for Restore<'_> {
            fn drop(&mut self) {
                self.0.held.set(self.1);
            }
        }
        let _restore = Restore(thread, thread.held.replace(Some(context.into())));
        let result = work(context);
        let is_busy = context.is_busy() || context.worker.has_active_socket();
        if self.is_busy.load(Relaxed) != is_busy {
            self.is_busy.store(is_busy, Release);
        }
        result
    }
}

impl Engine {
    /// Runs `work` on the calling thread's context.
    #[inline(always)]
    pub fn with_context<R>(&self, work: impl FnOnce(&Context) -> R) -> R {
        match self.only_context() {
            Some(context) => work(context),
            // A new closure, so that only this branch has to put what `work` captures in memory.
            None => self.with_locked_context(move |context| work(context)),
        }
    }

    #[inline(never)]
    fn with_locked_context<R>(&self, work: impl FnOnce(&Context) -> R) -> R {
        THIS_THREAD.with(|thread| match self.held_context(thread) {
            Some(context) => work(context),
            None => self.own_slot(thread).with(work),
        })
    }

    /// Runs `work` on the first context. Call it outside any handler or completion.
    #[inline(always)]
    pub fn with_first_context<R>(&self, work: impl FnOnce(&Context) -> R) -> R {
        match self.only_context() {
            Some(context) => work(context),
            None => self.with_locked_first_context(move |context| work(context)),
        }
    }

    #[inline(never)]
    fn with_locked_first_context<R>(&self, work: impl FnOnce(&Context) -> R) -> R {
        self.first.with(work)
    }

    /// Locks contexts from now on: threads have started, or the helper thread has to enter contexts.
    ///
    /// # Safety
    /// They are locked already, or no other call of the engine is running.
    pub unsafe fn lock_contexts(&self) {
        self.runtime().trace(format_args!("the engine takes locks from now on"));
        self.shared.peers.forbid_inline_sends();
        // SAFETY: from the caller.
        unsafe { self.first.context.start_locking() };
        self.service.start_locking();
        // Calls without the lock did not keep this up to date.
        self.first.is_busy.store(true, Release);
        self.is_locking.store(true, Relaxed);
    }

    /// Whether several threads may be calling.
    pub fn is_locking(&self) -> bool {
        self.is_locking.load(Relaxed)
    }

    /// The one context of a process that takes no locks.
    #[inline(always)]
    pub fn only_context(&self) -> Option<&Context> {
        // SAFETY: it is not locking, and cannot start to during another call of the engine.
        (!self.is_locking.load(Relaxed)).then(|| unsafe { self.first.context.assume_held() })
    }

    /// The context that this thread is inside of, if it belongs to this engine.
    #[inline]
    pub(super) fn held_context<'a>(&self, thread: &'a ThisThread) -> Option<&'a Context> {
        // SAFETY: a caller further up the stack holds its lock, and so keeps it alive.
        let context = unsafe { thread.held.get()?.as_ref() };
        Arc::ptr_eq(&context.shared, &self.shared).then_some(context)
    }

    pub(super) fn own_slot(&self, thread: &ThisThread) -> &Arc<Slot> {
        let number = thread.number.get().unwrap_or_else(|| self.threads_seen.fetch_add(1, Relaxed));
        thread.number.set(Some(number + usize::from(!self.settings().bind_threads)));
        let Some(other) = (number % (self.others.len() + 1)).checked_sub(1) else {
            return &self.first;
        };
        let open = || {
            let id = WorkerId::context(other + 1);
            let opened = self.shared.lanes.open_interfaces(id);
            // SAFETY: the interfaces are new, and there are other contexts only with threads.
            let slot = opened
                .and_then(|opened| unsafe { Slot::new(&self.shared, &self.service, id, opened) });
            slot.inspect_err(|error| self.shared.runtime.warn(error)).ok()
        };
        // A thread whose own context cannot be opened shares the first.
        self.others[other].get_or_init(open).as_ref().unwrap_or(&self.first)
    }

    pub(in crate::engine) fn slots(&self) -> impl Iterator<Item = &Slot> {
        let others = self.others.iter().filter_map(|slot| slot.get()?.as_deref());
        [&*self.first].into_iter().chain(others)
    }
}
