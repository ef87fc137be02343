//! The helper thread, which runs the service and the clients' tasks while the program computes.
//!
//! With no traffic it sleeps on the service's armed interfaces and uses no CPU. Arming costs the next
//! sender a system call. So while the program is serving traffic itself, the helper stays unarmed and
//! only checks every [`CHECK_INTERVAL`] whether that is still so.

use crate::engine::os::{self, Waker};
use crate::engine::service::{Service, Visit};
use crate::engine::tuning::SHORTEST_SLEEP;
use parking_lot::Mutex;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

const CHECK_INTERVAL: Duration = Duration::from_millis(2);

/// Work for the helper thread, which runs it with no lock held. It must not call Open MPI, and of the
/// engine only the service.
pub trait Task: Send + Sync {
    /// Returns the longest that it can wait for its next run, or `None` if it is over.
    fn run(&self) -> Option<Duration>;
}

pub struct Helper {
    mailbox: Arc<Mailbox>,
    thread: Option<JoinHandle<()>>,
}

struct Mailbox {
    waker: Waker,
    /// The tasks that the thread has not picked up yet. `None` tells it to stop.
    tasks: Mutex<Option<Vec<Arc<dyn Task>>>>,
}

impl Helper {
    pub(in crate::engine) fn start(service: Arc<Service>) -> std::io::Result<Self> {
        let mailbox = Arc::new(Mailbox { waker: Waker::new()?, tasks: Some(Vec::new()).into() });
        let (its_mailbox, builder) =
            (mailbox.clone(), thread::Builder::new().name("btl-uct".into()));
        service.start_locking();
        let thread = os::without_signals(|| builder.spawn(move || run(&service, &its_mailbox)))?;
        Ok(Self { mailbox, thread: Some(thread) })
    }

    /// Has a task run until it says that it is over.
    pub fn add(&self, task: Arc<dyn Task>) {
        self.mailbox.tasks.lock().as_mut().expect("the helper runs until its drop").push(task);
        self.mailbox.waker.wake();
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        *self.mailbox.tasks.lock() = None;
        self.mailbox.waker.wake();
        if let Some(thread) = self.thread.take() {
            thread.join().expect("the helper does not panic");
        }
    }
}

fn run(service: &Service, mailbox: &Mailbox) {
    os::prefer_short_slices();
    // It grows for as long as nothing moves, so that a stopped peer does not keep the helper busy.
    let mut backoff = SHORTEST_SLEEP;
    let mut tasks = Vec::new();
    while mailbox.tasks.lock().as_mut().map(|new| tasks.append(new)).is_some() {
        let visit = service.progress_as_helper();
        backoff = match visit {
            Visit::Unarmed { made_progress: false } => CHECK_INTERVAL.min(2 * backoff),
            _ => SHORTEST_SLEEP,
        };
        let (armed, mut limit) = match visit {
            Visit::Armed(descriptors) => (descriptors, None),
            Visit::NotNeeded => (Vec::new(), Some(CHECK_INTERVAL)),
            Visit::Unarmed { made_progress: true } => (Vec::new(), Some(Duration::ZERO)),
            Visit::Unarmed { made_progress: false } => (Vec::new(), Some(backoff)),
        };
        tasks.retain(|task| {
            let wanted = task.run();
            limit = limit.into_iter().chain(wanted).min();
            wanted.is_some()
        });
        // SAFETY: the descriptors belong to the service's interfaces, which stay open until its drop.
        let armed: Vec<_> = armed.iter().map(|&fd| unsafe { BorrowedFd::borrow_raw(fd) }).collect();
        mailbox.waker.sleep(&armed, limit);
    }
}
