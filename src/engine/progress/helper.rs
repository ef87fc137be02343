//! The helper thread, which runs the service, the clients' tasks and TCP's unsent frames while the program computes.
//!
//! With no traffic it sleeps on the service's armed interfaces and uses no CPU. Arming costs the next
//! sender a system call. So while the program is serving traffic itself, the helper stays unarmed and
//! only checks every [`CHECK_INTERVAL`] whether that is still so.

use crate::engine::os::{self, Waker};
use crate::engine::service::{Service, Visit};
use crate::engine::tuning::{LONGEST_DELAY, SHORTEST_SLEEP};
use crate::tcp::Tcp;
use parking_lot::Mutex;
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

const CHECK_INTERVAL: Duration = Duration::from_millis(2);

/// Work for the helper thread, which runs it with no lock held. It must not call Open MPI, and of the
/// engine only the service and a [dedicated context](crate::engine::Dedicated).
pub trait Task: Send + Sync {
    /// Returns the longest that it can wait for its next run, or `None` if it is over.
    fn run(&self) -> Option<Duration>;
}

/// The thread starts with its first work.
#[derive(Default)]
pub struct Helper(Arc<Mailbox>);

#[derive(Default)]
struct Mailbox(Mutex<Orders>);

#[derive(Default)]
struct Orders {
    /// The tasks that the thread has not picked up yet.
    tasks: Vec<Arc<dyn Task>>,
    /// A job that only sends messages leaves the service to the program.
    service: Option<Arc<Service>>,
    /// The lane whose callers the thread greets.
    tcp: Option<Arc<Tcp>>,
    thread: Option<(JoinHandle<()>, Arc<Waker>)>,
    must_stop: bool,
}

impl Helper {
    /// Has the thread run the service from now on.
    pub(in crate::engine) fn serve(&self, service: &Arc<Service>) -> io::Result<()> {
        service.start_locking();
        self.0.order(|orders| orders.service = Some(service.clone()))
    }

    /// Has a task run until it says that it is over.
    pub fn add(&self, task: Arc<dyn Task>) {
        self.0
            .order(|orders| orders.tasks.push(task))
            .expect("only a running helper is handed out");
    }

    /// Has the thread take connections while the program computes. Otherwise strangers could fill the
    /// kernel's queue of them, and a peer's dial would time out.
    pub(in crate::engine) fn greet_for(&self, tcp: &Arc<Tcp>) -> io::Result<()> {
        self.0.order(|orders| orders.tcp = Some(tcp.clone()))
    }

    /// Has the thread write the frames that the TCP lane has taken and not sent.
    pub(in crate::engine) fn write_for(&self, tcp: &Arc<Tcp>) {
        let (mailbox, task) = (self.0.clone(), Arc::new(WriteUnsent(Arc::downgrade(tcp))));
        tcp.set_helper(move || mailbox.order(|orders| orders.tasks.push(task.clone())).is_ok());
    }
}

struct WriteUnsent(Weak<Tcp>);

impl Task for WriteUnsent {
    fn run(&self) -> Option<Duration> {
        self.0.upgrade()?.send_unsent().then_some(LONGEST_DELAY)
    }
}

impl Mailbox {
    fn order(self: &Arc<Self>, write: impl FnOnce(&mut Orders)) -> io::Result<()> {
        let mut orders = self.0.lock();
        if orders.must_stop {
            return Err(io::Error::other("the engine is closing"));
        }
        let waker = match &orders.thread {
            Some((_, waker)) => waker.clone(),
            None => {
                let (mailbox, waker) = (self.clone(), Arc::new(Waker::new()?));
                let (builder, its_waker) =
                    (thread::Builder::new().name(os::HELPER_THREAD.into()), waker.clone());
                let thread =
                    os::without_signals(|| builder.spawn(move || run(&mailbox, &its_waker)))?;
                orders.thread.insert((thread, waker)).1.clone()
            }
        };
        write(&mut orders);
        drop(orders);
        waker.wake();
        Ok(())
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        let stop = Orders { must_stop: true, ..Orders::default() };
        let last = std::mem::replace(&mut *self.0.0.lock(), stop);
        if let Some((thread, waker)) = last.thread {
            waker.wake();
            thread.join().expect("the helper does not panic");
        }
    }
}

fn run(mailbox: &Mailbox, waker: &Arc<Waker>) {
    os::prefer_short_slices();
    // It grows for as long as nothing moves, so that a stopped peer does not keep the helper busy.
    let mut backoff = SHORTEST_SLEEP;
    let (mut tasks, mut service, mut tcp) = (Vec::new(), None, None);
    loop {
        let mut orders = mailbox.0.lock();
        if orders.must_stop {
            return;
        }
        tasks.append(&mut orders.tasks);
        service = service.or(orders.service.take());
        tcp = tcp.or(orders.tcp.take());
        drop(orders);
        let visit = service
            .as_ref()
            .map_or(Visit::Armed(Vec::new(), None), |s| s.progress_as_helper(waker));
        backoff = match visit {
            Visit::Unarmed { made_progress: false } => CHECK_INTERVAL.min(2 * backoff),
            _ => SHORTEST_SLEEP,
        };
        let (mut armed, mut limit) = match visit {
            Visit::Armed(descriptors, limit) => (descriptors, limit),
            Visit::NotNeeded => (Vec::new(), Some(CHECK_INTERVAL)),
            Visit::Unarmed { made_progress: true } => (Vec::new(), Some(Duration::ZERO)),
            Visit::Unarmed { made_progress: false } => (Vec::new(), Some(backoff)),
        };
        if let Some((callers, wanted)) = tcp.as_ref().map(|tcp| tcp.greet()) {
            armed.push(callers);
            limit = limit.into_iter().chain(wanted).min();
        }
        tasks.retain(|task| {
            let wanted = task.run();
            limit = limit.into_iter().chain(wanted).min();
            wanted.is_some()
        });
        // SAFETY: the descriptors belong to the service and the lane, which this thread keeps alive.
        let armed: Vec<_> = armed.iter().map(|&fd| unsafe { BorrowedFd::borrow_raw(fd) }).collect();
        waker.sleep(&armed, limit);
    }
}
