//! Decides when a socket moves to other interfaces. The end that dialled it watches it, and dials again.

use super::dialler::Dialler;
use super::link::Link;
use super::links::Links;
use crate::proto::select::{Contact, Path};
use std::sync::{Arc, Weak};
use std::time::Duration;

/// A socket moves after this share of the peer timeout without an answer. That outlasts congestion, and
/// leaves the move time to finish before the other end gives up.
const SILENT_SHARE: u32 = 8;
/// Sockets are looked at this often within that time.
const LOOKS: u32 = 4;

#[derive(Default)]
pub struct Mover {
    watched: Vec<Watched>,
    next_look: Duration,
}

struct Watched {
    link: Weak<Link>,
    socket: u8,
    path: Path,
    /// With all paths to the peer.
    contact: Arc<Contact>,
}

impl Mover {
    pub fn period(links: &Links) -> Duration {
        links.settings.peer_timeout / SILENT_SHARE / LOOKS
    }

    /// For a movable socket that a dial has made or moved. Returns the path that it had.
    pub fn watch(&mut self, dialler: &Dialler) -> Option<Path> {
        let (link, socket, path) =
            (Arc::downgrade(&dialler.link), dialler.socket, dialler.path().clone());
        let is_same =
            |watched: &&mut Watched| watched.link.ptr_eq(&link) && watched.socket == socket;
        if let Some(watched) =
            dialler.is_move().then(|| self.watched.iter_mut().find(is_same)).flatten()
        {
            return Some(std::mem::replace(&mut watched.path, path));
        }
        self.watched.push(Watched { link, socket, path, contact: dialler.every_path.clone() });
        None
    }

    /// Dials for the sockets whose paths have fallen silent. An idle one would take long to notice by
    /// itself, so all on one path move together.
    pub fn moves_due(&mut self, links: &Links, now: Duration) -> Vec<Dialler> {
        if now < self.next_look {
            return Vec::new();
        }
        self.next_look = now + Self::period(links);
        let mut silent = Vec::new();
        self.watched.retain(|Watched { link, socket, path, .. }| {
            let Some(link) = link.upgrade().filter(|link| !link.has_failed()) else { return false };
            let silence =
                link.sockets[usize::from(*socket)].get().and_then(|socket| socket.silence(now));
            if silence >= Some(links.settings.peer_timeout / SILENT_SHARE) {
                silent.push(path.remote);
            }
            true
        });
        let due = self.watched.iter().filter(|watched| silent.contains(&watched.path.remote));
        due.filter_map(|Watched { link, socket, path, contact }| {
            Some(
                Dialler::new(link.upgrade()?, *socket, contact.without(path)?, contact.clone())
                    .moving_since(now),
            )
        })
        .collect()
    }
}

/// Does what can be done of the moves that have begun.
pub fn advance_moves(links: &Links) {
    links.moving.lock().retain(|(link, number)| {
        let socket = link.sockets[*number].get().expect("it has moved");
        let outcome = socket.movable().expect("it has moved").advance(socket.fd());
        let is_over =
            outcome.map_err(|error| links.abort(link, (socket.lane(), error))).unwrap_or(true);
        !is_over && !link.has_failed()
    });
}
