//! The processes that this one knows of. An idle one costs its [`Peer`] and a table entry.

use super::Counter;
use crate::select::Route;
use crate::uct::Express;
use crate::wire::{Name, id};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

#[derive(Debug)]
pub struct Peer {
    /// Counts from 0, in order of acquaintance.
    pub(super) index: usize,
    pub name: Name,
    pub route: Route,
    pub(super) is_self: bool,
    released: AtomicBool,
    copy_refused: AtomicBool,
    /// Open only without threads, and while nothing is queued for the peer.
    pub(super) express: Express,
    /// The messages and bytes that took it.
    expressed: [AtomicU64; 2],
}

impl Peer {
    /// Sends a small message without touching a context. After `None`, try the context's
    /// `send_now`.
    ///
    /// # Safety
    /// The peer's engine is alive, and this thread may use it now.
    #[inline(always)]
    pub unsafe fn send_express(&self, tag: u8, head: &[u8], body: &[u8]) -> Option<bool> {
        let sent = self.express.send(id::plain(tag)?, head, body)?;
        if sent {
            let [messages, bytes] = &self.expressed;
            messages.store(messages.load(Relaxed) + 1, Relaxed);
            bytes.store(bytes.load(Relaxed) + (head.len() + body.len()) as u64, Relaxed);
        }
        Some(sent)
    }

    /// Says whether the host still counts on the peer. One that it does not is free to exit.
    pub fn set_released(&self, released: bool) {
        self.released.store(released, Relaxed);
    }

    pub(super) fn is_released(&self) -> bool {
        self.released.load(Relaxed)
    }

    /// Whether the kernel copies to and from it, as far as is known.
    #[inline]
    pub(super) fn copies(&self) -> bool {
        self.route.copy.is_some() && !self.copy_refused.load(Relaxed)
    }

    pub(super) fn refuse_copies(&self) {
        self.copy_refused.store(true, Relaxed);
    }

    #[inline]
    pub(super) fn has_rails(&self) -> bool {
        self.route.rails[0].is_some()
    }
}

pub struct Peers {
    table: Mutex<FxHashMap<Name, Arc<Peer>>>,
    allows_express: AtomicBool,
}

impl Peers {
    pub fn new(allows_express: bool) -> Self {
        Self { table: Mutex::default(), allows_express: allows_express.into() }
    }

    /// An express send takes no lock, so it is only for a context that has none.
    #[inline]
    pub fn allows_express(&self) -> bool {
        self.allows_express.load(Relaxed)
    }

    pub fn forbid_express(&self) {
        self.allows_express.store(false, Relaxed);
        self.table.lock().values().for_each(|peer| peer.express.close());
    }

    pub fn get(&self, name: Name) -> Option<Arc<Peer>> {
        self.table.lock().get(&name).cloned()
    }

    /// The peer stays for as long as this table does.
    pub fn insert(&self, name: Name, route: Route, is_self: bool) -> Arc<Peer> {
        let mut table = self.table.lock();
        let index = table.len();
        let new = || {
            Arc::new(Peer {
                index,
                name,
                route,
                is_self,
                released: false.into(),
                copy_refused: false.into(),
                express: Express::default(),
                expressed: Default::default(),
            })
        };
        table.entry(name).or_insert_with(new).clone()
    }

    /// The part of a count that the peers hold.
    pub fn count(&self, counter: Counter) -> u64 {
        let place = [Counter::Sends, Counter::SendBytes].iter().position(|&held| held == counter);
        place.map_or(0, |place| {
            self.table.lock().values().map(|peer| peer.expressed[place].load(Relaxed)).sum()
        })
    }

    pub fn sorted(&self) -> Vec<Arc<Peer>> {
        let mut peers: Vec<_> = self.table.lock().values().cloned().collect();
        peers.sort_by_key(|peer| peer.name);
        peers
    }
}
