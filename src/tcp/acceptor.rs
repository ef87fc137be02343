//! The listening end of the greeting. Strangers get a few bytes each, and never a descriptor that the job
//! needs.

use super::link::{Key, Link, Side};
use super::links::Links;
use super::listen::Listener;
use super::socket::{Socket, is_out_of_descriptors};
use super::syscalls;
use super::ungreeted::{Ungreeted, nonce};
use crate::proto::wire::greeting::{Challenged, Dial, Purpose, Secret, Verdict};
use nix::sys::epoll::{Epoll, EpollEvent, EpollFlags};
use nix::sys::resource::{Resource, getrlimit};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// The most connections that are in their greeting, and their largest share of the descriptor limit.
const MOST_WAITING: u64 = 64;
const SHARE_OF_DESCRIPTORS: u64 = 32;
/// A connection whose hello was valid has this long for its proof before it must give way.
const GRACE: Duration = Duration::from_secs(1);

pub struct Acceptor {
    listeners: Vec<Listener>,
    secret: Secret,
    /// Oldest first.
    waiting: Vec<Caller>,
    most_waiting: usize,
    /// Closed when the process has no other descriptor, so that a caller can be told so.
    reserve: Option<OwnedFd>,
    epoll: Arc<Epoll>,
}

struct Caller {
    connection: Ungreeted,
    since: Duration,
    /// `Some` once its hello has been answered.
    challenged: Option<Challenged>,
}

/// One round of the greeter's work.
pub struct Round<'a> {
    pub links: &'a Links,
    pub now: Duration,
    pub is_dialled: &'a dyn Fn(&Link) -> bool,
    /// Whether our own dial for a link has gone too far to give way to the peer's.
    pub has_precedence: &'a dyn Fn(&Link) -> bool,
}

impl Acceptor {
    pub fn new(listeners: Vec<Listener>, secret: Secret, epoll: Arc<Epoll>) -> io::Result<Self> {
        for Listener { socket, .. } in &listeners {
            epoll.add(socket, EpollEvent::new(EpollFlags::EPOLLIN, socket.as_raw_fd() as u64))?;
        }
        let (limit, _) = getrlimit(Resource::RLIMIT_NOFILE)?;
        let most_waiting = (limit / SHARE_OF_DESCRIPTORS).clamp(1, MOST_WAITING) as usize;
        let reserve = Some(epoll.0.try_clone()?);
        Ok(Self { listeners, secret, waiting: Vec::new(), most_waiting, reserve, epoll })
    }

