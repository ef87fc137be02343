//! One endpoint to one port of a peer.

use super::pace::Heat;
use super::rings::Courtship;
use crate::uct::{Endpoint, Posted};
use crate::wire::{Address, Name, Pair, PortId, Process};
use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LinkKey {
    pub peer: Name,
    pub port: PortId,
    pub lanes: Pair,
}

pub struct Link {
    /// `None` once it has failed.
    pub(super) endpoint: RefCell<Option<Endpoint>>,
    pub(super) ready: Cell<bool>,
    /// Whether it could ever carry traffic.
    pub(super) was_open: Cell<bool>,
    /// The lane's bit, if sending on it should make it hot.
    pub(super) heats: u32,
    pub(super) heat: Rc<Heat>,
    /// The longest frame that both ends take.
    pub frame: usize,
    pub key: LinkKey,
    pub(super) index: usize,
    pub(super) address: Address,
    pub(super) process: Cell<Option<Process>>,
    /// The link that carries its connection requests.
    pub(super) via: Option<Rc<Link>>,
    pub(super) courtship: RefCell<Courtship>,
    pub(super) failure: OnceCell<String>,
    pub(super) reported: Cell<Option<bool>>,
}

impl Link {
    /// Whether UCT took the operation. If not, try again after progress, or see [`Self::failure`].
    #[inline(always)]
    pub fn post(&self, operation: impl FnOnce(&Endpoint) -> Posted) -> bool {
        if !self.ready.get() {
            return false;
        }
        if self.heats != 0 {
            self.heat.touch(self.heats);
        }
        let posted = self.endpoint.borrow().as_ref().map_or(Ok(false), operation);
        posted.unwrap_or_else(|cause| {
            self.fail(cause.0);
            false
        })
    }

    #[inline]
    pub fn with_endpoint<R>(&self, work: impl FnOnce(&Endpoint) -> R) -> Option<R> {
        self.endpoint.borrow().as_ref().map(work)
    }

    /// Whether bytes that were posted wait for this port's progress.
    #[inline]
    pub fn has_backlog(&self) -> bool {
        self.post(|endpoint| Ok(endpoint.has_backlog()))
    }

    pub fn was_open(&self) -> bool {
        self.was_open.get()
    }

    pub fn failure(&self) -> Option<&str> {
        self.failure.get().map(String::as_str)
    }

    /// A failure is reported once, and once more if it then strands one-sided operations.
    pub fn should_report(&self, stranded: bool) -> bool {
        let before = self.reported.get();
        self.reported.set(before.max(Some(stranded)));
        before < Some(stranded)
    }

    /// The first cause stands.
    #[cold]
    pub fn fail(&self, cause: String) {
        self.ready.set(false);
        self.failure.get_or_init(|| cause);
    }

    pub(super) fn is_flushed(&self) -> bool {
        !self.ready.get() || self.endpoint.borrow().as_ref().is_none_or(Endpoint::is_flushed)
    }
}
