//! Work that a worker puts off until no lane is on the stack and none of its state is borrowed.
//!
//! Completions and error reports call the client, which may call the engine again. UCT must not be
//! progressed from inside its own callbacks. So code at any depth only notes what is due.

use super::completion::Completion;
use super::error::Error;
use crate::proto::wire::{Malformed, Name};
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::sync::Arc;

bitflags::bitflags! {
    #[derive(Clone, Copy, Default)]
    pub struct Due: u16 {
        /// Some endpoint's outbound queue is not empty.
        const QUEUES = 1;
        const WIREUP = 1 << 1;
        /// Some endpoint has failed, or has been given work since it did.
        const FAILURES = 1 << 2;
        /// cma has something to copy.
        const COPIES = 1 << 3;
        const ERRORS = 1 << 4;
        const COMPLETIONS = 1 << 5;
        /// A NIC has refused a client's message.
        const REFUSED = 1 << 6;
        /// Acknowledgements or detours wait.
        const FLOWS = 1 << 7;
        /// Puts or gets have to be done again because their NIC has failed, or pass through host memory.
        const DETOURED_OPERATIONS = 1 << 8;
    }
}

/// An error for the runtime.
pub struct Report {
    pub error: Arc<Error>,
    pub gravity: Gravity,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Gravity {
    /// The job goes on.
    Warning,
    /// A connection was closed with nothing in flight, which also happens when its peer has finished.
    MayBeNormalExit,
    /// The network to a peer is gone. That matters unless we are done with the peer.
    Outage,
    Error,
}

#[derive(Default)]
pub struct Deferred {
    due: Cell<Due>,
    completions: RefCell<VecDeque<(Completion, Option<Arc<Error>>)>>,
    reports: RefCell<VecDeque<Report>>,
}

impl Deferred {
    #[inline(always)]
    pub fn due(&self) -> Due {
        self.due.get()
    }

    #[inline(always)]
    pub fn schedule(&self, work: Due) {
        self.due.set(self.due.get() | work);
    }

    /// Whether `work` was due. It no longer is.
    #[inline(always)]
    pub fn take(&self, work: Due) -> bool {
        self.due.replace(self.due.get() - work).intersects(work)
    }

    #[inline(always)]
    pub fn complete(&self, completion: Completion, error: Option<Arc<Error>>) {
        self.completions.borrow_mut().push_back((completion, error));
        self.schedule(Due::COMPLETIONS);
    }

    /// Returns how many it ran.
    #[inline]
    pub fn run_completions(&self) -> u32 {
        let mut count = 0;
        while self.due().contains(Due::COMPLETIONS) {
            let mut completions = self.completions.borrow_mut();
            let (completion, error) = completions.pop_front().expect("one is due");
            if completions.is_empty() {
                self.take(Due::COMPLETIONS);
            }
            drop(completions);
            completion.run(error.as_deref().map_or(Ok(()), Err));
            count += 1;
        }
        count
    }

    #[cold]
    pub fn report(&self, report: Report) {
        self.reports.borrow_mut().push_back(report);
        self.schedule(Due::ERRORS);
    }

    #[cold]
    pub fn report_error(&self, error: Arc<Error>) {
        self.report(Report { error, gravity: Gravity::Error });
    }

    #[cold]
    pub fn report_malformed(&self, what: &'static str, from: Option<Name>, why: Malformed) {
        self.report_error(Error::Malformed { what, from, why }.into());
    }

    #[cold]
    pub fn take_reports(&self) -> VecDeque<Report> {
        self.take(Due::ERRORS);
        self.reports.take()
    }
}
