//! Large transfers within a node, which the kernel copies from process to process. The other process
//! is invited to take part, so that two cores do the work.

use super::{Context, Operation, Pending, Todo, Transfer};
use crate::engine::board;
use crate::engine::counters::Counter;
use crate::engine::page::Page;
use crate::engine::port::Link;
use crate::engine::{Host, Peer, tuning};
use crate::uct::{SharedWords, Span};
use crate::wire::{Invitation, Malformed, PortId, Target, id};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use zerocopy::IntoBytes;

pub struct Copies<H: Host> {
    /// One at a time, in order.
    jobs: VecDeque<Job<H>>,
    turn: u64,
    invitations: VecDeque<Invitation>,
    /// By peer index.
    neighbours: FxHashMap<usize, Rc<Neighbour>>,
}

impl<H: Host> Default for Copies<H> {
    fn default() -> Self {
        Self {
            jobs: VecDeque::new(),
            turn: 0,
            invitations: VecDeque::new(),
            neighbours: FxHashMap::default(),
        }
    }
}

impl<H: Host> Copies<H> {
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.jobs.is_empty()
    }
}

struct Neighbour {
    peer: Arc<Peer>,
    link: Rc<Link>,
    page: Option<Page>,
}

struct Job<H: Host> {
    neighbour: Rc<Neighbour>,
    local: Span,
    target: Target,
    is_put: bool,
    pending: Pending<H>,
    /// Once it is on the board: whether all that we took of it was copied.
    shared: Option<bool>,
}

impl<H: Host> Context<H> {
    pub(super) fn start_copy(&self, peer: &Peer, transfer: Transfer, pending: Pending<H>) {
        let (Operation::Put(local) | Operation::Get(local) | Operation::Atomic(_, local)) =
            transfer.operation;
        let is_put = matches!(transfer.operation, Operation::Put(_));
        let (neighbour, target) = (self.neighbour(peer), transfer.target());
        if !neighbour.page.as_ref().is_some_and(|page| page.allows(target.region, is_put)) {
            return self.start_in_software(peer, transfer.operation, target, pending, false);
        }
        let job = Job { neighbour, local, target, is_put, pending, shared: None };
        self.copies.borrow_mut().jobs.push_back(job);
        self.note(Todo::COPIES);
    }

    pub(super) fn receive_invitation(&self, frame: &[u8]) -> Result<(), Malformed> {
        self.copies.borrow_mut().invitations.push_back(Invitation::decode(frame)?);
        self.note(Todo::COPIES);
        Ok(())
    }

    /// Stops after one job of ours, so that its completion is not kept waiting for the rest.
    pub(super) fn run_copies(&self) -> u32 {
        let job = self.copies.borrow_mut().jobs.pop_front();
        let finished = job.is_some_and(|job| self.run(job));
        loop {
            let Some(invitation) = self.copies.borrow_mut().invitations.pop_front() else { break };
            self.accept(&invitation);
        }
        if !self.copies.borrow().jobs.is_empty() {
            self.note(Todo::COPIES);
        }
        finished.into()
    }

    fn run(&self, mut job: Job<H>) -> bool {
        let Some(copied) = self.copy_or_share(&mut job) else {
            match job.neighbour.link.failure() {
                Some(_) if self.port.has_ended(&job.neighbour.link) => {
                    self.abandon(&job.neighbour.link, job.pending)
                }
                _ => self.copies.borrow_mut().jobs.push_front(job),
            }
            return false;
        };
        if copied {
            self.finish(job.pending);
            return true;
        }
        let peer = &job.neighbour.peer;
        self.shared.host.trace(format_args!(
            "the kernel refuses copies with {}, so messages carry them",
            peer.name
        ));
        peer.refuse_copies();
        let operation =
            if job.is_put { Operation::Put(job.local) } else { Operation::Get(job.local) };
        self.start_in_software(peer, operation, job.target, job.pending, false);
        false
    }

