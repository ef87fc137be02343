//! The processes that this one knows of. An idle one costs its [`Peer`] and a table entry.

use super::counters::Counter;
use super::inline::InlineSend;
use crate::mem::Buffer;
use crate::proto::select::Route;
use crate::proto::wire::{AmId, Name};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

const UNUSED: u32 = u32::MAX;

#[derive(Debug)]
pub struct Peer {
    /// Counts from 0, in the order in which peers were first used, and is [`UNUSED`] until then. Contexts
    /// index their tables by it.
    index: AtomicU32,
    pub name: Name,
    pub route: Route,
    pub(super) is_self: bool,
    may_exit: AtomicBool,
    cma_was_refused: AtomicBool,
    pub(super) inline: InlineSend,
}

impl Peer {
    /// Sends a small message without touching a context, and says whether the lane took it. After
    /// `None`, try the context's [`try_send`](super::Sender::try_send).
    ///
    /// # Safety
    /// This thread may use the peer's engine now: see [`Engine::open`](super::Engine::open).
    #[inline(always)]
    pub unsafe fn send_inline(&self, id: AmId, head: Buffer, body: Buffer) -> Option<bool> {
        // SAFETY: from the caller.
        unsafe { self.inline.send(id.frame_id()?, head, body) }
    }

    /// Says whether the peer's exit would be normal, although this process is still running.
    pub fn set_may_exit(&self, may_exit: bool) {
        self.may_exit.store(may_exit, Relaxed);
    }

    pub(super) fn may_exit(&self) -> bool {
        self.may_exit.load(Relaxed)
    }

    #[inline]
    pub(super) fn has_cma(&self) -> bool {
        self.route.copy.is_some() && !self.cma_was_refused.load(Relaxed)
    }

    pub(super) fn give_up_cma(&self) {
        self.cma_was_refused.store(true, Relaxed);
    }

    #[inline]
    pub(super) fn has_rails(&self) -> bool {
        self.route.rails[0].is_some()
    }
}

pub struct Peers {
    table: Mutex<FxHashMap<Name, Arc<Peer>>>,
    allows_inline_sends: AtomicBool,
    used: AtomicU32,
}

impl Peers {
    pub fn new(allows_inline_sends: bool) -> Self {
        Self {
            table: Mutex::default(),
            allows_inline_sends: allows_inline_sends.into(),
            used: 0.into(),
        }
    }

    /// An inline send takes no lock, so it ends once contexts are locked.
    #[inline]
    pub fn allows_inline_sends(&self) -> bool {
        self.allows_inline_sends.load(Relaxed)
    }

    pub fn forbid_inline_sends(&self) {
        self.allows_inline_sends.store(false, Relaxed);
        self.table.lock().values().for_each(|peer| peer.inline.close());
    }

    pub fn get(&self, name: Name) -> Option<Arc<Peer>> {
        self.table.lock().get(&name).cloned()
    }

    /// The peer stays for as long as this table does, because Open MPI keeps pointers to it.
    pub fn insert(&self, name: Name, route: Route, is_self: bool) -> Arc<Peer> {
        let mut table = self.table.lock();
        let new = || {
            let (may_exit, cma_was_refused, inline) = Default::default();
            Arc::new(Peer {
                index: UNUSED.into(),
                name,
                route,
                is_self,
                may_exit,
                cma_was_refused,
                inline,
            })
        };
        table.entry(name).or_insert_with(new).clone()
    }

    /// The part of a count that inline sends made.
    pub fn count(&self, counter: Counter) -> u64 {
        self.table.lock().values().map(|peer| peer.inline.count(counter)).sum()
    }

    pub fn sorted(&self) -> Vec<Arc<Peer>> {
        let mut peers: Vec<_> = self.table.lock().values().cloned().collect();
        peers.sort_by_key(|peer| peer.name);
        peers
    }
}

/// What a context keeps for each peer that it has used.
pub struct ByPeer<T>(Vec<Option<T>>);

impl<T> Default for ByPeer<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> ByPeer<T> {
    #[inline(always)]
    pub fn get(&self, peer: &Peer) -> Option<&T> {
        self.0.get(peer.index.load(Relaxed) as usize)?.as_ref()
    }

    pub fn insert(&mut self, peers: &Peers, peer: &Peer, value: T) {
        let first_use = |index| (index == UNUSED).then(|| peers.used.fetch_add(1, Relaxed));
        _ = peer.index.fetch_update(Relaxed, Relaxed, first_use);
        let index = peer.index.load(Relaxed) as usize;
        self.0.resize_with(self.0.len().max(index + 1), || None);
        self.0[index] = Some(value);
    }
}
