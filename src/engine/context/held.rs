//! Frames that a context holds back for a caller that may not come again.

use super::{Context, Refused, Transfer};
use crate::engine::{Host, Peer};
use std::cell::Cell;

#[derive(Default)]
pub struct Held {
    /// Whether anything was left unsent since the helper last looked.
    lately: Cell<bool>,
    /// Whether the helper will look again.
    watched: Cell<bool>,
}

pub struct Started {
    pub is_held: bool,
    pub is_under_way: bool,
    /// Whether the caller must ask the helper to [ship](Context::ship_held) what is held.
    pub needs_helper: bool,
    pub unfinished: usize,
}

impl<H: Host> Context<H> {
    #[inline]
    pub(in crate::engine) fn start_unattended(
        &self,
        peer: &Peer,
        transfer: Transfer,
        done: Option<H::Done>,
        may_hold: bool,
    ) -> Result<Started, Refused> {
        let is_held = self.continues_burst(peer) && may_hold;
        self.start_with(peer, transfer, done, !is_held)?;
        let is_under_way = self.is_under_way(peer, is_held);
        let is_unsent = is_held || !is_under_way;
        self.held.lately.set(self.held.lately.get() || is_unsent);
        let needs_helper = is_unsent && !self.held.watched.replace(true);
        Ok(Started { is_held, is_under_way, needs_helper, unfinished: self.unfinished() })
    }

    /// Whether every operation on a peer is with UCT, or in the open frame if that `may_wait`.
    #[inline]
    pub(in crate::engine) fn is_under_way(&self, peer: &Peer, may_wait: bool) -> bool {
        self.sessions.borrow().is_under_way(peer, may_wait)
            && self.rails.borrow().is_under_way(peer)
            && self.copies.borrow().is_idle()
    }

    /// Neither polls nor calls the host. True if it is worth calling again soon.
    pub(in crate::engine) fn ship_held(&self) -> bool {
        let again = !self.sessions.borrow_mut().ship() | self.held.lately.take();
        self.held.watched.set(again);
        again
    }
}
