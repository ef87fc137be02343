//! The dialling end of the greeting: tries a peer's addresses in turn, until one lets it in.

use super::link::Link;
use super::links::Settings;
use super::socket::Socket;
use super::ungreeted::{Ungreeted, nonce};
use crate::proto::select::{Contact, Path};
use crate::proto::wire::SenderId;
use crate::proto::wire::greeting::{Dial, Purpose, Verdict};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::epoll::Epoll;
use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::os::fd::{AsFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

/// How long an address has to answer, which allows for one lost SYN.
const PATIENCE: Duration = Duration::from_millis(2500);
/// The wait after every address has failed.
const REST: Duration = Duration::from_millis(100);
/// How long we wait for the peer's own dial, after it has turned ours down for that.
const REST_FOR_DUPLICATE: Duration = Duration::from_secs(1);
/// How often an address may close the connection unanswered before the next is tried, and the wait between.
const CLOSES: u8 = 8;
const REST_AFTER_CLOSE: Duration = Duration::from_millis(10);
/// A dial that was closed for being slow blocks this long at each step, so that it gets through although
/// the program seldom polls.
const STEP_WAIT_MS: u8 = 1;
/// The error of an attempt whose hello was taken and got no answer.
const UNANSWERED: ErrorKind = ErrorKind::WouldBlock;

pub struct Dialler {
    pub link: Arc<Link>,
    /// Which of the link's sockets it makes.
    pub socket: u8,
    pub contact: Contact,
    /// The same with all paths to the peer, of which a later move may take any.
    pub every_path: Arc<Contact>,
    /// When the dial began, if it moves a socket that is open.
    moves_since: Option<Duration>,
    /// Indexes the contact's paths.
    pub path: usize,
    attempt: Option<Attempt>,
    /// When the attempt's address has had its time to answer, or else when the next attempt starts.
    until: Duration,
    /// The time that failed attempts have taken. Waiting for a listener that computes is none of it.
    spent: Duration,
    /// Whether the timeout had passed when this round of the paths began.
    is_last_round: bool,
    /// Why each path of this round has failed.
    errors: Vec<io::Error>,
    /// How many attempts a listener has closed during the greeting.
    closes: u8,
}

struct Attempt {
    connection: Ungreeted,
    dial: Dial,
    awaits: Awaits,
}

#[derive(PartialEq, Eq)]
enum Awaits {
    Connection,
    Challenge,
    Verdict,
}

impl Dialler {
    pub fn new(link: Arc<Link>, socket: u8, contact: Contact, every_path: Arc<Contact>) -> Self {
        let (path, attempt, until, spent, is_last_round, errors, closes) = Default::default();
        Self {
            link,
            socket,
            contact,
            every_path,
            moves_since: None,
            path,
            attempt,
            until,
            spent,
            is_last_round,
            errors,
            closes,
        }
    }

    pub fn moving_since(mut self, now: Duration) -> Self {
        self.moves_since = Some(now);
        self
    }

    pub fn is_move(&self) -> bool {
        self.moves_since.is_some()
    }

    pub fn purpose(&self, settings: &Settings) -> Purpose {
        match self.moves_since {
            Some(_) => Purpose::Move,
            None if settings.failover && self.every_path.without(self.path()).is_some() => {
                Purpose::Movable
            }
            None => Purpose::Fixed,
        }
    }

    /// False once the link has failed, the peer's own dial has opened it, or a silent socket has been answered.
    pub fn is_needed(&self, now: Duration) -> bool {
        let is_silent = |socket: &Socket, since: Duration| {
            socket
                .sample()
                .is_some_and(|sample| sample.since_acknowledgement >= now.saturating_sub(since))
        };
        let is_moving = |socket| {
            self.moves_since.is_some_and(|since| self.has_proved() || is_silent(socket, since))
        };
        !self.link.has_failed()
            && self.link.sockets[usize::from(self.socket)].get().is_none_or(is_moving)
    }

    fn unpause(&self) {
        if self.is_move() {
            self.link.pause(self.socket.into(), false);
        }
    }

    pub fn path(&self) -> &Path {
        &self.contact.paths[self.path]
    }

    pub fn fd(&self) -> Option<RawFd> {
        self.attempt.as_ref().map(|attempt| attempt.connection.socket().fd())
    }

    /// The addresses before the present one that could not be connected to.
    pub fn dead_ends(&self) -> impl Iterator<Item = IpAddr> {
        let failed = self.contact.paths.iter().zip(&self.errors);
        failed.filter(|(_, error)| error.kind() != UNANSWERED).map(|(path, _)| path.remote.ip())
    }

    /// Whether the listener may have accepted it already.
    pub fn has_proved(&self) -> bool {
        self.attempt.as_ref().is_some_and(|attempt| attempt.awaits == Awaits::Verdict)
    }

    /// Does what can be done now, and returns the socket once it has been accepted. An error ends the
    /// dial, unless it is a lack of descriptors that the caller can mend.
    pub fn advance(
        &mut self,
        settings: &Settings,
        epoll: &Arc<Epoll>,
        now: Duration,
    ) -> io::Result<Option<Socket>> {
        while self.attempt.is_some() || now >= self.until {
            match self.greet(settings, epoll, now) {
                Ok(None) => break,
                Ok(Some(Verdict::Accepted)) => {
                    return Ok(self.attempt.take().map(|attempt| attempt.connection.into_socket()));
                }
                Ok(Some(Verdict::Duplicate)) if self.socket == 0 && !self.is_move() => {
                    (self.attempt, self.until) = (None, now + REST_FOR_DUPLICATE)
                }
                Ok(Some(Verdict::Duplicate)) => return Err(ErrorKind::AlreadyExists.into()),
                Ok(Some(Verdict::Full)) => {
                    return Err(io::Error::other("it has too many open files"));
                }
                Err(error) if super::socket::is_out_of_descriptors(&error) => return Err(error),
                Err(error) => self.try_next_path(error, settings.peer_timeout, now)?,
            }
        }
        Ok(None)
    }

    fn greet(
        &mut self,
        settings: &Settings,
        epoll: &Arc<Epoll>,
        now: Duration,
    ) -> io::Result<Option<Verdict>> {
        if self.attempt.is_none() {
            (self.attempt, self.until) = (Some(self.dial(settings, epoll)?), now + PATIENCE);
        }
        let Attempt { connection, dial, awaits } = self.attempt.as_mut().expect("it was just made");
        let wait = |connection: &Ungreeted, event| {
            if self.closes > 0 {
                _ = poll(&mut [PollFd::new(connection.socket().as_fd(), event)], STEP_WAIT_MS);
            }
        };
        if *awaits == Awaits::Connection {
            wait(connection, PollFlags::POLLOUT);
            if !connection.socket().is_connected()? {
                return if now < self.until { Ok(None) } else { Err(ErrorKind::TimedOut.into()) };
            }
            (*awaits, self.until) = (Awaits::Challenge, now + settings.peer_timeout);
            connection.send(&dial.hello(&self.contact.secret))?;
            wait(connection, PollFlags::POLLIN);
        }
        let stranger = || io::Error::other("a process of another job answered");
        if *awaits == Awaits::Challenge
            && let Some(challenge) = connection.receive()?
        {
            let proof = dial.prove(&self.contact.secret, &challenge).ok_or_else(stranger)?;
            if self.moves_since.is_some() {
                self.link.pause(self.socket.into(), true);
            }
            connection.send(&proof)?;
            *awaits = Awaits::Verdict;
        }
        if *awaits == Awaits::Verdict
            && let Some(verdict) = connection.receive()?
        {
            return Verdict::decode(verdict).map(Some).ok_or_else(stranger);
        }
        // The peer may be computing, or the address may be someone else's. So the others get a turn.
        if *awaits == Awaits::Challenge && now > self.until && self.contact.paths.len() > 1 {
            return Err(io::Error::new(UNANSWERED, "its hello got no answer"));
        }
        connection.socket().check(now, settings.peer_timeout).map(|()| None)
    }

    fn dial(&self, settings: &Settings, epoll: &Arc<Epoll>) -> io::Result<Attempt> {
        let (&Path { lane, local, remote, .. }, key) = (self.path(), self.link.key);
        let socket = Socket::dial(local, remote, lane, settings.peer_timeout)?;
        let from = SenderId::new(settings.name, key.ours.worker());
        let dial =
            Dial::new(from, SenderId::new(key.peer, key.theirs.worker()), self.socket, nonce()?)
                .with(self.purpose(settings));
        Ok(Attempt { connection: Ungreeted::new(socket, epoll)?, dial, awaits: Awaits::Connection })
    }

    fn try_next_path(
        &mut self,
        error: io::Error,
        timeout: Duration,
        now: Duration,
    ) -> io::Result<()> {
        let awaited = self.attempt.take().map(|attempt| attempt.awaits);
        self.unpause();
        match (awaited, error.kind()) {
            (None, _) => {}
            (Some(Awaits::Connection), _) => {
                self.spent += PATIENCE.saturating_sub(self.until.saturating_sub(now))
            }
            (_, ErrorKind::TimedOut) => self.spent += timeout,
            (_, UNANSWERED) => (self.spent, self.is_last_round) = (Duration::ZERO, false),
            // The listener has made room for others. A rank of another job closes it too, but never
            // gets as far as the verdict.
            (Some(awaited), _) if awaited == Awaits::Verdict || self.closes < CLOSES => {
                (self.closes, self.until) = (self.closes.saturating_add(1), now + REST_AFTER_CLOSE);
                return Ok(());
            }
            _ => {}
        }
        self.errors.push(error);
        (self.path, self.until) = (self.errors.len() % self.contact.paths.len(), now);
        if self.path == 0 {
            let errors = std::mem::take(&mut self.errors);
            // Where nothing listens, the peer has ended.
            if self.is_last_round || errors.iter().all(|e| e.kind() == ErrorKind::ConnectionRefused)
            {
                return Err(self.explain(&errors, timeout));
            }
            self.is_last_round = self.spent >= timeout;
            (self.spent, self.until) = (self.spent + REST, now + REST);
        }
        Ok(())
    }

    fn explain(&self, errors: &[io::Error], timeout: Duration) -> io::Error {
        let each = self.contact.paths.iter().zip(errors);
        let each =
            each.map(|(path, error)| format!("{} from {}: {error}", path.remote, path.devices[0]));
        let tried = match self.is_last_round {
            true => format!(" in {} s (btl_uct_peer_timeout)", timeout.as_secs()),
            false => String::new(),
        };
        io::Error::other(format!(
            "no connection was made{tried}: {}",
            each.collect::<Vec<_>>().join("; ")
        ))
    }
}

impl Drop for Dialler {
    fn drop(&mut self) {
        // One that was never advanced may be a second for the same socket.
        if self.until > Duration::ZERO {
            self.unpause();
        }
    }
}
