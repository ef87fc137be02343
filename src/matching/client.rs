//! The calls of the program's threads, and the helper thread's task.

use super::communicators::Group;
use super::outbound::Address;
use super::queues::Pattern;
use super::request::{Outcome, Request};
use super::turns::{Turns, Visit};
use super::worker::Worker;
use crate::engine::{Dedicated, Engine, Error, LONGEST_DELAY, SHORTEST_SLEEP, Task};
use crate::mem::{Buffer, BufferMut};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, fence};
use std::time::{Duration, Instant};

/// The helper thread looks this often whether the program has gone off to compute.
const WATCH_INTERVAL: Duration = Duration::from_millis(2);
/// It stops looking after this many looks that found nothing lent. Calling it back costs a system call.
const PATIENCE: u32 = 64;

/// A call that starts a request returns true if that has ended already. Any other end comes out of
/// [`Self::progress`], because the caller may hold a lock that another request's callback needs.
pub struct Matching<R: Request> {
    shared: Arc<Shared<R>>,
    engine: Arc<Engine>,
}

struct Shared<R: Request> {
    turns: Turns<Worker<R>>,
    /// Whether the helper thread has the task.
    is_watched: AtomicBool,
    /// Whether the worker has been lent since the helper last looked.
    was_lent: AtomicBool,
    /// The helper's looks since it last achieved anything, and since the worker was last lent.
    fruitless: AtomicU32,
    unneeded: AtomicU32,
}

/// What a probe has found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Probed {
    pub envelope: Pattern,
    pub len: usize,
    /// After a matched probe, what [`Matching::receive_probed`] takes.
    pub message: usize,
}

impl<R: Request> Matching<R> {
    /// Also returns the address to publish. Each sender is given `credit`.
    pub fn open(engine: Arc<Engine>, credit: usize) -> Result<(Self, Vec<u8>), Error> {
        let (context, address) = Dedicated::open(engine.clone(), credit as u32)?;
        let turns = Turns::new(Worker::new(context, credit));
        let (is_watched, was_lent, fruitless, unneeded) = Default::default();
        let shared = Shared { turns, is_watched, was_lent, fruitless, unneeded }.into();
        Ok((Self { shared, engine }, address))
    }

    #[inline(always)]
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    #[inline(always)]
    fn with<T>(&self, work: impl FnOnce(&Worker<R>) -> T) -> T {
        let Some(worker) = self.unlocked() else {
            return self.enter_locked(true, move |worker| work(worker)).expect("it is open");
        };
        let (result, wants_helper) = (work(worker), worker.state().wants_helper());
        self.leave(wants_helper);
        result
    }

    /// Ends a use of [`Self::unlocked`].
    #[inline(always)]
    fn leave(&self, wants_helper: bool) {
        if wants_helper && self.call_helper() {
            self.shared.turns.lend();
        }
    }

    #[inline(always)]
    fn unlocked(&self) -> Option<&Worker<R>> {
        // SAFETY: unless the engine locks, the program's threads take turns. No call of ours calls another.
        (!self.engine.is_locking()).then(|| unsafe { self.shared.turns.unlocked() }).flatten()
    }

    /// `None` if another thread is inside, unless the call `waits`.
    #[inline(never)]
    fn enter_locked<T>(&self, waits: bool, work: impl FnOnce(&Worker<R>) -> T) -> Option<T> {
        self.shared.turns.locked(waits, |worker| {
            let result = work(worker);
            (result, worker.state().wants_helper() && self.call_helper())
        })
    }

    /// False if there is no helper thread.
    #[inline(never)]
    fn call_helper(&self) -> bool {
        let Shared { is_watched, was_lent, .. } = &*self.shared;
        let Some(helper) = self.engine.helper() else { return false };
        if !was_lent.load(Relaxed) {
            was_lent.store(true, Relaxed);
            // With the fence in the task: it sees this loan, or we see that it has ended.
            fence(SeqCst);
            if !is_watched.load(Relaxed) && !is_watched.swap(true, Relaxed) {
                helper.add(self.shared.clone());
            }
        }
        true
    }

    /// `rank` is this process's, in its own group. False if another communicator has the context.
    pub fn add_communicator(
        &self,
        ids: (usize, u64),
        rank: u32,
        group: impl Group + 'static,
    ) -> bool {
        self.with(|worker| {
            let state = &mut *worker.state();
            let Some(early) = state.communicators.add(ids, rank, Box::new(group)) else {
                return false;
            };
            for (envelope, message) in early {
                if let Err(why) = state.arrive(envelope, message) {
                    worker
                        .context
                        .report(Error::Malformed { what: "message", from: None, why }.into());
                }
            }
            true
        })
    }

    /// It has no unfinished request.
    pub fn remove_communicator(&self, index: usize) {
        self.with(|worker| worker.state().remove_communicator(index))
    }

    /// Sends a short message whole, if that needs no request.
    #[inline(always)]
    pub fn send_now(&self, to: Address, bytes: Buffer, is_blocking: bool) -> bool {
        match self.unlocked() {
            Some(worker) => worker.state().send_now(to, bytes, is_blocking),
            None => {
                let send =
                    move |worker: &Worker<R>| worker.state().send_now(to, bytes, is_blocking);
                self.enter_locked(true, send) == Some(true)
            }
        }
    }

    pub fn send(&self, to: Address, request: R, is_synchronous: bool) -> bool {
        let id = request.id();
        self.with(|worker| {
            worker.send(to, request, is_synchronous);
            R::take_if_last(&mut worker.state().ends.finished, id)
        })
    }