    /// Whether all of it was copied, or `None` while the guest is at work.
    fn copy_or_share(&self, job: &mut Job<H>) -> Option<bool> {
        let Job { ref neighbour, local, target, is_put, .. } = *job;
        let Some(page) = self.shared.page.as_ref().filter(|_| local.len() >= tuning::SHARE_FROM)
        else {
            return Some(self.copy(neighbour, local, target.address, is_put));
        };
        let (board, chunks) = (page.board(self.port.sender.port()), Chunks::of(local.len()));
        let ours = *job.shared.get_or_insert_with(|| {
            let turn = (self.copies.borrow().turn + 1) % board::TURNS;
            self.copies.borrow_mut().turn = turn;
            board.open(turn, chunks.count);
            let Target { region, address } = target;
            let (sender, origin, len) = (self.port.sender, local.address(), local.len() as u64);
            let invitation =
                Invitation { sender, origin, address, len, turn, region, inward: is_put.into() };
            self.send_aside(&neighbour.peer, id::INVITATION, invitation.as_bytes());
            let taken =
                std::iter::from_fn(|| board.take_front(turn)).map(|index| chunks.range(index));
            taken.fold(true, |ok, (offset, len)| {
                ok && self.copy(
                    neighbour,
                    local.slice(offset, len),
                    address + offset as u64,
                    is_put,
                )
            })
        });
        // The kernel may allow copies in one direction only.
        let theirs = board.outcome(chunks.count)?;
        Some(ours && (theirs || self.copy(neighbour, local, target.address, is_put)))
    }

    fn accept(&self, invitation: &Invitation) {
        let Invitation { sender, origin, address, len, turn, region, inward } = *invitation;
        let Some(peer) = self.shared.peers.get(sender.name()).filter(|peer| peer.copies()) else {
            return;
        };
        let neighbour = self.neighbour(&peer);
        let Some(page) = &neighbour.page else { return };
        let (board, chunks) = (page.board(sender.port()), Chunks::of(len as usize));
        while let Some(index) = peer.copies().then(|| board.take_back(turn)).flatten() {
            let (offset, len) = chunks.range(index);
            let local = self.shared.service.find(
                Target { region, address: address.wrapping_add(offset as u64) },
                len,
                inward == 1,
            );
            let copied = local.is_some_and(|local| {
                self.copy(&neighbour, local, origin.wrapping_add(offset as u64), inward == 0)
            });
            board.finish(copied);
            if !copied {
                peer.refuse_copies();
            }
        }
    }

    fn copy(&self, neighbour: &Neighbour, local: Span, address: u64, is_put: bool) -> bool {
        let copied = !local.is_empty()
            && neighbour
                .link
                .post(|endpoint| endpoint.copy_now(local, address, is_put).map(|()| true));
        self.counters().add(Counter::CmaCopies, copied.into());
        copied
    }

    fn neighbour(&self, peer: &Peer) -> Rc<Neighbour> {
        if let Some(known) = self.copies.borrow().neighbours.get(&peer.index) {
            return known.clone();
        }
        let link = self.link(peer, PortId::INBOX, peer.route.copy.expect("the peer copies"));
        let domain = &self.port.fabric.domains[usize::from(peer.route.messages.local)];
        let page = self
            .card_of(peer)
            .board
            .and_then(|(address, key)| SharedWords::attach(domain, address, &key).ok().map(Page));
        let neighbour = Rc::new(Neighbour {
            peer: self.shared.peers.get(peer.name).expect("peers stay"),
            link,
            page,
        });
        self.copies.borrow_mut().neighbours.insert(peer.index, neighbour.clone());
        neighbour
    }
}

/// How a transfer is divided: evenly, and so that two equal cores finish together.
#[derive(Clone, Copy)]
struct Chunks {
    len: usize,
    size: usize,
    count: usize,
}

impl Chunks {
    fn of(len: usize) -> Self {
        let wanted = (2 * len.div_ceil(2 * tuning::SHARE_CHUNK)).clamp(2, board::MAX_CHUNKS - 1);
        let size = (len.div_ceil(wanted).max(1)).next_multiple_of(64);
        Self { len, size, count: len.div_ceil(size) }
    }

    /// An offset and a length, which is 0 past the end.
    fn range(self, index: usize) -> (usize, usize) {
        let offset = index.saturating_mul(self.size).min(self.len);
        (offset, self.size.min(self.len - offset))
    }
}
