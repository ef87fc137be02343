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

#[derive(Default)]
pub struct Peers(Mutex<FxHashMap<Name, Arc<Peer>>>);

impl Peers {
    pub fn get(&self, name: Name) -> Option<Arc<Peer>> {
        self.0.lock().get(&name).cloned()
    }

    /// The peer stays for as long as this table does.
    pub fn insert(&self, name: Name, route: Route, is_self: bool) -> Arc<Peer> {
        let mut table = self.0.lock();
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
            self.0.lock().values().map(|peer| peer.expressed[place].load(Relaxed)).sum()
        })
    }

    pub fn sorted(&self) -> Vec<Arc<Peer>> {
        let mut peers: Vec<_> = self.0.lock().values().cloned().collect();
        peers.sort_by_key(|peer| peer.name);
        peers
    }
}
