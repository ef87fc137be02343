//! What a process keeps for each peer that it has exchanged a message with.

use super::credit;
use crate::engine::DedicatedEndpoint;
use crate::proto::ways::Ways;
use crate::proto::wire::matching::{Kind, Notice};
use crate::proto::wire::{Name, SenderId};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::ops::{Index, IndexMut};
use std::time::Instant;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RemoteId(u32);

impl RemoteId {
    /// This process.
    pub const SELF: Self = Self(0);
    pub const NONE: Self = Self(u32::MAX);
}

pub enum Unopened {
    Send(u32),
    /// An id and a frame: an eager message whose send has ended, or a request to cancel a send.
    Frame(u8, Box<[u8]>),
}

pub struct Remote {
    /// What we may still send unasked. It is 0 until the endpoint is open.
    pub credit: usize,
    /// What we have been sent unasked, no longer hold, and have not given back.
    pub owed: usize,
    /// The longest message that takes one frame.
    pub eager_limit: usize,
    /// Opened for the first frame.
    pub endpoint: Option<DedicatedEndpoint>,
    /// The sends whose first frames have not left, in the order of their calls.
    pub unopened: VecDeque<Unopened>,
    /// Those that have pieces to send. Notices and first frames go before them.
    pub streams: VecDeque<u32>,
    pub notices: VecDeque<Notice>,
    /// The credit that it gave at the start.
    pub full_credit: usize,
    /// Our unfinished sends to it, and how often its endpoint has been found failed since.
    pub sends: usize,
    pub checks_failed: u32,
    pub ways: Option<Box<Ways>>,
    /// When its last long message had come.
    pub last_received: Option<Instant>,
    /// The blocking sends in the current burst, and when the last returned.
    pub burst: (u32, Option<Instant>),
    pub name: Name,
    is_listed: bool,
}

impl Remote {
    /// Our unfinished sends to it, if it may still receive them.
    fn awaited_sends(&self) -> usize {
        self.endpoint.as_ref().filter(|endpoint| !endpoint.has_failed()).map_or(0, |_| self.sends)
    }

    fn has_unsent(&self) -> bool {
        !(self.notices.is_empty() && self.unopened.is_empty() && self.streams.is_empty())
    }
}

pub struct Remotes {
    all: Vec<Remote>,
    by_name: FxHashMap<Name, RemoteId>,
    /// Those that have something to send.
    listed: Vec<RemoteId>,
    /// The credit that we give each, and how much of it goes back at a time.
    pub credit: usize,
    batch: usize,
    pub ours: SenderId,
}

impl Remotes {
    pub fn new(ours: SenderId, credit: usize) -> Self {
        let (all, by_name, listed) = Default::default();
        let mut remotes = Self { all, by_name, listed, credit, batch: credit::batch(credit), ours };
        let own = remotes.named(ours.name());
        remotes[own].credit = credit;
        remotes
    }

    pub fn named(&mut self, name: Name) -> RemoteId {
        *self.by_name.entry(name).or_insert_with(|| {
            let (endpoint, unopened, streams, notices, ways, last_received, burst) =
                Default::default();
            self.all.push(Remote {
                credit: 0,
                owed: 0,
                eager_limit: 0,
                endpoint,
                unopened,
                streams,
                notices,
                full_credit: 0,
                sends: 0,
                checks_failed: 0,
                ways,
                last_received,
                burst,
                name,
                is_listed: false,
            });
            RemoteId(self.all.len() as u32 - 1)
        })
    }

    #[inline(always)]
    pub fn get(&mut self, id: RemoteId) -> Option<&mut Remote> {
        self.all.get_mut(id.0 as usize)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Remote> {
        self.all.iter_mut()
    }

    /// Our unfinished sends that may still be received, outside the job that has `finished`.
    pub fn awaited_sends(&self, finished: Option<u32>) -> usize {
        self.outside(finished).map(Remote::awaited_sends).sum()
    }

    /// Whether a frame waits for a remote outside the job that has `finished`.
    pub fn owes_frames(&self, finished: Option<u32>) -> bool {
        self.outside(finished).any(Remote::has_unsent)
    }

    fn outside(&self, job: Option<u32>) -> impl Iterator<Item = &Remote> {
        self.all.iter().filter(move |remote| Some(remote.name.job) != job)
    }

    /// We no longer hold what a sender was charged for.
    #[inline(always)]
    pub fn release(&mut self, id: RemoteId, charge: usize) {
        let batch = self.batch;
        let remote = &mut self[id];
        remote.owed += charge;
        if remote.owed >= batch {
            self.give_back(id);
        }
    }

    #[cold]
    fn give_back(&mut self, id: RemoteId) {
        let owed = std::mem::take(&mut self[id].owed);
        match id {
            RemoteId::SELF => self[id].credit += owed,
            _ => self.notify(id, Kind::Credit, 0, owed as u64),
        }
    }

    pub fn notify(&mut self, id: RemoteId, kind: Kind, subject: u32, amount: u64) {
        let notice = Notice { from: self.ours, kind, subject, amount };
        self[id].notices.push_back(notice);
        self.list(id);
    }

    /// Call it after adding to one of its queues.
    pub fn list(&mut self, id: RemoteId) {
        if self[id].has_unsent() && !std::mem::replace(&mut self[id].is_listed, true) {
            self.listed.push(id);
        }
    }

    #[inline(always)]
    pub fn has_unsent(&self) -> bool {
        !self.listed.is_empty()
    }

    pub fn listed(&self, index: usize) -> Option<RemoteId> {
        self.listed.get(index).copied()
    }

    pub fn unlist_idle(&mut self) {
        self.listed.retain(|id| {
            let remote = &mut self.all[id.0 as usize];
            remote.is_listed = remote.has_unsent();
            remote.is_listed
        });
    }
}

impl Index<RemoteId> for Remotes {
    type Output = Remote;

    #[inline(always)]
    fn index(&self, id: RemoteId) -> &Remote {
        &self.all[id.0 as usize]
    }
}

impl IndexMut<RemoteId> for Remotes {
    #[inline(always)]
    fn index_mut(&mut self, id: RemoteId) -> &mut Remote {
        &mut self.all[id.0 as usize]
    }
}
