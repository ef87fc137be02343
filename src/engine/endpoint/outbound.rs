//! What the endpoints of one worker share: the list of queues to retry, and their budget.

use super::Endpoint;
use crate::engine::deferred::{Deferred, Due};
use crate::engine::lanes::Lanes;
use crate::engine::polling::LaneSets;
use crate::engine::tuning;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

/// This many buffers of frames that have left are kept for later ones.
const SPARE_BUFFERS: usize = 16;

pub struct Outbound {
    pub lane_sets: LaneSets,
    /// Counts the worker's polls.
    pub polls: Cell<u32>,
    /// The memory that queued frames and messages hold.
    queued_bytes: Cell<usize>,
    /// The endpoints whose queues progress has to retry.
    to_retry: RefCell<Vec<Rc<Endpoint>>>,
    /// The carriers that a retry has given frames to.
    listed_late: RefCell<Vec<Rc<Endpoint>>>,
    failed: RefCell<Vec<Rc<Endpoint>>>,
    spare_buffers: RefCell<Vec<Vec<u8>>>,
    pub deferred: Rc<Deferred>,
    pub lanes: Arc<Lanes>,
}

impl Outbound {
    pub fn new(lanes: Arc<Lanes>, deferred: Rc<Deferred>) -> Self {
        let (lane_sets, polls, queued_bytes, to_retry, listed_late, failed, spare_buffers) =
            Default::default();
        Self {
            lane_sets,
            polls,
            queued_bytes,
            to_retry,
            listed_late,
            failed,
            spare_buffers,
            deferred,
            lanes,
        }
    }

    #[inline(always)]
    pub fn is_over_budget(&self) -> bool {
        self.queued_bytes.get() >= tuning::QUEUE_BUDGET
    }

    #[inline]
    pub(super) fn charge(&self, bytes: usize) {
        self.queued_bytes.set(self.queued_bytes.get() + bytes);
    }

    #[inline]
    pub(super) fn refund(&self, bytes: usize) {
        self.queued_bytes.set(self.queued_bytes.get() - bytes);
    }

    pub(super) fn take_buffer(&self) -> Vec<u8> {
        self.spare_buffers.borrow_mut().pop().unwrap_or_default()
    }

    pub(super) fn return_buffer(&self, mut buffer: Vec<u8>) {
        let spare = &mut *self.spare_buffers.borrow_mut();
        if spare.len() < SPARE_BUFFERS && buffer.capacity() <= 2 * tuning::AGGREGATE_FRAME {
            buffer.clear();
            spare.push(buffer);
        }
    }

    #[inline]
    pub(super) fn list(&self, endpoint: Rc<Endpoint>) {
        match self.to_retry.try_borrow_mut() {
            Ok(mut to_retry) => to_retry.push(endpoint),
            Err(_) => return self.list_later(endpoint),
        }
        self.deferred.schedule(Due::QUEUES);
    }

    #[cold]
    fn list_later(&self, endpoint: Rc<Endpoint>) {
        self.listed_late.borrow_mut().push(endpoint);
        self.deferred.schedule(Due::FLOWS);
    }

    pub fn list_carriers(&self) {
        self.listed_late.take().into_iter().for_each(|endpoint| self.list(endpoint));
    }

    /// Sends what the lanes take from every queue. It neither polls nor calls a client.
    #[inline(always)]
    pub fn retry_queues(&self) {
        let to_retry = &mut *self.to_retry.borrow_mut();
        to_retry.retain(|endpoint| endpoint.retry());
        if to_retry.is_empty() {
            self.deferred.take(Due::QUEUES);
        }
    }

    #[cold]
    pub(super) fn list_failed(&self, endpoint: Rc<Endpoint>) {
        self.failed.borrow_mut().push(endpoint);
        self.deferred.schedule(Due::FAILURES);
    }

    #[cold]
    pub fn take_failed(&self) -> Vec<Rc<Endpoint>> {
        self.deferred.take(Due::FAILURES);
        self.failed.take()
    }

    /// For a worker that closes: the lists and their endpoints keep each other alive.
    pub fn clear(&self) {
        [self.to_retry.take(), self.listed_late.take(), self.failed.take()]
            .concat()
            .iter()
            .for_each(|e| e.drop_queued());
    }
}
