//! Which context a call uses, and how progress and flushes reach them all.
//!
//! Without threads there is one context and no lock. With them, a thread holds one context's lock at
//! a time, and a call from inside a callback uses the context that the thread already holds.

use super::context::Context;
use super::counters::Counters;
use super::fabric::Opened;
use super::guarded::Guarded;
use super::port::{Depth, Pace, Port};
use super::service::Trouble;
use super::{Engine, Fault, Host, Phase, Shared};
use crate::wire::PortId;
use std::cell::Cell;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// A waiting flush gives up its core after this many empty polls, even if nobody asked it to.
const PATIENCE: u32 = 4096;
/// A thread looks at the contexts of the others once in this many progress calls.
const SWEEP: u32 = 8;
const SENDS_PER_SWEEP: u32 = 256;

#[repr(align(128))]
pub(super) struct Slot<H: Host> {
    context: Guarded<Context<H>>,
    /// Whether the context waits for progress. Others read it without the lock.
    busy: AtomicBool,
    pub counters: Arc<Counters>,
}

struct Caller {
    /// The slot whose lock this thread holds.
    held: Cell<*const ()>,
    /// Counts threads from 0, in order of their first call.
    number: Cell<Option<usize>>,
    calls: Cell<u32>,
    sends: Cell<u32>,
    pace: Pace,
}

thread_local! {
    static CALLER: Caller = const { Caller { held: Cell::new(ptr::null()), number: Cell::new(None), calls: Cell::new(0), sends: Cell::new(0), pace: Pace::new() } };
}

impl<H: Host> Slot<H> {
    /// # Safety
    /// Unless the settings have threads, callers take turns.
    pub unsafe fn new(
        shared: &Arc<Shared<H>>,
        index: usize,
        opened: Opened,
    ) -> Result<Arc<Self>, Fault> {
        let port = Port::new(shared.fabric.clone(), PortId::context(index), opened)?;
        let counters = port.counters.clone();
        // SAFETY: the context owns its port and all that was made from it, and lends out none of it.
        let context = unsafe {
            Guarded::new(Context::new(port, shared.clone()), shared.fabric.settings.threads)
        };
        let slot = Arc::new(Self { context, busy: false.into(), counters });
        // SAFETY: the context stays in its `Arc`, and owns the port.
        slot.context.with(|context| unsafe { context.port.listen(context) })?;
        Ok(slot)
    }

    fn enter<R>(
        &self,
        caller: &Caller,
        context: &Context<H>,
        work: impl FnOnce(&Context<H>) -> R,
    ) -> R {
        caller.held.set(ptr::from_ref(self).cast());
        let result = work(context);
        caller.held.set(ptr::null());
        let busy = context.is_busy() || context.port.has_hot_socket();
        if self.busy.load(Relaxed) != busy {
            self.busy.store(busy, Release);
        }
        result
    }

    fn with<R>(&self, caller: &Caller, work: impl FnOnce(&Context<H>) -> R) -> R {
        self.context.with(|context| self.enter(caller, context, work))
    }

    /// Runs `work` on the context, for a thread of the program that is in no callback.
    #[inline]
    pub fn visit<R>(&self, work: impl FnOnce(&Context<H>) -> R) -> R {
        CALLER.with(|caller| self.with(caller, work))
    }

    /// Runs `work` on the context for the helper thread, unless another thread is in it.
    pub fn look_in<R>(&self, work: impl FnOnce(&Context<H>) -> R) -> Option<R> {
        self.context.try_with(work)
    }

    pub fn contend(&self) {
        self.context.contend();
    }

    fn try_progress(&self, caller: &Caller, depth: Depth) -> u32 {
        self.context
            .try_with(|context| self.enter(caller, context, |context| context.progress(depth)))
            .unwrap_or(0)
    }
}

impl<H: Host> Engine<H> {
    /// Runs `work` on the calling thread's context. A callback must not use another engine.
    #[inline(always)]
    pub fn with_context<R>(&self, work: impl FnOnce(&Context<H>) -> R) -> R {
        match self.only_context() {
            Some(context) => work(context),
            None => self.with_own_context(work),
        }
    }

