//! The process's table of links. It opens them for the readers, and records their failures.

use super::link::{Failed, Key, Link, Side};
use super::socket::Socket;
use super::writer::Failure;
use crate::lane::Error;
use crate::proto::select::Ports;
use crate::proto::wire::Name;
use crossbeam_queue::SegQueue;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Release};
use std::time::Duration;

pub struct Settings {
    pub name: Name,
    /// The number and the address of each lane.
    pub addresses: Vec<(u8, IpAddr)>,
    pub ports: Option<Ports>,
    pub peer_timeout: Duration,
    /// Whether a socket moves to another interface when its own falls silent.
    pub failover: bool,
}

#[derive(Default)]
pub struct Counts {
    /// Connections that were closed without having passed the greeting.
    pub refused: AtomicU64,
    pub striped: AtomicU64,
    pub moved: AtomicU64,
    /// Writes of unsent frames by the helper thread.
    pub helper_writes: AtomicU64,
}

/// The open links that one side reads.
pub struct Readable {
    /// Has their main sockets, each under its descriptor.
    pub epoll: Epoll,
    /// Those that the reader has not picked up yet, or not since they moved.
    pub new: Mutex<Vec<Arc<Link>>>,
}

pub struct Links {
    pub settings: Settings,
    pub table: Mutex<FxHashMap<Key, Arc<Link>>>,
    /// By side.
    pub readable: [Readable; Side::ALL.len()],
    /// Counts the links that have failed, so that a worker knows when to look at its own.
    pub failures: AtomicU32,
    /// The peers that did not answer on the best interface, and the lane on which they did.
    pub detours: Mutex<FxHashMap<Name, u8>>,
    /// The sockets whose moves are unfinished, each with its number.
    pub moving: Mutex<Vec<(Arc<Link>, usize)>>,
    /// The peers and lanes that sockets have moved away from, until the end with the lower name has told the user.
    pub left: SegQueue<(Name, u8)>,
    pub counts: Counts,
}

impl Links {
    pub fn new(settings: Settings) -> io::Result<Self> {
        let readable = || {
            let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC);
            epoll.map(|epoll| Readable { epoll, new: Mutex::default() })
        };
        let (table, failures, detours, moving, left, counts) = Default::default();
        Ok(Self {
            settings,
            table,
            readable: [readable()?, readable()?, readable()?],
            failures,
            detours,
            moving,
            left,
            counts,
        })
    }

    pub fn of(&self, side: Side) -> &Readable {
        &self.readable[side as usize]
    }

    /// The link with this key, which is made if there is none.
    pub fn entry(&self, key: Key) -> Arc<Link> {
        self.table.lock().entry(key).or_insert_with(|| Link::new(key).into()).clone()
    }

    /// Gives a link its main socket, which has been greeted.
    pub fn open(&self, link: &Arc<Link>, socket: Socket) {
        self.offer_to_reader(link, link.sockets[0].get_or_init(|| socket));
    }

    /// Has one of a link's sockets continue on a new connection, which has been greeted.
    #[cold]
    pub fn move_socket(&self, link: &Arc<Link>, number: usize, new: Socket) {
        let socket = link.sockets[number].get().expect("only an open socket moves");
        if number == 0 {
            _ = self.of(link.key.ours).epoll.delete(socket);
        }
        if self.settings.name <= link.key.peer {
            self.left.push((link.key.peer, socket.lane()));
        }
        let outcome = socket.move_to(new);
        if number == 0 {
            self.offer_to_reader(link, socket);
        }
        match outcome {
            Ok(()) => self.moving.lock().push((link.clone(), number)),
            Err(error) => _ = self.abort(link, (socket.lane(), error)),
        }
    }

    fn offer_to_reader(&self, link: &Arc<Link>, socket: &Socket) {
        let Readable { epoll, new } = self.of(link.key.ours);
        new.lock().push(link.clone());
        let event = EpollEvent::new(EpollFlags::EPOLLIN, socket.fd() as u64);
        if let Err(error) = epoll.add(socket, event) {
            self.abort(link, (socket.lane(), error.into()));
        }
    }

    /// Nothing more can be sent on the link. What its peer has sent can still be read. Returns the first
    /// cause.
    #[cold]
    pub fn fail(&self, link: &Link, lane: Option<u8>, error: io::Error) -> Error {
        let cause = match error.kind() {
            ErrorKind::TimedOut => {
                let seconds = self.settings.peer_timeout.as_secs();
                format!("no answer for over {seconds} s (btl_uct_peer_timeout)")
            }
            _ => error.to_string(),
        };
        let has_timed_out = error.kind() == ErrorKind::TimedOut;
        if link.failure.set(Failed { cause: Error(cause), lane, has_timed_out }).is_ok() {
            let table = &mut *self.table.lock();
            if table.get(&link.key).is_some_and(|listed| std::ptr::eq(&**listed, link)) {
                table.remove(&link.key);
            }
            self.failures.fetch_add(1, Release);
        }
        link.failure.get().expect("it was just set").cause.clone()
    }

    /// The same, but it also ends the sockets, so that the peer and our reader see it.
    #[cold]
    pub fn abort(&self, link: &Link, (lane, error): Failure) -> Error {
        let cause = self.fail(link, Some(lane), error);
        link.sockets.iter().filter_map(|socket| socket.get()).for_each(Socket::abort);
        cause
    }
}
