//! A context's sessions: put, get and atomics in software, over any lane that carries messages.

use super::session::{Job, Session};
use super::{Context, Operation, Pending, Todo};
use crate::engine::port::Link;
use crate::engine::{Fault, Host, Peer};
use crate::wire::{Greeting, Malformed, PortId, Refusal, Replies, Target};
use std::ptr;

const NONE: u32 = u32::MAX;

pub struct Sessions<H: Host> {
    all: Vec<Session<H>>,
    by_peer: Vec<u32>,
    /// Those that have something to send.
    listed: Vec<u32>,
}

impl<H: Host> Default for Sessions<H> {
    fn default() -> Self {
        Self { all: Vec::new(), by_peer: Vec::new(), listed: Vec::new() }
    }
}

impl<H: Host> Sessions<H> {
    #[inline]
    fn of(&self, peer: &Peer) -> Option<&Session<H>> {
        self.all.get(*self.by_peer.get(peer.index)? as usize)
    }

    #[inline]
    pub fn is_under_way(&self, peer: &Peer, may_wait: bool) -> bool {
        self.of(peer).is_none_or(|session| session.is_under_way(may_wait))
    }

    /// Sends what the links take, and leaves the rest to progress. True if nothing can be sent later.
    pub fn ship(&mut self) -> bool {
        let Self { all, listed, .. } = self;
        let mut is_stuck = |&index: &u32| {
            !all[index as usize].pump() && all[index as usize].link.failure().is_none()
        };
        listed.iter().filter(|index| is_stuck(index)).count() == 0
    }
}

impl<H: Host> Context<H> {
    #[inline(always)]
    pub(super) fn start_in_software(
        &self,
        peer: &Peer,
        operation: Operation,
        target: Target,
        pending: Pending<H>,
        hurries: bool,
    ) {
        let sessions = &mut *self.sessions.borrow_mut();
        let index = match sessions.by_peer.get(peer.index) {
            Some(&index) if index != NONE => index,
            _ => self.open_session(sessions, peer),
        };
        let session = &mut sessions.all[index as usize];
        session.submit(Job { operation, target, pending: Some(pending) });
        let has_left = hurries && session.pump();
        if !has_left && !session.listed {
            session.listed = true;
            sessions.listed.push(index);
            self.note(Todo::SESSIONS);
        }
    }

    /// Notes an operation on a peer. True if there was another since the last progress.
    #[inline]
    pub(super) fn continues_burst(&self, peer: &Peer) -> bool {
        let polls = Some(self.port.polls());
        self.sessions
            .borrow()
            .of(peer)
            .is_some_and(|session| session.last_poll.replace(polls) == polls)
    }

    #[cold]
    fn open_session(&self, sessions: &mut Sessions<H>, peer: &Peer) -> u32 {
        let (index, lanes, sender) =
            (sessions.all.len() as u32, peer.route.messages, self.port.sender);
        let greeting = Greeting {
            sender,
            session: index,
            lanes,
            address: self.port.address(lanes.local).clone(),
        };
        sessions.all.push(Session::new(
            self.link(peer, PortId::SERVICE, lanes),
            sender,
            greeting.encode(),
            peer.route.push,
        ));
        sessions.by_peer.resize(sessions.by_peer.len().max(peer.index + 1), NONE);
        sessions.by_peer[peer.index] = index;
        index
    }

    #[inline]
    pub(super) fn pump_sessions(&self) {
        let Sessions { all, listed, .. } = &mut *self.sessions.borrow_mut();
        listed.retain(|&index| {
            let session = &mut all[index as usize];
            session.listed = !session.pump();
            if session.listed && session.link.failure().is_some() {
                session
                    .clear()
                    .into_iter()
                    .for_each(|pending| self.abandon(&session.link, pending));
                session.listed = false;
            }
            session.listed
        });
        if !listed.is_empty() {
            self.note(Todo::SESSIONS);
        }
    }

    #[cold]
    pub(super) fn abandon_session(&self, link: &Link) {
        let mut sessions = self.sessions.borrow_mut();
        let on_link = sessions.all.iter_mut().filter(|session| ptr::eq(&*session.link, link));
        on_link.flat_map(Session::clear).for_each(|pending| self.abandon(link, pending));
    }

    #[inline]
    pub(super) fn receive_replies(&self, frame: &[u8]) -> Result<(), Malformed> {
        let (Replies { session, finished }, fetched) = Replies::decode(frame)?;
        let mut sessions = self.sessions.borrow_mut();
        let session = sessions.all.get_mut(session as usize).ok_or(Malformed::Field("session"))?;
        self.port.court(&session.link);
        let absorbed = session.absorb(finished as usize, fetched, |pending| self.finish(pending));
        // A lost peer's last replies may come after their requests were abandoned.
        absorbed.or_else(|why| if session.link.failure().is_some() { Ok(()) } else { Err(why) })
    }

    #[cold]
    pub(super) fn receive_refusal(&self, frame: &[u8]) -> Result<(), Malformed> {
        let Refusal { session, len, address } = Refusal::decode(frame)?;
        let peer = self
            .sessions
            .borrow()
            .all
            .get(session as usize)
            .ok_or(Malformed::Field("session"))?
            .link
            .key
            .peer;
        self.raise(Fault::OutOfRange { peer, address, len: len.into() }, true);
        Ok(())
    }
}
