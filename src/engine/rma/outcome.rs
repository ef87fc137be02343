//! How a NIC's operations end: well, in an error, or by being done again in software.

use super::path::Operation;
use super::stream::Job;
use crate::engine::deferred::{Deferred, Due};
use crate::engine::endpoint::Endpoint;
use crate::engine::error::Error;
use crate::engine::scope::Operations;
use crate::lane;
use crate::proto::wire::{Name, PackedKey};
use std::cell::RefCell;
use std::rc::Rc;

/// A key, and the slot of its device in the target's handles.
pub type UsedKey = (u8, PackedKey);

/// What a failed rail has done to an operation.
pub struct Mishap {
    endpoint: Rc<Endpoint>,
    /// The keys of the parts that were posted, which may or may not have taken effect.
    in_doubt: Vec<UsedKey>,
    /// Whether the NIC may still write to the local buffer.
    pub may_still_land: bool,
}

impl Mishap {
    /// The endpoint has broken.
    pub fn new(endpoint: &Rc<Endpoint>, posted_with: Option<UsedKey>) -> Self {
        Self {
            endpoint: endpoint.clone(),
            in_doubt: posted_with.into_iter().collect(),
            may_still_land: false,
        }
    }
}

pub struct Redo {
    pub peer: Name,
    pub job: Job,
    /// Those by which a late write could still land.
    pub keys: Vec<UsedKey>,
}

pub struct Outcomes {
    pub operations: Rc<Operations>,
    redos: RefCell<Vec<Redo>>,
    deferred: Rc<Deferred>,
}

impl Outcomes {
    pub fn new(operations: Rc<Operations>, deferred: Rc<Deferred>) -> Rc<Self> {
        Rc::new(Self { operations, redos: RefCell::default(), deferred })
    }

    /// For an operation of which UCT holds nothing any more.
    #[cold]
    pub fn recover(&self, job: Job, Mishap { endpoint, mut in_doubt, may_still_land }: Mishap) {
        let lost = endpoint.breakage().expect("it has broken");
        let Error::Lost { peer, lane, cause } = (**lost).clone() else {
            unreachable!("it is a loss")
        };
        if !endpoint.may_fail_over() {
            return self
                .operations
                .fail(job.in_flight, &endpoint.fail_operation(lane::Error(cause)));
        }
        let unrepeatable = match job.operation {
            Operation::Atomic(..) if in_doubt.is_empty() => {
                Some(Error::AtomicsLost { peer, lane, cause })
            }
            Operation::Atomic(..) => {
                Some(Error::InDoubt { peer, lane, what: "an atomic operation", cause })
            }
            Operation::Put(_)
                if !in_doubt.is_empty() && !self.operations.may_repeat(&job.in_flight) =>
            {
                Some(Error::InDoubt {
                    peer,
                    lane,
                    what: "a put that its target may be waiting for",
                    cause,
                })
            }
            Operation::Put(_) => None,
            Operation::Get(_) if may_still_land => Some(Error::GetMayLand { peer, lane, cause }),
            Operation::Get(_) => {
                in_doubt.clear();
                None
            }
        };
        match unrepeatable {
            Some(error) => self.operations.fail_and_report(job.in_flight, error.into()),
            None => {
                self.redos.borrow_mut().push(Redo { peer, job, keys: in_doubt });
                self.deferred.schedule(Due::DETOURED_OPERATIONS);
            }
        }
    }

    pub fn take_redos(&self) -> Vec<Redo> {
        self.redos.take()
    }
}

/// An operation that is posted in several parts, which share this. It ends when the last of them is dropped.
pub struct Whole {
    /// `None` only during the drop.
    job: Option<Job>,
    mishap: RefCell<Option<Mishap>>,
    outcomes: Rc<Outcomes>,
}

impl Whole {
    /// Also returns the loan that the parts divide.
    pub fn new(job: Job, outcomes: &Rc<Outcomes>) -> (Rc<Self>, Operation) {
        let for_parts = match &job.operation {
            Operation::Put(from) => Operation::Put(from.part(0, from.len())),
            Operation::Get(into) => Operation::Get(into.part(0, into.len())),
            Operation::Atomic(atomic, into) => Operation::Atomic(*atomic, into.part(0, into.len())),
        };
        (
            Rc::new(Self {
                job: Some(job),
                mishap: RefCell::default(),
                outcomes: outcomes.clone(),
            }),
            for_parts,
        )
    }

    #[cold]
    pub fn note(&self, new: Mishap) {
        match &mut *self.mishap.borrow_mut() {
            Some(Mishap { in_doubt, may_still_land, .. }) => {
                *may_still_land |= new.may_still_land;
                in_doubt.extend(new.in_doubt);
                in_doubt.dedup();
            }
            none => *none = Some(new),
        }
    }
}

impl Drop for Whole {
    fn drop(&mut self) {
        let job = self.job.take().expect("it is dropped once");
        match self.mishap.take() {
            None => self.outcomes.operations.finish(job.in_flight),
            Some(mishap) => self.outcomes.recover(job, mishap),
        }
    }
}
