//! The dialling end of the greeting: tries a peer's addresses in turn, until one lets it in.

use super::link::Link;
use super::links::Settings;
use super::socket::Socket;
use super::ungreeted::{Ungreeted, nonce};
use crate::proto::select::{Contact, Path};
use crate::proto::wire::SenderId;
use crate::proto::wire::greeting::{Dial, Verdict};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::epoll::Epoll;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

/// How long an address has to answer, which allows for one lost SYN.
const PATIENCE: Duration = Duration::from_millis(2500);
/// The wait after every address has failed.
const REST: Duration = Duration::from_millis(100);
/// How long we wait for the peer's own dial, after it has turned ours down for that.
const REST_FOR_DUPLICATE: Duration = Duration::from_secs(1);
/// How long a repeated dial blocks, to say its hello before the program computes again.
const HELLO_WAIT_MS: u8 = 2;

pub struct Dialler {
    pub link: Arc<Link>,
    /// Which of the link's sockets it makes.
    pub socket: u8,
    pub contact: Contact,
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
    /// Whether a listener has closed an attempt for being slow.
    was_closed: bool,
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
    pub fn new(link: Arc<Link>, socket: u8, contact: Contact) -> Self {
        let (path, attempt, until, spent, is_last_round, errors, was_closed) = Default::default();
        Self {
            link,
            socket,
            contact,
            path,
            attempt,
            until,
            spent,
            is_last_round,
            errors,
            was_closed,
        }
    }

    pub fn path(&self) -> &Path {
        &self.contact.paths[self.path]
    }

    pub fn fd(&self) -> Option<RawFd> {
        self.attempt.as_ref().map(|attempt| attempt.connection.socket().fd())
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
                Ok(Some(Verdict::Duplicate)) if self.socket == 0 => {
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
        if *awaits == Awaits::Connection {
            if !connection.socket().is_connected()? {
                return if now < self.until { Ok(None) } else { Err(ErrorKind::TimedOut.into()) };
            }
            *awaits = Awaits::Challenge;
            connection.send(&dial.hello(&self.contact.secret))?;
        }
        let stranger = || io::Error::other("a process of another job answered");
        if *awaits == Awaits::Challenge
            && let Some(challenge) = connection.receive()?
        {
            connection.send(&dial.prove(&self.contact.secret, &challenge).ok_or_else(stranger)?)?;
            *awaits = Awaits::Verdict;
        }
        if *awaits == Awaits::Verdict
            && let Some(verdict) = connection.receive()?
        {
            return Verdict::decode(verdict).map(Some).ok_or_else(stranger);
        }
        connection.socket().check(now, settings.peer_timeout).map(|()| None)
    }

    fn dial(&self, settings: &Settings, epoll: &Arc<Epoll>) -> io::Result<Attempt> {
        let (&Path { lane, local, remote, .. }, key) = (self.path(), self.link.key);
        let socket = Socket::dial(local, remote, lane, settings.peer_timeout)?;
        if self.was_closed {
            _ = poll(&mut [PollFd::new(socket.as_fd(), PollFlags::POLLOUT)], HELLO_WAIT_MS);
        }
        let from = SenderId::new(settings.name, key.ours.worker());
        let dial =
            Dial::new(from, SenderId::new(key.peer, key.theirs.worker()), self.socket, nonce()?);
        Ok(Attempt { connection: Ungreeted::new(socket, epoll)?, dial, awaits: Awaits::Connection })
    }

    fn try_next_path(
        &mut self,
        error: io::Error,
        timeout: Duration,
        now: Duration,
    ) -> io::Result<()> {
        let (awaited, is_silent) = (
            self.attempt.take().map(|attempt| attempt.awaits),
            error.kind() == ErrorKind::TimedOut,
        );
        match awaited {
            None => {}
            Some(Awaits::Connection) => self.spent += PATIENCE - self.until.saturating_sub(now),
            Some(_) if is_silent => self.spent += timeout,
            // The listener made room for others, so this address works. Another job's rank closes it too.
            Some(_) if !std::mem::replace(&mut self.was_closed, true) => {
                self.until = now;
                return Ok(());
            }
            Some(_) => {}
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