    pub fn has_callers(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn listener_at(&self, fd: RawFd) -> Option<usize> {
        self.listeners.iter().position(|listener| listener.socket.as_raw_fd() == fd)
    }

    /// Does nothing unless the descriptor is one of its own.
    pub fn handle(&mut self, fd: RawFd, round: &Round) {
        if let Some(index) = self.listener_at(fd) {
            (0..self.most_waiting).all(|_| self.accept(index, round));
        } else if let Some(at) = self.waiting.iter().position(|c| c.connection.socket().fd() == fd)
        {
            self.advance(at, round);
        }
    }

    /// Closes the callers that have not finished within the timeout. A peer among them dials again.
    pub fn handle_time(&mut self, links: &Links, now: Duration) {
        let is_late = |caller: &mut Caller| now > caller.since + links.settings.peer_timeout;
        let late = self.waiting.extract_if(.., is_late).count();
        links.counts.refused.fetch_add(late as u64, Relaxed);
        self.restore_reserve();
    }

    /// Closes the oldest caller that has shown nothing, or else one past its grace. False if there is none.
    pub fn make_room(&mut self, links: &Links, now: Duration) -> bool {
        let silent = self.waiting.iter().position(|caller| caller.challenged.is_none());
        let slow = || self.waiting.iter().position(|caller| now > caller.since + GRACE);
        let closed = silent.or_else(slow).map(|at| self.waiting.remove(at)).is_some();
        links.counts.refused.fetch_add(closed.into(), Relaxed);
        closed
    }

    /// False if no further connection can be taken now.
    fn accept(&mut self, index: usize, round: &Round) -> bool {
        let Round { links, now, .. } = *round;
        if self.waiting.len() > self.most_waiting && !self.make_room(links, now) {
            return false;
        }
        let Listener { socket, lane } = &self.listeners[index];
        let (accepted, lane) = (socket.accept4(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK), *lane);
        let socket = match accepted {
            Ok((socket, _)) => Socket::new(socket, lane, links.settings.peer_timeout),
            // accept fails so even if nobody is calling.
            Err(error) if is_out_of_descriptors(&error) => {
                let is_called = self.listeners[index].is_called();
                return is_called && (self.make_room(links, now) || self.reserve.take().is_some());
            }
            Err(_) => return false,
        };
        match socket.and_then(|socket| Ungreeted::new(socket, &self.epoll)) {
            Ok(connection) => {
                self.waiting.push(Caller { connection, since: now, challenged: None });
                self.advance(self.waiting.len() - 1, round);
            }
            Err(_) => _ = links.counts.refused.fetch_add(1, Relaxed),
        }
        true
    }

    fn advance(&mut self, at: usize, round: &Round) {
        match self.greet(at, round.links) {
            Ok(None) => {}
            Ok(Some(dial)) => {
                let connection = self.waiting.remove(at).connection;
                self.admit(connection, &dial, round);
            }
            Err(error) => {
                // A peer hangs up after its hello if our own dial has got through to it.
                let is_open = |challenged: Challenged| {
                    round
                        .links
                        .table
                        .lock()
                        .get(&key_of(&challenged.dial))
                        .is_some_and(|link| link.main().is_some() || (round.is_dialled)(link))
                };
                let is_peer = self.waiting.remove(at).challenged.is_some_and(is_open)
                    && error.kind() != io::ErrorKind::PermissionDenied;
                round.links.counts.refused.fetch_add((!is_peer).into(), Relaxed);
            }
        }
    }

    /// Reads what a caller has sent. Returns its dial once it has proved the secret.
    fn greet(&mut self, at: usize, links: &Links) -> io::Result<Option<Dial>> {
        let (stranger, secret) =
            (|| io::Error::from(io::ErrorKind::PermissionDenied), &self.secret);
        if self.waiting[at].challenged.is_none() {
            let Some(hello) = self.waiting[at].connection.receive()? else { return Ok(None) };
            let is_fresh = |new: &Challenged| {
                self.waiting.iter().filter_map(|other| other.challenged).all(|c| c.dial != new.dial)
            };
            let challenged = Challenged::new(secret, links.settings.name, &hello, nonce()?);
            let challenged = challenged.filter(is_fresh).ok_or_else(stranger)?;
            self.waiting[at].challenged = Some(challenged);
            self.waiting[at].connection.send(&challenged.challenge(secret))?;
        }
        let Caller { connection, challenged, .. } = &mut self.waiting[at];
        let Some((proof, challenged)) = connection.receive()?.zip(*challenged) else {
            return Ok(None);
        };
        challenged.admits(secret, &proof).then_some(Some(challenged.dial)).ok_or_else(stranger)
    }

    /// If the verdict cannot be sent, the connection is dropped and its dialler tries again.
    fn admit(&mut self, connection: Ungreeted, dial: &Dial, round: &Round) {
        let Round { links, now, has_precedence, .. } = *round;
        while !self.restore_reserve() {
            if !self.make_room(links, now) {
                _ = connection.send(&(Verdict::Full as u8));
                return;
            }
        }
        let (key, number) = (key_of(dial), usize::from(dial.socket));
        if dial.is_for(Purpose::Move) {
            return admit_move(connection, (key, number), links);
        }
        let into_socket = |connection: Ungreeted| match dial.is_for(Purpose::Movable) {
            true => connection.into_socket().into_movable(),
            false => connection.into_socket(),
        };
        let link = match number {
            // A side that dials itself writes to the link in the table, and reads from this one.
            0 if dial.from == dial.to => Some(Link::new(key).into()),
            0 => Some(links.entry(key)).filter(|link| !has_precedence(link)),
            _ => links.table.lock().get(&key).cloned(),
        };
        let link = link.filter(|link| link.sockets[number].get().is_none());
        let verdict = if link.is_some() { Verdict::Accepted } else { Verdict::Duplicate };
        // A stripe is in place before its dialler hears so, and so before any record can name it.
        match link {
            Some(link) if number > 0 => {
                let stripe = link.sockets[number].get_or_init(|| into_socket(connection));
                _ = syscalls::send(stripe.fd(), [verdict as u8][..].into());
            }
            link => {
                if let (Ok(()), Some(link)) = (connection.send(&(verdict as u8)), link) {
                    links.open(&link, into_socket(connection));
                }
            }
        }
    }

    /// False if there is no descriptor for it.
    fn restore_reserve(&mut self) -> bool {
        self.reserve = self.reserve.take().or_else(|| self.epoll.0.try_clone().ok());
        self.reserve.is_some()
    }
}

fn admit_move(connection: Ungreeted, (key, number): (Key, usize), links: &Links) {
    let link = links.table.lock().get(&key).cloned();
    let link = link
        .filter(|link| link.sockets[number].get().is_some_and(|socket| socket.movable().is_some()));
    let verdict = if link.is_some() { Verdict::Accepted } else { Verdict::Duplicate };
    // The dialler moves on reading the verdict, and what our kernel hears of after that is never read.
    link.iter().for_each(|link| link.pause(number, true));
    if let (Ok(()), Some(link)) = (connection.send(&(verdict as u8)), &link) {
        links.move_socket(link, number, connection.into_socket());
    }
    link.iter().for_each(|link| link.pause(number, false));
}

fn key_of(dial: &Dial) -> Key {
    Key {
        peer: dial.from.name(),
        ours: Side::of(dial.to.worker()),
        theirs: Side::of(dial.from.worker()),
    }
}
