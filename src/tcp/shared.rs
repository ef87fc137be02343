//! The state of the TCP lane that all workers of a process share.

use super::greeter::Greeter;
use super::link::{Key, Link, Side};
use super::links::{Counts, Links, Settings};
use super::listen::listen;
use super::reader::{GREETER, Reader};
use super::splice::SparePipe;
use super::unsent::Unsent;
use crate::lane::{Error, coarse_time};
use crate::proto::select::Contact;
use crate::proto::wire::Name;
use crate::proto::wire::greeting::Secret;
use nix::sys::epoll::{EpollEvent, EpollFlags, EpollTimeout};
use parking_lot::Mutex;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

pub struct Tcp {
    /// What the worker address tells peers: the port, and the secret.
    pub published: (u16, Secret),
    /// By side. Handlers run under these locks, which are only ever tried.
    pub(super) readers: [Mutex<Reader>; Side::ALL.len()],
    pub(super) greeter: Mutex<Greeter>,
    pub(super) links: Links,
    pub(super) unsent: Unsent,
    pub(super) spare_pipe: SparePipe,
    /// False until anyone has dialled, in either direction.
    was_used: AtomicBool,
}

impl Tcp {
    /// Draws the secret, and starts listening.
    pub fn open(settings: Settings) -> io::Result<Arc<Self>> {
        let mut secret = Secret([0; 32]);
        getrandom::fill(&mut secret.0).map_err(|cause| io::Error::other(cause.to_string()))?;
        let (listeners, port) =
            listen(&settings.addresses, settings.ports.as_ref(), settings.name.rank)?;
        let (greeter, links) = (Greeter::new(listeners, secret.clone())?, Links::new(settings)?);
        for side in &links.readable {
            side.epoll.add(&greeter.epoll.0, EpollEvent::new(EpollFlags::EPOLLIN, GREETER))?;
        }
        Ok(Arc::new(Self {
            published: (port, secret),
            readers: Side::ALL.map(|side| Reader::new(side).into()),
            greeter: greeter.into(),
            links,
            unsent: Unsent::default(),
            spare_pipe: SparePipe::new(),
            was_used: false.into(),
        }))
    }

    /// Lets frames be held. When bytes are left unsent, `call` has a thread run [`Self::send_unsent`],
    /// and says whether it could.
    pub fn set_helper(&self, call: impl Fn() -> bool + Send + Sync + 'static) {
        self.unsent.call_helper.get_or_init(|| Box::new(call));
    }

    /// Advances all greetings. Returns a descriptor that is readable when they need it again, and the
    /// longest that their timers can wait.
    pub fn greet(&self) -> (RawFd, Option<Duration>) {
        let (mut greeter, now) = (self.greeter.lock(), coarse_time());
        greeter.handle_sockets(&self.links, now);
        greeter.handle_time(&self.links, now);
        (greeter.epoll.0.as_raw_fd(), greeter.timer(&self.links))
    }

    /// True if it has to be called again.
    pub fn send_unsent(&self) -> bool {
        self.unsent.flush_all(&self.links)
    }

    /// Whether every peer's kernel has all that we sent it, apart from peers in the `finished` job.
    pub fn is_flushed(&self, finished: Option<u32>) -> bool {
        let links: Vec<_> = self.links.table.lock().values().cloned().collect();
        links.iter().filter(|link| Some(link.key.peer.job) != finished).all(|link| {
            !link.writer.lock().has_unsent() && link.sockets_in_use().all(|s| s.is_acknowledged())
        })
    }

    /// The lane on which a peer answered, if that was not the best one.
    pub fn detour_to(&self, peer: Name) -> Option<u8> {
        self.links.detours.lock().get(&peer).copied()
    }

    /// A peer, and a lane that a socket to it has had to leave.
    pub fn take_failure(&self) -> Option<(Name, u8)> {
        // Even a pop that finds nothing costs a fence.
        if self.links.left.is_empty() { None } else { self.links.left.pop() }
    }

    pub fn counts(&self) -> &Counts {
        &self.links.counts
    }

    /// Whether a side has never had anything to do. It takes no lock, so that a job on other lanes takes none.
    #[inline]
    pub(super) fn is_unused(&self, side: Side) -> bool {
        let ready =
            || self.links.of(side).epoll.wait(&mut [EpollEvent::empty()], EpollTimeout::ZERO);
        if !self.was_used.load(Relaxed) && ready() == Ok(1) {
            self.was_used.store(true, Relaxed);
        }
        !self.was_used.load(Relaxed)
    }

    /// The link to a peer, dialled if need be. A reply has no contact: it takes the link that its request
    /// came on.
    pub(super) fn link(&self, key: Key, contact: Option<&Contact>) -> Result<Arc<Link>, Error> {
        let Some(contact) = contact else {
            let link = self.links.table.lock().get(&key).cloned();
            return link.ok_or(Error("the connection was closed".into()));
        };
        self.was_used.store(true, Relaxed);
        let link = self.links.entry(key);
        if link.main().is_none() {
            self.greeter.lock().dial(&link, contact, &self.links, coarse_time());
        }
        Ok(link)
    }
}
