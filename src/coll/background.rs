//! Non-blocking collectives. The program's progress calls advance them, and so does the helper thread.

use super::error::Error;
use super::run::{Outcome, Plan, Run, Transport};
use crate::engine::{Counter, Counters, LONGEST_DELAY, SHORTEST_SLEEP, Task};
use crate::mem::LentMut;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

/// The helper polls this many more times after the last job, which spares the next one a system call.
const LINGER: u32 = 32;

pub struct Job<T> {
    pub plan: Arc<Plan>,
    pub run: Run,
    pub workspace: Vec<u8>,
    /// The buffer and the request of the program. `None` for a barrier that we added to free banks.
    pub result: Option<(LentMut, T)>,
}

pub struct Background<T> {
    /// The jobs that have not been handed back. It is read without the lock.
    count: AtomicUsize,
    state: Mutex<State<T>>,
    transport: Arc<Transport>,
    counters: Arc<Counters>,
}

struct State<T> {
    /// For each team with unfinished jobs, its number and those jobs in order.
    queues: Vec<(usize, VecDeque<Job<T>>)>,
    finished: VecDeque<Job<T>>,
    error: Option<Box<Error>>,
    /// How long the helper last slept; `None` while it is not polling for us.
    sleep: Option<Duration>,
    /// How often the helper has polled since the last job was added.
    idle_polls: u32,
}

impl<T> Background<T> {
    pub fn new(transport: Arc<Transport>, counters: Arc<Counters>) -> Self {
        let (queues, finished) = Default::default();
        let state = State { queues, finished, error: None, sleep: None, idle_polls: 0 };
        Self { count: 0.into(), state: state.into(), transport, counters }
    }

    /// True if the helper thread must be given this task. It is not woken for a job that has made its
    /// last send, because waking it costs more than the rest of such a job.
    pub fn add(&self, team: usize, job: Job<T>) -> bool {
        let state = &mut *self.state.lock();
        self.count.fetch_add(1, Relaxed);
        match state.queues.iter_mut().find(|(other, _)| *other == team) {
            Some((_, queue)) => queue.push_back(job),
            None => state.queues.push((team, [job].into())),
        }
        state.advance(&self.transport);
        state.idle_polls = 0;
        let last = state
            .queues
            .iter()
            .find(|(other, _)| *other == team)
            .and_then(|(_, queue)| queue.back());
        let needs_helper = state.sleep.is_none()
            && last.is_some_and(|job| job.run.has_sends_left(&job.plan.schedule));
        if needs_helper {
            state.sleep = Some(SHORTEST_SLEEP);
        }
        needs_helper
    }

    #[inline]
    pub fn is_idle(&self) -> bool {
        self.count.load(Relaxed) == 0
    }

    /// A job that has finished, unless another thread is at work.
    pub fn next_finished(&self) -> Result<Option<Job<T>>, Box<Error>> {
        let Some(mut state) = self.state.try_lock() else { return Ok(None) };
        if state.finished.is_empty() {
            state.advance(&self.transport);
        }
        let job = state.finished.pop_front().inspect(|_| _ = self.count.fetch_sub(1, Relaxed));
        state.error.take().map_or(Ok(job), Err)
    }
}

impl<T> State<T> {
    /// Returns how many tasks it did.
    fn advance(&mut self, transport: &Transport) -> usize {
        let mut tasks = 0;
        self.queues.retain_mut(|(_, queue)| {
            while let Some(Job { plan, run, workspace, .. }) = queue.front_mut() {
                let before = run.task;
                let outcome = run.advance(plan, transport, workspace);
                tasks += run.task - before;
                if outcome != Ok(Outcome::Finished) {
                    self.error = self.error.take().or(outcome.err());
                    return true;
                }
                self.finished.extend(queue.pop_front());
            }
            false
        });
        tasks
    }
}

/// A store to a bank wakes nobody, so the helper polls: often while that advances a job, and otherwise
/// less and less often.
impl<T: Send> Task for Background<T> {
    fn run(&self) -> Option<Duration> {
        let Some(mut state) = self.state.try_lock() else { return Some(LONGEST_DELAY) };
        let tasks = state.advance(&self.transport);
        self.counters.add(Counter::HelperCollectiveTasks, tasks);
        let last = state.sleep.unwrap_or(SHORTEST_SLEEP);
        state.idle_polls = state.idle_polls.saturating_add(1);
        let is_over = state.queues.is_empty() && state.idle_polls > LINGER;
        let sleep = if tasks > 0 { SHORTEST_SLEEP } else { LONGEST_DELAY.min(2 * last) };
        state.sleep = Some(sleep).filter(|_| !is_over);
        state.sleep
    }
}
