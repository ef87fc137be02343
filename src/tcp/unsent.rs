//! The links whose writers keep bytes: held frames, or the rest of one that the socket had no room for.
//!
//! Their senders count those bytes as sent and may now compute, so the helper thread writes them too. It
//! touches only the writer and its socket.

use super::link::Link;
use super::links::Links;
use super::writer::Writer;
use parking_lot::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

#[derive(Default)]
pub struct Unsent {
    list: Mutex<List>,
    /// Spares a poll the lock while no listed socket has refused bytes.
    has_blocked: AtomicBool,
    /// Has the helper thread start calling [`Self::flush_all`]. False if there is no thread to be had.
    pub call_helper: OnceLock<Box<dyn Fn() -> bool + Send + Sync>>,
    lacks_helper: AtomicBool,
}

#[derive(Default)]
struct List {
    links: Vec<Arc<Link>>,
    helper_will_call: bool,
}

impl Unsent {
    /// Whether a frame that is held would leave by itself.
    #[inline]
    pub fn has_helper(&self) -> bool {
        self.call_helper.get().is_some() && !self.lacks_helper.load(Relaxed)
    }

    /// Call it after each use of a link's writer, with that still locked.
    #[inline]
    pub fn note(&self, link: &Arc<Link>, writer: &mut Writer) {
        if writer.has_unsent() && (!writer.is_listed || writer.is_blocked()) {
            self.add(link, writer);
        }
    }

    fn add(&self, link: &Arc<Link>, writer: &mut Writer) {
        let mut list = self.list.lock();
        self.has_blocked.fetch_or(writer.is_blocked(), Relaxed);
        if !std::mem::replace(&mut writer.is_listed, true) {
            list.links.push(link.clone());
        }
        let was_called = std::mem::replace(&mut list.helper_will_call, true);
        drop(list);
        if !was_called && self.call_helper.get().is_some_and(|call| !call()) {
            self.lacks_helper.store(true, Relaxed);
        }
    }

    /// Retries the sockets that were full. Held frames stay, because their senders may add more. Returns
    /// how many links have now sent all.
    #[inline]
    pub fn flush_blocked(&self, links: &Links) -> u32 {
        let list = self.has_blocked.load(Relaxed).then(|| self.list.try_lock()).flatten();
        list.map_or(0, |mut list| self.flush(&mut list, links, Writer::is_blocked))
    }

    /// For the helper thread. False once it need not call again.
    pub fn flush_all(&self, links: &Links) -> bool {
        let list = &mut *self.list.lock();
        // A burst is often followed by another, so it stays for one more round.
        list.helper_will_call = !list.links.is_empty();
        let written = self.flush(list, links, Writer::has_unsent);
        links.counts.helper_writes.fetch_add(written.into(), Relaxed);
        list.helper_will_call
    }

    fn flush(&self, list: &mut List, links: &Links, is_due: fn(&Writer) -> bool) -> u32 {
        let (mut written, mut has_blocked) = (0, false);
        list.links.retain(|link| {
            let (Some(socket), false) = (link.main(), link.has_failed()) else { return false };
            let Some(mut writer) = link.writer.try_lock() else {
                has_blocked = true;
                return true;
            };
            match is_due(&writer).then(|| writer.flush(socket)) {
                Some(Ok(has_sent_all)) => written += u32::from(has_sent_all),
                Some(Err(error)) => _ = links.fail(link, Some(socket.lane()), error),
                None => {}
            }
            has_blocked |= writer.is_blocked();
            writer.is_listed = writer.has_unsent();
            writer.is_listed
        });
        self.has_blocked.store(has_blocked, Relaxed);
        written
    }
}
