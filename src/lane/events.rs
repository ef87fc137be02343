//! What a lane has to tell its worker, other than frames.
//!
//! UCT may report a completion or a failure from inside any call. So lanes only queue an event, which
//! the worker handles once no lane is on the stack.

use super::Error;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};

/// Whoever posts operations that end later: zero-copy sends, RDMA reads and atomics.
pub trait CompletionHandler {
    /// The operation that it calls `key` has ended. An atomic's result is the value that it fetched.
    fn completed(self: Rc<Self>, key: usize, result: Result<u64, Error>);
}

pub enum Event {
    Completed {
        handler: Weak<dyn CompletionHandler>,
        key: usize,
        result: Result<u64, Error>,
    },
    /// The connection with this [`id`](super::Connection::id) has failed.
    Broken {
        connection: usize,
        cause: Error,
    },
    /// UCT has put off work until its whole worker is progressed, which should not wait for a tick.
    HasDeferredCallbacks,
    /// The flow with this tag has come to `position`, and its sender should hear so.
    Received {
        tag: u64,
        position: u64,
    },
    /// A NIC has brought a frame that is not of this job.
    ForeignFrame,
}

#[derive(Default)]
pub struct Events {
    has_some: Cell<bool>,
    queue: RefCell<VecDeque<Event>>,
}

impl Events {
    pub fn push(&self, event: Event) {
        self.queue.borrow_mut().push_back(event);
        self.has_some.set(true);
    }

    pub fn pop(&self) -> Option<Event> {
        let mut queue = self.queue.borrow_mut();
        let event = queue.pop_front();
        self.has_some.set(!queue.is_empty());
        event
    }

    /// Drops the failures of a connection that is closed, because another may get its id.
    pub fn forget(&self, closed: usize) {
        let is_stale = |event: &Event| matches!(event, Event::Broken { connection, .. } if *connection == closed);
        self.queue.borrow_mut().retain(|event| !is_stale(event));
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        !self.has_some.get()
    }
}
