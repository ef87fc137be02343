//! Non-blocking collectives. The program's progress calls advance them, and so does the helper thread.

use super::error::Error;
use super::link::Transport;
use super::program::Program;
use super::run::{Buffers, Outcome, Plan, Run, SequenceId};
use crate::engine::{Counter, Counters, LONGEST_DELAY, SHORTEST_SLEEP, Task};
use crate::mem::{Lent, LentMut};
use crossbeam_queue::SegQueue;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed, Ordering::SeqCst};
use std::time::Duration;

/// The helper polls this many more times after the last job, which spares the next one a system call.
const LINGER: u32 = 32;

pub struct Job<T> {
    pub plan: Arc<Plan>,
    pub run: Run,
    pub input: Lent,
    pub output: LentMut,
    pub scratch: Vec<u8>,
    pub request: T,
}

pub struct Background<T> {
    /// The jobs that have not been handed back. It is read without the lock.
    count: AtomicUsize,
    /// New jobs. Adding one takes no lock, because the library may start a collective from within a send of ours.
    added: SegQueue<Job<T>>,
    is_helped: AtomicBool,
    state: Mutex<State<T>>,
    transport: Arc<Transport>,
    counters: Arc<Counters>,
}

struct State<T> {
    /// For each sequence with unfinished jobs, those jobs in order.
    queues: Vec<(SequenceId, VecDeque<Job<T>>)>,
    finished: VecDeque<Job<T>>,
    error: Option<Box<Error>>,
    /// How long the helper last slept, and how often it has polled since the last job was added.
    sleep: Duration,
    idle_polls: u32,
}

impl<T> Background<T> {
    pub fn new(transport: Arc<Transport>, counters: Arc<Counters>) -> Self {
        let (queues, finished, count, added, is_helped) = Default::default();
        let state = State { queues, finished, error: None, sleep: SHORTEST_SLEEP, idle_polls: 0 };
        Self { count, added, is_helped, state: state.into(), transport, counters }
    }

    pub fn add(&self, job: Job<T>) {
        self.count.fetch_add(1, Relaxed);
        self.added.push(job);
    }

    /// Starts what was added. True if the helper thread must be given this task. It is not woken for jobs that
    /// nobody waits for any more, because waking it costs more than the rest of such a job.
    pub fn begin(&self, program: &Program) -> bool {
        let Some(mut state) = self.state.try_lock() else { return self.claim_helper() };
        self.advance(&mut state, Some(program));
        let is_awaited = |job: &Job<T>| job.run.is_awaited(&job.plan);
        state.queues.iter().filter_map(|(_, queue)| queue.back()).any(is_awaited)
            && self.claim_helper()
    }

    /// False if the helper has the task already.
    fn claim_helper(&self) -> bool {
        !self.is_helped.swap(true, SeqCst)
    }

    #[inline]
    pub fn is_idle(&self) -> bool {
        self.count.load(Relaxed) == 0
    }

    /// The request of a job that has finished, unless another thread is at work.
    pub fn next_finished(&self, program: &Program) -> Result<Option<T>, Box<Error>> {
        let Some(mut state) = self.state.try_lock() else { return Ok(None) };
        if state.finished.is_empty() {
            self.advance(&mut state, Some(program));
        }
        let job = state.finished.pop_front().inspect(|_| _ = self.count.fetch_sub(1, Relaxed));
        state.error.take().map_or(Ok(job.map(|job| job.request)), Err)
    }

    /// Returns how many jobs got further.
    fn advance(
        &self,
        State { queues, finished, error, idle_polls, .. }: &mut State<T>,
        program: Option<&Program>,
    ) -> usize {
        while let Some(job) = self.added.pop() {
            *idle_polls = 0;
            match queues.iter_mut().find(|(sequence, _)| *sequence == job.plan.sequence) {
                Some((_, queue)) => queue.push_back(job),
                None => queues.push((job.plan.sequence, [job].into())),
            }
        }
        let mut moved = 0;
        queues.retain_mut(|(_, queue)| {
            while let Some(Job { plan, run, input, output, scratch, .. }) = queue.front_mut() {
                let buffers = Buffers {
                    input: input.buffer(),
                    output: output.buffer(),
                    scratch: scratch.as_mut_slice().into(),
                };
                // SAFETY: the job keeps its plan, its loans and its scratch until it has finished.
                let outcome = unsafe { run.advance(plan, &buffers, &self.transport, program) };
                moved += usize::from(matches!(outcome, Ok(Outcome::Moved | Outcome::Finished)));
                if outcome != Ok(Outcome::Finished) {
                    *error = error.take().or(outcome.err());
                    return true;
                }
                finished.extend(queue.pop_front());
            }
            false
        });
        moved
    }
}

/// A store to a bank wakes nobody, so the helper polls: often while that advances a job, and otherwise
/// less and less often.
impl<T: Send> Task for Background<T> {
    fn run(&self) -> Option<Duration> {
        let Some(mut state) = self.state.try_lock() else { return Some(LONGEST_DELAY) };
        let moved = self.advance(&mut state, None);
        self.counters.add(Counter::HelperCollectiveTasks, moved);
        state.idle_polls = state.idle_polls.saturating_add(1);
        let is_over = state.queues.is_empty() && state.idle_polls > LINGER;
        state.sleep =
            if moved > 0 || is_over { SHORTEST_SLEEP } else { LONGEST_DELAY.min(2 * state.sleep) };
        if !is_over {
            return Some(state.sleep);
        }
        // Whoever added a job meanwhile may have found the helper still at work, and so not have called it.
        self.is_helped.store(false, SeqCst);
        (!self.added.is_empty() && self.claim_helper()).then_some(state.sleep)
    }
}
