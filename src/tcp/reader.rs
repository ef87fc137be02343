//! Polls the links of one side. A busy socket is read directly, and the others through epoll now and then,
//! which saves one of the three system calls that a message would cost.

use super::inbound::{Inbound, Poll};
use super::link::Side;
use super::links::Links;
use super::mail::Mail;
use crate::lane::Handlers;
use crate::proto::wire::WorkerId;
use nix::sys::epoll::{EpollEvent, EpollTimeout};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::io::ErrorKind;
use std::os::fd::RawFd;
use std::time::Duration;

/// What a side's epoll calls the greeter's, which lies within it.
pub const GREETER: u64 = u64::MAX;
/// A socket is busy once this many reads in a row were from it.
const BUSY_AFTER: u32 = 4;
/// It rests after this many polls that found nothing, since epoll says so for less than a read.
const RESTS_AFTER: u32 = 64;
/// Beside a busy socket, epoll is asked once in this many polls, and at each tick of the clock.
const EPOLL_EVERY: u32 = 16;
/// In each period, at most this many links are checked for a silent peer.
const CHECKED: usize = 64;
const CHECK_PERIOD: Duration = Duration::from_millis(50);
const SPARE_BUFFERS: usize = 4;

pub struct Reader {
    side: Side,
    /// By the descriptor of the main socket.
    inbound: FxHashMap<RawFd, Inbound>,
    /// The socket of the last read, and how many in a row were from it.
    last: (RawFd, u32),
    /// Those that [need polls](Inbound::needs_polls).
    unfinished: Vec<RawFd>,
    polls: u32,
    /// The value of `polls` at the last read.
    last_read: u32,
    tick: Duration,
    /// All links, in the order of their next checks.
    to_check: VecDeque<RawFd>,
    next_check: Duration,
    mail: Mail,
    spare_buffers: Vec<Box<[u8]>>,
}

/// Who polls, and when.
#[derive(Clone, Copy)]
pub struct Turn<'a> {
    pub worker: WorkerId,
    pub handlers: &'a Handlers,
    pub links: &'a Links,
    pub now: Duration,
}

#[derive(Default)]
pub struct Polled {
    /// How many things happened.
    pub count: u32,
    pub greeter_is_ready: bool,
    pub clock_has_ticked: bool,
}

impl Reader {
    pub fn new(side: Side) -> Self {
        let (inbound, last, unfinished, polls, tick, to_check, next_check, mail, spare_buffers) =
            Default::default();
        Self {
            side,
            inbound,
            last,
            unfinished,
            polls,
            last_read: 0,
            tick,
            to_check,
            next_check,
            mail,
            spare_buffers,
        }
    }

    /// Whether epoll will tell of all that there is to do.
    pub fn can_sleep(&self) -> bool {
        self.unfinished.is_empty()
    }

    #[inline]
    pub fn poll(&mut self, turn: Turn) -> Polled {
        let clock_has_ticked = std::mem::replace(&mut self.tick, turn.now) != turn.now;
        let count = self.mail.deliver(turn.worker, turn.handlers);
        let mut polled = Polled { count, clock_has_ticked, greeter_is_ready: false };
        self.polls = self.polls.wrapping_add(1);
        let asks_epoll = clock_has_ticked
            || self.polls.is_multiple_of(EPOLL_EVERY)
            || self.polls.wrapping_sub(self.last_read) > RESTS_AFTER;
        match self.last {
            (fd, BUSY_AFTER..) if !asks_epoll => polled.count += self.read(fd, turn),
            _ => self.read_ready(turn, &mut polled),
        }
        for fd in std::mem::take(&mut self.unfinished) {
            polled.count += self.read(fd, turn);
        }
        if clock_has_ticked && turn.now >= self.next_check {
            self.check_next_links(turn);
        }
        polled
    }

    fn read_ready(&mut self, turn: Turn, polled: &mut Polled) {
        let (epoll, mut events) = (&turn.links.of(self.side).epoll, [EpollEvent::empty(); 32]);
        let ready = epoll.wait(&mut events, EpollTimeout::ZERO).unwrap_or(0);
        for token in events[..ready].iter().map(EpollEvent::data) {
            if token == GREETER {
                polled.greeter_is_ready = true;
                continue;
            }
            if !self.inbound.contains_key(&(token as RawFd)) {
                self.pick_up_new_links(turn.links);
            }
            polled.count += self.read(token as RawFd, turn);
        }
    }

    pub fn pick_up_new_links(&mut self, links: &Links) {
        for inbound in links.of(self.side).new.lock().drain(..).map(Inbound::new) {
            match self.inbound.entry(inbound.socket().fd()) {
                Entry::Occupied(moved) => self.unfinished.push(*moved.key()),
                Entry::Vacant(new) => {
                    self.to_check.push_back(*new.key());
                    new.insert(inbound);
                }
            }
        }
    }

    #[inline]
    fn read(&mut self, fd: RawFd, Turn { worker, handlers, links, now }: Turn) -> u32 {
        let Self { inbound, mail, spare_buffers, last, unfinished, polls, last_read, .. } = self;
        let Some(inbound) = inbound.get_mut(&fd) else { return 0 };
        match inbound.read(&mut Poll { worker, handlers, now, mail, spare_buffers }) {
            Ok(count) => {
                if count > 0 {
                    *last_read = *polls;
                    *last = (fd, if last.0 == fd { last.1.saturating_add(1) } else { 1 });
                }
                if inbound.needs_polls() && !unfinished.contains(&fd) {
                    unfinished.push(fd);
                }
                count
            }
            Err((lane, error)) => {
                // A peer that has closed its end may still be reading what we sent before.
                match error.kind() {
                    ErrorKind::UnexpectedEof => links.fail(&inbound.link, Some(lane), error),
                    _ => links.abort(&inbound.link, (lane, error)),
                };
                self.forget(fd, links);
                1
            }
        }
    }

    #[cold]
    fn forget(&mut self, fd: RawFd, links: &Links) {
        if let Some(inbound) = self.inbound.remove(&fd) {
            // A close would not do this while a worker, or a forked child, still has the socket.
            _ = links.of(self.side).epoll.delete(inbound.socket());
        }
        self.to_check.retain(|&other| other != fd);
        self.last = (fd, 0);
    }

    #[inline(never)]
    fn check_next_links(&mut self, Turn { links, now, .. }: Turn) {
        self.next_check = now + CHECK_PERIOD;
        self.spare_buffers.truncate(SPARE_BUFFERS);
        self.pick_up_new_links(links);
        let count = CHECKED.min(self.to_check.len());
        self.to_check.rotate_left(count);
        for fd in self.to_check.iter().rev().take(count) {
            let link = &self.inbound[fd].link;
            for socket in link.sockets_in_use() {
                if let Some(mut movable) = socket.movable() {
                    movable.shrink(socket.fd());
                }
                match socket.check(now, links.settings.peer_timeout) {
                    Ok(()) => {}
                    // The peer has closed the link, and its other sockets may hold its last bytes.
                    Err(error)
                        if matches!(
                            error.kind(),
                            ErrorKind::ConnectionReset | ErrorKind::BrokenPipe
                        ) =>
                    {
                        _ = links.fail(link, Some(socket.lane()), error)
                    }
                    Err(error) => _ = links.abort(link, (socket.lane(), error)),
                }
            }
            if let Some(mut writer) = link.writer.try_lock() {
                writer.shrink();
            }
        }
    }
}
