//! How an endpoint fails. One on a NIC first *breaks*, and fails only if no detour is found.

use super::tunnel::Tunnel;
use super::{Endpoint, State};
use crate::engine::error::Error;
use crate::lane::{self, Connection};
use crate::proto::wire::SenderId;
use std::rc::{Rc, Weak};
use std::sync::Arc;

impl Endpoint {
    /// Its lane takes nothing more. At its next progress the worker finds a detour, or else frees the
    /// connection and fails the operations. The first cause stands.
    #[cold]
    pub fn fail(&self, cause: String) {
        let in_use = self.connection.borrow().as_deref().and_then(Connection::lane_in_use);
        let lane = self.outbound.lanes.label(in_use.unwrap_or(self.to.key.lanes.local));
        if self.breakage.set(Error::Lost { peer: self.peer(), lane, cause }.into()).is_ok() {
            if self.may_fail_over() { self.stop(State::Broken) } else { self.give_up() }
        }
    }

    /// Makes its breakage final.
    #[cold]
    pub fn give_up(&self) {
        if self.failure.set(self.breakage().expect("it has broken").clone()).is_ok() {
            self.stop(State::Failed);
        }
    }

    fn stop(&self, state: State) {
        self.close_inline_send();
        self.state.set(state);
        self.outbound.list_failed(self.rc());
    }

    /// Fails it for good, for an operation that UCT has completed with an error, or that could not be
    /// posted. Returns the error to end that operation with.
    #[cold]
    pub fn fail_operation(&self, cause: lane::Error) -> Arc<Error> {
        self.fail(cause.0);
        self.give_up();
        let error = self.failure().expect("it has just failed").clone();
        if self.should_report(true) {
            self.outbound.deferred.report_error(error.clone());
        }
        error
    }

    /// Whether what its lane loses can be sent again.
    pub fn may_fail_over(&self) -> bool {
        self.failure().is_none() && self.flow.as_ref().is_some_and(|flow| flow.keeps_frames)
    }

    /// Why its own lane failed, whether or not a detour has been found.
    #[inline]
    pub fn breakage(&self) -> Option<&Arc<Error>> {
        self.breakage.get()
    }

    pub fn needs_detour(&self) -> bool {
        self.state.get() == State::Broken
    }

    pub fn failure(&self) -> Option<&Arc<Error>> {
        self.failure.get()
    }

    /// Has `carrier` take what is not acknowledged, and all that follows.
    #[cold]
    pub fn take_detour(&self, sender: SenderId, carrier: Rc<Self>) {
        let flow = self.flow.as_ref().expect("only a flow breaks");
        carrier.riders.borrow_mut().push(self.this.clone());
        let tunnel = Tunnel::open(flow, (sender, self.to.key.lanes), carrier);
        self.former.set(self.set_connection(Some(Box::new(tunnel))));
        self.state.set(State::Open);
    }

    /// Those that fail with it. They have been open if it has.
    pub fn take_riders(&self) -> Vec<Rc<Self>> {
        let riders: Vec<_> = self.riders.take().iter().filter_map(Weak::upgrade).collect();
        riders.iter().for_each(|rider| rider.was_open.set(rider.was_open() || self.was_open()));
        riders
    }

    pub fn take_former_connection(&self) -> Option<Box<dyn Connection>> {
        self.former.take()
    }

    /// A failure is reported once, and once more if it costs operations only later.
    pub fn should_report(&self, lost_operations: bool) -> bool {
        let before = self.reported.get();
        self.reported.set(before.max(Some(lost_operations)));
        before < Some(lost_operations)
    }
}
