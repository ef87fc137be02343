//! Runs all greetings of the process, in both directions. Any thread that polls either side may.

use super::acceptor::{Acceptor, Round};
use super::dialler::Dialler;
use super::link::Link;
use super::links::Links;
use super::listen::Listener;
use super::mover::{Mover, advance_moves};
use super::socket::{Socket, is_out_of_descriptors};
use crate::proto::select::Contact;
use crate::proto::wire::greeting::{Purpose, Secret};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollTimeout};
use rustc_hash::FxHashSet;
use std::io;
use std::net::IpAddr;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::Duration;

/// How often timers and silent sockets are looked at.
const TIMER_PERIOD: Duration = Duration::from_millis(20);

pub struct Greeter {
    /// Has the listeners, and the sockets that are in their greeting.
    pub epoll: Arc<Epoll>,
    acceptor: Acceptor,
    diallers: Vec<Dialler>,
    /// The addresses that did not answer when another of their peer's did. They are tried last.
    dead_ends: FxHashSet<IpAddr>,
    mover: Mover,
    next_timer: Duration,
}

impl Greeter {
    pub fn new(listeners: Vec<Listener>, secret: Secret) -> io::Result<Self> {
        let epoll = Arc::new(Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?);
        let (diallers, dead_ends, mover, next_timer) = Default::default();
        let acceptor = Acceptor::new(listeners, secret, epoll.clone())?;
        Ok(Self { epoll, acceptor, diallers, dead_ends, mover, next_timer })
    }

    /// Whether a dial or a move needs its timer.
    pub fn is_busy(&self, links: &Links) -> bool {
        !self.diallers.is_empty() || !links.moving.lock().is_empty()
    }

    /// How soon [`Self::handle_time`] is needed, if at all.
    pub fn timer(&self, links: &Links) -> Option<Duration> {
        let addresses =
            links.settings.addresses.iter().filter(|(_, address)| !address.is_loopback());
        let may_move = links.settings.failover && addresses.count() > 1;
        let is_greeting = self.is_busy(links) || self.acceptor.has_callers();
        is_greeting.then_some(TIMER_PERIOD).or(may_move.then(|| Mover::period(links)))
    }

    /// Has a link opened, unless it is open or is being dialled.
    pub fn dial(&mut self, link: &Arc<Link>, contact: &Contact, links: &Links, now: Duration) {
        if link.main().is_none() && !self.diallers.iter().any(|d| Arc::ptr_eq(&d.link, link)) {
            let mut contact = contact.clone();
            if self.dead_ends.contains(&contact.paths[0].remote.ip()) {
                contact.paths.sort_by_key(|path| self.dead_ends.contains(&path.remote.ip()));
                links.detours.lock().insert(link.key.peer, contact.paths[0].lane);
            }
            self.advance(
                Dialler::new(link.clone(), 0, contact.clone(), contact.into()),
                links,
                now,
            );
        }
    }

    /// Returns how many sockets had something to say.
    pub fn handle_sockets(&mut self, links: &Links, now: Duration) -> u32 {
        let mut events = [EpollEvent::empty(); 128];
        let count = self.epoll.wait(&mut events, EpollTimeout::ZERO).unwrap_or(0);
        // Proofs that have come are read before new callers can take their senders' places.
        events[..count].sort_by_key(|event| self.acceptor.listener_at(event.data() as RawFd));
        for fd in events[..count].iter().map(|event| event.data() as RawFd) {
            if let Some(at) = self.diallers.iter().position(|dialler| dialler.fd() == Some(fd)) {
                let dialler = self.diallers.swap_remove(at);
                self.advance(dialler, links, now);
                continue;
            }
            let dialler_of =
                |link: &Link| self.diallers.iter().find(|d| std::ptr::eq(&*d.link, link));
            let is_dialled = &|link: &Link| dialler_of(link).is_some();
            // If both ends have sent their proofs, the dial of the lower name stands.
            let has_precedence = &|link: &Link| {
                links.settings.name < link.key.peer
                    && dialler_of(link).is_some_and(Dialler::has_proved)
            };
            self.acceptor.handle(fd, &Round { links, now, is_dialled, has_precedence });
            self.diallers.retain(|dialler| dialler.is_needed(now));
        }
        count as u32
    }

    pub fn handle_time(&mut self, links: &Links, now: Duration) {
        if now >= self.next_timer {
            self.next_timer = now + TIMER_PERIOD;
            self.acceptor.handle_time(links, now);
            for dialler in
                std::mem::take(&mut self.diallers).into_iter().filter(|d| d.is_needed(now))
            {
                self.advance(dialler, links, now);
            }
            for new in self.mover.moves_due(links, now) {
                let is_same =
                    |d: &Dialler| Arc::ptr_eq(&d.link, &new.link) && d.socket == new.socket;
                if !self.diallers.iter().any(is_same) {
                    self.advance(new, links, now);
                }
            }
            advance_moves(links);
        }
    }

    fn advance(&mut self, mut dialler: Dialler, links: &Links, now: Duration) {
        match dialler.advance(&links.settings, &self.epoll, now) {
            Ok(None) => self.diallers.push(dialler),
            Ok(Some(socket)) => self.finish(&dialler, socket, links, now),
            Err(error) if is_out_of_descriptors(&error) && self.acceptor.make_room(links, now) => {
                self.advance(dialler, links, now)
            }
            Err(error) if dialler.socket == 0 && !dialler.is_move() => {
                _ = links.fail(&dialler.link, None, error)
            }
            // A link does without a stripe that cannot be made, and a socket that cannot move waits for its network.
            Err(_) => {}
        }
    }

    fn finish(&mut self, dialler: &Dialler, socket: Socket, links: &Links, now: Duration) {
        let (Dialler { link, contact, .. }, path) = (dialler, dialler.path());
        let socket = match dialler.purpose(&links.settings) {
            Purpose::Fixed => socket,
            Purpose::Movable => {
                self.mover.watch(dialler);
                socket.into_movable()
            }
            Purpose::Move => return self.finish_move(dialler, socket, links),
        };
        if dialler.socket > 0 {
            link.sockets[usize::from(dialler.socket)].get_or_init(|| socket);
            link.stripes.fetch_or(1 << dialler.socket, Release);
            return;
        }
        links.open(link, socket);
        if dialler.path > 0 {
            self.dead_ends.extend(dialler.dead_ends());
            links.detours.lock().insert(link.key.peer, path.lane);
        }
        self.dead_ends.remove(&path.remote.ip());
        if link.key.has_payloads() {
            for (stripe, number) in contact.stripes_beside(path).into_iter().zip(1..) {
                if !self.dead_ends.contains(&stripe.remote.ip()) {
                    let only =
                        Contact { secret: contact.secret.clone(), paths: vec![stripe.clone()] };
                    self.advance(
                        Dialler::new(link.clone(), number, only, dialler.every_path.clone()),
                        links,
                        now,
                    );
                }
            }
        }
    }

    fn finish_move(&mut self, dialler: &Dialler, socket: Socket, links: &Links) {
        let (peer, path) = (dialler.link.key.peer, dialler.path());
        links.move_socket(&dialler.link, dialler.socket.into(), socket);
        links.counts.moved.fetch_add(1, Relaxed);
        links.detours.lock().insert(peer, path.lane);
        self.dead_ends.remove(&path.remote.ip());
        if let Some(left) = self.mover.watch(dialler) {
            self.dead_ends.insert(left.remote.ip());
        }
    }
}