    /// Receives a short message whole, if that needs no request. If it `may_spin`, it waits a moment for one.
    #[inline(always)]
    pub fn receive_now(
        &self,
        from: (usize, Pattern),
        into: BufferMut,
        may_spin: bool,
    ) -> Option<Outcome> {
        let worker = self.unlocked()?;
        let state = &mut *worker.state();
        let outcome =
            state.receive_now(&worker.context, from, (into, may_spin && !self.engine.is_serving()));
        if state.remotes.has_unsent() {
            worker.pump_all(state);
        }
        outcome
    }

    #[inline(always)]
    pub fn receive(&self, (index, pattern): (usize, Pattern), request: R) -> bool {
        self.with(
            #[inline(always)]
            move |worker| {
                let (state, id) = (&mut *worker.state(), request.id());
                !state.post(index, pattern, request) && worker.answer(state, id)
            },
        )
    }

    /// Ends the receive with this [id](Request::id), unless a message has matched it.
    pub fn cancel_receive(&self, (index, pattern): (usize, Pattern), id: usize) -> bool {
        self.with(|worker| {
            let state = &mut *worker.state();
            state.cancel_receive(index, pattern, id);
            R::take_if_last(&mut state.ends.finished, id)
        })
    }

    /// The same for a send, which ends once its receiver has answered.
    pub fn cancel_send(&self, id: usize) -> bool {
        self.with(|worker| {
            let state = &mut *worker.state();
            state.cancel_send(id);
            worker.answer(state, id)
        })
    }

    /// With `matches`, no other receive can get the message that it finds.
    pub fn probe(&self, (index, pattern): (usize, Pattern), matches: bool) -> Option<Probed> {
        self.with(|worker| {
            let state = &mut *worker.state();
            if matches {
                let matched = state.take_unexpected(index, pattern)?;
                let (envelope, len) = (matched.envelope, matched.message.size());
                return Some(Probed { envelope, len, message: state.probed.insert(matched) });
            }
            let (envelope, message) =
                state.communicators.of_index(index).unexpected.peek(pattern)?;
            Some(Probed { envelope, len: message.size(), message: usize::MAX })
        })
    }

    pub fn receive_probed(&self, message: usize, request: R) -> bool {
        self.with(|worker| {
            let (state, id) = (&mut *worker.state(), request.id());
            let matched = state.probed.remove(message);
            state.ends.begin(&request);
            state.accept(request, matched);
            worker.answer(state, id)
        })
    }

    /// Returns how many things happened, and the requests that have ended.
    #[inline(always)]
    pub fn progress(&self) -> (u32, R::Finished) {
        let Some(worker) = self.unlocked() else { return self.progress_locked() };
        let (count, mut state) = worker.progress_and_borrow();
        let (finished, wants_helper) =
            (std::mem::take(&mut state.ends.finished), state.wants_helper());
        drop(state);
        self.leave(wants_helper);
        (count, finished)
    }

    #[inline(never)]
    fn progress_locked(&self) -> (u32, R::Finished) {
        let progress = |worker: &Worker<R>| {
            let (count, mut state) = worker.progress_and_borrow();
            (count, std::mem::take(&mut state.ends.finished))
        };
        self.enter_locked(false, progress).unwrap_or_default()
    }

    /// Waits for the sends that are still on their way, except to our own job's ranks if it `has_finished`.
    /// Returns how many it gave up, after a peer's timeout of silence.
    pub fn close(self, has_finished: bool) -> usize {
        let worker = self.shared.turns.take().expect("it is closed once");
        let finished = has_finished.then_some(self.engine.name().job);
        let unreceived = || worker.state().remotes.awaited_sends(finished);
        let mut last_heard = Instant::now();
        while unreceived() > 0 && last_heard.elapsed() < self.engine.settings().peer_timeout {
            match worker.progress() + self.engine.progress() {
                0 => std::thread::yield_now(),
                _ => last_heard = Instant::now(),
            }
        }
        worker.context.drain(has_finished, || {
            worker.progress();
            !worker.state().remotes.owes_frames(finished)
        });
        unreceived()
    }
}

impl<R: Request> Task for Shared<R> {
    fn run(&self) -> Option<Duration> {
        let visit = self.turns.visit(|worker| {
            let is_wanted = worker.state().wants_helper();
            is_wanted.then(|| worker.progress_as_helper())
        });
        if self.was_lent.swap(false, Relaxed) {
            self.unneeded.store(0, Relaxed);
        }
        match visit {
            Visit::Did(Some(1..)) => {
                self.fruitless.store(0, Relaxed);
                Some(Duration::ZERO)
            }
            Visit::Did(Some(0)) => {
                let doublings = self.fruitless.load(Relaxed);
                self.fruitless.store(doublings.saturating_add(1), Relaxed);
                Some((SHORTEST_SLEEP * (1 << doublings.min(8))).min(LONGEST_DELAY))
            }
            Visit::Attended => Some(WATCH_INTERVAL),
            Visit::NotLent | Visit::Did(None) => self.linger().then_some(WATCH_INTERVAL),
        }
    }
}

impl<R: Request> Shared<R> {
    /// False once the task ends.
    fn linger(&self) -> bool {
        if self.unneeded.fetch_add(1, Relaxed) < PATIENCE {
            return true;
        }
        self.is_watched.store(false, Relaxed);
        fence(SeqCst);
        self.was_lent.load(Relaxed) && !self.is_watched.swap(true, Relaxed)
    }
}
