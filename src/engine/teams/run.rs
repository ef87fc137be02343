//! Carries out one schedule in one bank. It never calls the host, so the helper thread can do it.

use super::layout::{Bank, FLAG, SLOT};
use crate::engine::service::Service;
use crate::engine::{Fault, Peer};
use crate::schedule::{Blocks, Combine, Move, Place, Schedule, Task};
use crate::uct::Mapping;
use crate::uct::{Span, prefetch_for_writing};
use crate::wire::{Deposit, Name};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

/// A stamp is the generation, counted from 1, above a digest of the call's arguments.
const DIGEST_BITS: u32 = 24;

/// Another rank.
pub struct Member {
    pub peer: Arc<Peer>,
    /// Its banks, if they are mapped here. If not, its service fills them for us.
    pub arena: Option<Mapping>,
}

/// A schedule, with the member that each of its sends and waits names, and their counts of blocks.
pub struct Script {
    pub schedule: Schedule,
    pub parties: Vec<Option<(Arc<Member>, usize)>>,
}

/// This process's banks, and its way to those that are not mapped.
pub struct Post {
    pub arena: Arc<Mapping>,
    pub service: Arc<Service>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Finished,
    /// It waits for a store by a rank of this node.
    AwaitsStore,
    /// It waits for progress of the service.
    AwaitsService,
}

pub struct Run {
    bank: Bank,
    stamp: u64,
    block: usize,
    combine: Option<Combine>,
    /// The next task, and where its unsent bytes start if it has any.
    pub task: usize,
    rest: Option<usize>,
}

impl Run {
    #[inline]
    pub fn new(
        bank: Bank,
        generation: u64,
        digest: u32,
        block: usize,
        combine: Option<Combine>,
    ) -> Self {
        let stamp = (generation + 1) << DIGEST_BITS | u64::from(digest >> (32 - DIGEST_BITS));
        Self { bank, stamp, block, combine, task: 0, rest: Some(0) }
    }

    /// Fills the workspace from the program's buffer.
    #[inline]
    pub fn load(&self, schedule: &Schedule, input: Span, workspace: &mut Vec<u8>) {
        workspace.resize(workspace.len().max(schedule.workspace * self.block), 0);
        for &Move { outer, inner, count } in &schedule.load {
            let from = input.slice(outer * self.block, count * self.block);
            from.read(&mut workspace[self.bytes(inner..inner + count)]);
        }
    }

    #[inline]
    pub fn store(&self, schedule: &Schedule, workspace: &[u8], output: Span) {
        for &Move { outer, inner, count } in &schedule.store {
            let to = output.slice(outer * self.block, count * self.block);
            to.write(&workspace[self.bytes(inner..inner + count)]);
        }
    }

    /// Whether another rank still waits for something from this one.
    pub fn owes(&self, schedule: &Schedule) -> bool {
        schedule.tasks[self.task..].iter().any(|task| matches!(task, Task::Send { .. }))
    }

    /// Does tasks until one has to wait.
    #[inline]
    pub fn advance(
        &mut self,
        script: &Script,
        post: &Post,
        workspace: &mut [u8],
    ) -> Result<Outcome, Box<Fault>> {
        while let Some(task) = script.schedule.tasks.get(self.task) {
            match (*task, &script.parties[self.task]) {
                (Task::Send { place, blocks, .. }, Some((to, count))) => {
                    let (flag, offset) = self.locate(place, *count);
                    if let Some(arena) = &to.arena {
                        let mut to = arena.span().slice(offset, count * self.block);
                        for run in blocks.runs().map(|run| self.bytes(run)) {
                            to.take(run.len()).write(&workspace[run]);
                        }
                        arena.word(flag).store(self.stamp, Release);
                        // The next collective is often the same. Its flag's line comes while this one waits.
                        let next = self.bank.next_slots + place.slot * SLOT;
                        prefetch_for_writing(arena.span().as_ptr().wrapping_add(next));
                    } else if !self.deposit(
                        post,
                        to.peer.name,
                        (flag, offset),
                        blocks,
                        workspace,
                    )? {
                        return Ok(Outcome::AwaitsService);
                    }
                }
                (Task::Wait { place, blocks, .. }, Some((from, count))) => {
                    let (flag, offset) = self.locate(place, *count);
                    let stamp = post.arena.word(flag).load(Acquire);
                    if stamp != self.stamp {
                        return self.still_waiting(stamp, from);
                    }
                    let mut from = post.arena.span().slice(offset, count * self.block);
                    for run in blocks.runs().map(|run| self.bytes(run)) {
                        from.take(run.len()).read(&mut workspace[run]);
                    }
                }
                (Task::Reduce { into, from }, _) => {
                    let blocks = [into, from].map(|block| self.bytes(block..block + 1));
                    let [into, from] =
                        workspace.get_disjoint_mut(blocks).expect("they are two blocks");
                    self.combine.expect("a reduction has an operator")(into, from);
                }
                (_, None) => unreachable!("a message has a party"),
            }
            self.task += 1;
        }
        Ok(Outcome::Finished)
    }

    #[inline]
    fn still_waiting(&self, stamp: u64, from: &Member) -> Result<Outcome, Box<Fault>> {
        match from.arena {
            _ if (stamp ^ self.stamp) >> DIGEST_BITS == 0 => {
                Err(Fault::OtherCollective(from.peer.name).into())
            }
            Some(_) => Ok(Outcome::AwaitsStore),
            None => Ok(Outcome::AwaitsService),
        }
    }

    #[inline(always)]
    fn bytes(&self, blocks: Range<usize>) -> Range<usize> {
        blocks.start * self.block..blocks.end * self.block
    }

    /// The offsets of a message's flag and of its `count` blocks.
    #[inline(always)]
    fn locate(&self, place: Place, count: usize) -> (usize, usize) {
        let flag = self.bank.slots + place.slot * SLOT;
        let is_short = count * self.block <= SLOT - FLAG;
        (flag, if is_short { flag + FLAG } else { self.bank.blocks + place.at * self.block })
    }

    /// Sends what the link takes. True if that was the rest.
    #[inline(never)]
    fn deposit(
        &mut self,
        post: &Post,
        to: Name,
        (flag, offset): (usize, usize),
        blocks: Blocks,
        workspace: &[u8],
    ) -> Result<bool, Box<Fault>> {
        let runs = || blocks.runs().map(|run| &workspace[self.bytes(run)]);
        let gathered = runs().nth(1).map(|_| runs().collect::<Vec<_>>().concat());
        let bytes = gathered.as_deref().or_else(|| runs().next()).unwrap_or_default();
        let whole = Deposit { offset: offset as u64, flag: flag as u64, stamp: self.stamp };
        let has_left = post.service.deposit(to, whole, bytes, &mut self.rest)?;
        if has_left {
            self.rest = Some(0);
        }
        Ok(has_left)
    }
}
