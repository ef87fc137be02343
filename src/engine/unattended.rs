//! One-sided operations for a caller that may not call again soon, as an OpenSHMEM program need not.
//!
//! An operation leaves at once, unless it follows another to the same peer with no progress between.
//! Such a burst shares frames, and the helper thread sends the last one if the caller does not.

use super::contexts::Slot;
use super::service::Errand;
use super::{Engine, Host, Peer, Transfer, tuning};
use crate::select::Atomics;
use crate::wire::Class;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// How the caller wants an operation started.
#[derive(Clone, Copy)]
pub struct Manner {
    /// Whether it may wait in a frame for others.
    pub patient: bool,
    /// Whether to stay until it is in a frame or with UCT. A put of at most [`COPIED_PUT`] bytes has
    /// then let go of its source.
    pub stays: bool,
}

/// cbindgen:ignore
pub const COPIED_PUT: usize = tuning::PIN_FROM - 1;
const _: () = assert!(COPIED_PUT < tuning::COPY_FROM);

/// A caller that only starts operations collects their replies once in so many.
const COLLECT_EVERY: usize = 8192;

impl<H: Host> Engine<H> {
    /// Locks contexts from now on, so that the helper thread can enter them. Call it outside any
    /// callback, and before [`Self::start_unattended`].
    pub fn lock_contexts(&self) {
        self.first.contend();
        self.service.contend();
        self.threads.store(true, Relaxed);
        self.shared.peers.forbid_express();
    }

    /// `idle` makes progress. False after a fault, which the host has been told of.
    #[inline]
    pub fn start_unattended(
        &self,
        peer: &Peer,
        transfer: Transfer,
        done: Option<H::Done>,
        manner: Manner,
        idle: impl Fn(),
    ) -> bool {
        let (slot, helper) = (self.callers_slot(), self.helper());
        let may_hold = manner.patient && helper.is_some();
        let started = loop {
            let attempt = slot.visit(|context| {
                (context.unfinished() < tuning::OPERATIONS)
                    .then(|| context.start_unattended(peer, transfer, done, may_hold))
            });
            match attempt {
                Some(Ok(started)) => break started,
                Some(Err(_)) => return false,
                None => idle(),
            }
        };
        if let Some(helper) = helper.filter(|_| started.needs_helper) {
            helper.remind(slot.clone());
        }
        if !started.is_under_way || started.unfinished.is_multiple_of(COLLECT_EVERY) {
            idle();
        }
        while manner.stays
            && !started.is_under_way
            && !slot.visit(|context| context.is_under_way(peer, started.is_held))
        {
            idle();
        }
        true
    }

    /// Whether all operations on a peer take one stream, and so take effect in the order of their start.
    #[inline]
    pub fn keeps_order(&self, peer: &Peer) -> bool {
        self.others.is_empty()
            && !(peer.is_self || self.shares_memory(peer) || peer.has_rails())
            && peer.route.copy.is_none()
            && !matches!(peer.route.atomics, Atomics::Native { .. })
    }

    /// Whether the user's lanes reach a peer through shared memory.
    #[inline]
    pub fn shares_memory(&self, peer: &Peer) -> bool {
        self.plan().lanes[usize::from(peer.route.messages.local)].class == Class::Shared
    }
}

impl<H: Host> Errand for Slot<H> {
    fn run(&self) -> Option<Duration> {
        self.look_in(|context| context.ship_held()).unwrap_or(true).then_some(tuning::HOLD)
    }
}
