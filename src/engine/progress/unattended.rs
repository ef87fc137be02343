//! One-sided operations for a caller that may not call again soon, as an OpenSHMEM program need not.
//!
//! An operation leaves at once, unless it follows another to the same peer with no progress in between.
//! Such a burst shares frames, and the helper thread sends the last of them if the caller does not.

use super::helper::Task;
use super::threads::{Slot, THIS_THREAD};
use crate::engine::Engine;
use crate::engine::context::Context;
use crate::engine::deferred::Due;
use crate::engine::endpoint::SendMode;
use crate::engine::error::Error;
use crate::engine::peer::Peer;
use crate::engine::rma::{Refused, Transfer};
use crate::engine::scope::Scope;
use crate::engine::tuning;
use crate::proto::select::Atomics;
use crate::proto::wire::Class;
use std::sync::Arc;
use std::time::Duration;

/// How an unattended operation leaves.
#[derive(Clone, Copy)]
pub struct SendOptions {
    /// [`SendMode::Aggregate`] lets it share a frame with the rest of its burst.
    pub mode: SendMode,
    pub waits: Waits,
}

/// What the caller of an unattended operation stays for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Waits {
    Not,
    /// The call returns only once the operation is in a frame or with UCT. A put of at most
    /// [`MAX_BCOPY_PUT`] bytes has then let go of its source.
    UntilSent,
    /// The caller flushes it next.
    UntilFlushed,
}

/// cbindgen:ignore
pub const MAX_BCOPY_PUT: usize = tuning::REGISTER_FROM - 1;
const _: () = assert!(MAX_BCOPY_PUT < tuning::CMA_FROM);

/// A caller that only starts operations collects their replies once in this many.
const COLLECT_EVERY: usize = 8192;

impl Engine {
    /// Starts an operation that will leave even if the caller makes no further progress. While it has
    /// to wait it calls `progress`, which must reach [`Self::progress`].
    ///
    /// The first time that it leaves something to the helper thread, it [locks](Self::lock_contexts) the contexts.
    ///
    /// # Safety
    /// They are locked already, or no other call of the engine is running.
    #[inline]
    pub unsafe fn start_unattended(
        &self,
        peer: &Peer,
        transfer: Transfer,
        scope: &Scope,
        options: SendOptions,
        progress: impl Fn(),
    ) -> Result<(), Arc<Error>> {
        let (slot, helper) = (THIS_THREAD.with(|thread| self.own_slot(thread)), self.helper());
        let may_aggregate = options.mode == SendMode::Aggregate && helper.is_some();
        let mut transfer = Some(transfer);
        let started = loop {
            let attempt = slot.with(|context| {
                let has_room = !context.rma.is_full() && context.rma.has_room(peer);
                let transfer = transfer.take_if(|_| has_room)?;
                Some(start(context, peer, transfer, scope, (may_aggregate, options.waits)))
            });
            match attempt {
                Some(started) => break started?,
                None => progress(),
            }
        };
        if let Some(helper) = helper.filter(|_| started.needs_helper) {
            if !self.is_locking() {
                // SAFETY: from the caller, and this call is in no context now.
                unsafe { self.lock_contexts() };
            }
            helper.add(slot.clone());
        }
        if !started.is_sent || started.unfinished.is_multiple_of(COLLECT_EVERY) {
            progress();
        }
        let is_sent = |context: &Context| context.rma.has_sent_all(peer, started.is_aggregated);
        while options.waits == Waits::UntilSent && !started.is_sent && !slot.with(is_sent) {
            progress();
        }
        Ok(())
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
        self.shared.lanes.class(peer.route.messages.local) == Class::Shared
    }
}

struct Started {
    is_aggregated: bool,
    /// Whether it has left, or is in the open frame if it is aggregated.
    is_sent: bool,
    /// Whether the helper thread must be told to watch the context.
    needs_helper: bool,
    unfinished: usize,
}

#[inline]
fn start(
    context: &Context,
    peer: &Peer,
    transfer: Transfer,
    scope: &Scope,
    (may_aggregate, waits): (bool, Waits),
) -> Result<Started, Arc<Error>> {
    let is_aggregated = context.rma.continues_burst(peer) && may_aggregate;
    let mode = if is_aggregated { SendMode::Aggregate } else { SendMode::Now };
    match context.rma.start(peer, transfer, scope, None, mode) {
        Ok(()) => {}
        Err(Refused::Invalid(error)) => return Err(error),
        Err(Refused::Full) => unreachable!("there was room"),
    }
    let is_sent = context.rma.has_sent_all(peer, is_aggregated);
    let is_left_unsent = is_aggregated || (!is_sent && waits == Waits::Not);
    context.left_unsent.set(context.left_unsent.get() || is_left_unsent);
    let needs_helper = is_left_unsent && !context.is_watched.replace(true);
    Ok(Started { is_aggregated, is_sent, needs_helper, unfinished: context.rma.operations.total() })
}

/// Sends what a context has queued. It cannot poll the context, whose handlers may call Open MPI.
impl Task for Slot {
    fn run(&self) -> Option<Duration> {
        let is_needed_again = self.context.try_with(|context| {
            context.worker.outbound.retry_queues();
            let again =
                context.worker.deferred.due().contains(Due::QUEUES) | context.left_unsent.take();
            context.is_watched.set(again);
            again
        });
        is_needed_again.unwrap_or(true).then_some(tuning::LONGEST_DELAY)
    }
}