    #[inline(always)]
    fn only_context(&self) -> Option<&Context<H>> {
        // SAFETY: without threads the context is not contended.
        (!self.threads.load(Relaxed)).then(|| unsafe { self.first.context.assume_held() })
    }

    fn held_context(&self, caller: &Caller) -> Option<&Context<H>> {
        // SAFETY: `held` is a slot of this engine, whose lock a caller up this thread's stack holds.
        unsafe {
            caller.held.get().cast::<Slot<H>>().as_ref().map(|slot| slot.context.assume_held())
        }
    }

    #[inline(never)]
    fn with_own_context<R>(&self, work: impl FnOnce(&Context<H>) -> R) -> R {
        CALLER.with(|caller| match self.held_context(caller) {
            Some(context) => work(context),
            None => self.own_slot(caller).with(caller, work),
        })
    }

    #[inline]
    pub(super) fn callers_slot(&self) -> &Arc<Slot<H>> {
        assert!(self.threads.load(Relaxed), "the contexts are locked");
        CALLER.with(|caller| self.own_slot(caller))
    }

    fn own_slot(&self, caller: &Caller) -> &Arc<Slot<H>> {
        let number = caller.number.get().unwrap_or_else(|| self.threads_seen.fetch_add(1, Relaxed));
        caller.number.set(Some(number + usize::from(!self.shared.fabric.settings.bind_threads)));
        let Some(other) = (number % (self.others.len() + 1)).checked_sub(1) else {
            return &self.first;
        };
        let open = || {
            let opened = self.shared.fabric.open_port(PortId::context(other + 1));
            // SAFETY: the settings have threads.
            opened
                .and_then(|opened| unsafe { Slot::new(&self.shared, other + 1, opened) })
                .inspect_err(|fault| self.shared.host.warn(fault))
                .ok()
        };
        // A thread whose own context cannot be opened shares the first.
        self.others[other].get_or_init(open).as_ref().unwrap_or(&self.first)
    }

    pub(super) fn slots(&self) -> impl Iterator<Item = &Slot<H>> {
        [&*self.first]
            .into_iter()
            .chain(self.others.iter().filter_map(|slot| slot.get()?.as_deref()))
    }

    /// Returns how many things happened.
    #[inline(always)]
    pub fn progress(&self) -> u32 {
        let Some(context) = self.only_context() else { return self.progress_threaded() };
        let is_usual = context.pace.count() && !self.service.is_due(Depth::Hot);
        is_usual
            .then(|| context.progress_express())
            .flatten()
            .unwrap_or_else(|| self.progress_fully(context))
    }

    #[inline(never)]
    fn progress_fully(&self, context: &Context<H>) -> u32 {
        let depth = context.pace.depth(context.port.needed_depth() != Depth::Hot);
        context.progress(depth) + self.serve(depth, context.port.is_polling())
    }

    #[inline(never)]
    fn progress_threaded(&self) -> u32 {
        CALLER.with(|caller| {
            let depth = caller.pace.next();
            if let Some(context) = self.held_context(caller) {
                return context.progress(depth) + self.serve(depth, context.port.is_polling());
            }
            caller.calls.set(caller.calls.get().wrapping_add(1));
            let sweeps = caller.calls.get().is_multiple_of(SWEEP);
            let own = caller
                .number
                .get()
                .filter(|_| self.shared.fabric.settings.bind_threads)
                .map(|_| &**self.own_slot(caller));
            let is_due = |slot: &&Slot<H>| {
                let ours = own.is_none_or(|own| ptr::eq(own, *slot));
                ptr::eq(*slot, &*self.first)
                    || depth == Depth::Tick
                    || ((ours || sweeps) && slot.busy.load(Relaxed))
            };
            self.slots().filter(is_due).map(|slot| slot.try_progress(caller, depth)).sum::<u32>()
                + self.serve(depth, false)
        })
    }

