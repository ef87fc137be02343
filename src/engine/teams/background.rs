//! Non-blocking collectives. The program's progress calls advance them, and so does the helper thread.

use super::run::{Outcome, Post, Run, Script};
use crate::engine::counters::{Counter, Counters};
use crate::engine::service::Errand;
use crate::engine::{Fault, tuning};
use crate::uct::Span;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

/// The helper keeps looking so many times after the last job, which spares the next one a system call.
const LINGER: u32 = 32;

pub struct Job<T> {
    pub script: Arc<Script>,
    pub run: Run,
    pub workspace: Vec<u8>,
    /// Where the result goes and who hears of it, unless this is a barrier of our own.
    pub end: Option<(Span, T)>,
}

pub struct Background<T> {
    /// The jobs that have not been handed back. It is read without the lock.
    count: AtomicUsize,
    state: Mutex<State<T>>,
    post: Arc<Post>,
    counters: Arc<Counters>,
}

struct State<T> {
    /// For each team with unfinished jobs, its number and those jobs in order.
    queues: Vec<(usize, VecDeque<Job<T>>)>,
    finished: VecDeque<Job<T>>,
    fault: Option<Box<Fault>>,
    /// How long the helper last rested, for as long as it keeps looking in.
    rest: Option<Duration>,
    /// How often the helper has looked since the last job was added.
    idle_looks: u32,
}

impl<T> Background<T> {
    pub fn new(post: Arc<Post>, counters: Arc<Counters>) -> Self {
        let (queues, finished) = Default::default();
        let state = State { queues, finished, fault: None, rest: None, idle_looks: 0 };
        Self { count: 0.into(), state: state.into(), post, counters }
    }

    /// True if the helper must be told. Waking it costs more than the tasks after a job's last send.
    pub fn add(&self, team: usize, job: Job<T>) -> bool {
        let state = &mut *self.state.lock();
        self.count.fetch_add(1, Relaxed);
        match state.queues.iter_mut().find(|(other, _)| *other == team) {
            Some((_, queue)) => queue.push_back(job),
            None => state.queues.push((team, [job].into())),
        }
        state.advance(&self.post);
        state.idle_looks = 0;
        let last = state
            .queues
            .iter()
            .find(|(other, _)| *other == team)
            .and_then(|(_, queue)| queue.back());
        let needs_helper =
            state.rest.is_none() && last.is_some_and(|job| job.run.owes(&job.script.schedule));
        if needs_helper {
            state.rest = Some(tuning::BLINK);
        }
        needs_helper
    }

    #[inline]
    pub fn is_idle(&self) -> bool {
        self.count.load(Relaxed) == 0
    }

    /// A job that has finished, unless another thread is at work.
    pub fn next_finished(&self) -> Result<Option<Job<T>>, Box<Fault>> {
        let Some(mut state) = self.state.try_lock() else { return Ok(None) };
        if state.finished.is_empty() {
            state.advance(&self.post);
        }
        let job = state.finished.pop_front().inspect(|_| _ = self.count.fetch_sub(1, Relaxed));
        state.fault.take().map_or(Ok(job), Err)
    }
}

impl<T> State<T> {
    /// Returns how many tasks it did.
    fn advance(&mut self, post: &Post) -> usize {
        let mut tasks = 0;
        self.queues.retain_mut(|(_, queue)| {
            while let Some(Job { script, run, workspace, .. }) = queue.front_mut() {
                let before = run.task;
                let outcome = run.advance(script, post, workspace);
                tasks += run.task - before;
                if outcome != Ok(Outcome::Finished) {
                    self.fault = self.fault.take().or(outcome.err());
                    return true;
                }
                self.finished.extend(queue.pop_front());
            }
            false
        });
        tasks
    }
}

/// A store to a bank wakes nobody, so the helper looks: often while that helps, and else ever less so.
impl<T: Send> Errand for Background<T> {
    fn run(&self) -> Option<Duration> {
        let Some(mut state) = self.state.try_lock() else { return Some(tuning::HOLD) };
        let tasks = state.advance(&self.post);
        self.counters.add(Counter::HelperCollectiveTasks, tasks);
        let last = state.rest.unwrap_or(tuning::BLINK);
        state.idle_looks = state.idle_looks.saturating_add(1);
        let is_over = state.queues.is_empty() && state.idle_looks > LINGER;
        let rest = if tasks > 0 { tuning::BLINK } else { tuning::HOLD.min(2 * last) };
        state.rest = Some(rest).filter(|_| !is_over);
        state.rest
    }
}