    /// For a thread that sends and never waits. Now and then it moves on what other threads left
    /// queued, because the host can reorder only so many messages.
    #[inline(always)]
    pub fn keep_others_moving(&self) {
        if self.threads.load(Relaxed) {
            self.sweep_now_and_then();
        }
    }

    #[inline(never)]
    fn sweep_now_and_then(&self) {
        CALLER.with(|caller| {
            caller.sends.set(caller.sends.get().wrapping_add(1));
            if caller.sends.get().is_multiple_of(SENDS_PER_SWEEP)
                && self.held_context(caller).is_none()
            {
                self.slots()
                    .filter(|slot| slot.busy.load(Relaxed))
                    .for_each(|slot| _ = slot.try_progress(caller, Depth::Warm));
            }
        });
    }

    #[inline(always)]
    fn serve(&self, depth: Depth, in_callback: bool) -> u32 {
        if self.service.is_due(depth) && !in_callback { self.serve_now(depth) } else { 0 }
    }

    #[inline(never)]
    fn serve_now(&self, depth: Depth) -> u32 {
        if depth == Depth::Tick {
            self.shared.pins.tidy();
        }
        self.service.poll(depth).unwrap_or_else(|trouble| {
            let shared = &self.shared;
            match trouble {
                Trouble::Fault(fault) if shared.host.phase() != Phase::Closing => {
                    shared.host.fail(&fault, fault.lost_peer().is_none())
                }
                Trouble::Broken(fault)
                    if fault.lost_peer().is_some_and(|peer| shared.misses(peer)) =>
                {
                    shared.host.fail(&fault, false)
                }
                Trouble::Fault(_) | Trouble::Broken(_) => {}
            }
            0
        })
    }

    /// Waits for every one-sided operation that any thread has started, and runs their callbacks. It
    /// also serves peers, at least once. False from inside a callback, where it cannot wait.
    #[inline]
    pub fn flush(&self) -> bool {
        let Some(context) = self.only_context() else { return self.flush_threaded() };
        if context.port.is_polling() {
            return false;
        }
        self.wait(|| (self.progress(), context.unfinished() == 0));
        true
    }

    #[inline(never)]
    fn flush_threaded(&self) -> bool {
        CALLER.with(|caller| {
            if self.held_context(caller).is_some() {
                return false;
            }
            self.progress_threaded();
            for slot in self.slots().filter(|slot| slot.busy.load(Acquire)) {
                let mark = slot.with(caller, Context::mark);
                self.wait(|| {
                    let depth = caller.pace.next();
                    let (count, finished) = slot.with(caller, |context| {
                        (context.progress(depth), context.has_finished(mark))
                    });
                    (
                        count
                            + if finished || depth == Depth::Hot {
                                self.serve(depth, false)
                            } else {
                                self.progress_others(caller, depth)
                            },
                        finished,
                    )
                });
            }
            true
        })
    }

    /// While a flush waits on one context, its peers may be waiting on another.
    fn progress_others(&self, caller: &Caller, depth: Depth) -> u32 {
        self.slots().map(|slot| slot.try_progress(caller, depth)).sum::<u32>()
            + self.serve(depth, false)
    }

    /// Repeats `step`, which returns how many things happened and whether the wait is over.
    #[inline(always)]
    fn wait(&self, mut step: impl FnMut() -> (u32, bool)) {
        let mut idle = 0;
        loop {
            match step() {
                (_, true) => return,
                (0, _) if idle == PATIENCE || self.shared.host.yields() => std::thread::yield_now(),
                (0, _) => idle += 1,
                _ => idle = 0,
            }
        }
    }

    /// Whether nothing waits to leave: here, or in UCT for a peer outside the `finished` job.
    pub(super) fn is_drained(&self, finished: Option<u32>) -> bool {
        let drained = |slot: &Slot<H>| {
            slot.context.with(|context| !context.is_busy() && context.port.is_flushed(finished))
        };
        self.slots().all(drained) && self.service.is_flushed(finished)
    }
}
