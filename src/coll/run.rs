//! Carries out one schedule in one bank. It never calls Open MPI, so the helper thread can do it.

use super::banks::{Bank, FLAG, SLOT};
use super::error::Error;
use crate::engine::{Counter, Service};
use crate::mem::{Buffer, BufferMut, Combine, Mapping, prefetch_for_writing};
use crate::proto::schedule::{Blocks, Move, Place, Schedule, Task};
use crate::proto::wire::{AmId, BankWrite, Client, Name};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use zerocopy::IntoBytes;

/// A sender sets a slot's flag to a *stamp*: the collective's number, counted from 1, and in the low
/// bits a digest of its arguments. The digest reveals ranks that are in different collectives.
const DIGEST_BITS: u32 = 24;

/// Another rank.
pub struct Member {
    pub name: Name,
    /// Its banks, if they are mapped here. If not, its service fills them for us.
    pub arena: Option<Mapping>,
}

/// A schedule, with the member that each of its sends and waits names, and their counts of blocks.
pub struct Plan {
    pub schedule: Schedule,
    pub partners: Vec<Option<(Arc<Member>, usize)>>,
}

/// This process's banks, and its way to those that are not mapped.
pub struct Transport {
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
    /// The next task, and whether it is a message that the service has queued.
    pub task: usize,
    is_sending: bool,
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
        Self { bank, stamp, block, combine, task: 0, is_sending: false }
    }

    /// Fills the workspace from the program's buffer.
    #[inline]
    pub fn load(&self, schedule: &Schedule, input: Buffer, workspace: &mut Vec<u8>) {
        workspace.resize(workspace.len().max(schedule.workspace * self.block), 0);
        for &Move { outer, inner, count } in &schedule.load {
            let from = input.slice(outer * self.block, count * self.block);
            from.read(&mut workspace[self.bytes(inner..inner + count)]);
        }
    }

    #[inline]
    pub fn store(&self, schedule: &Schedule, workspace: &[u8], output: BufferMut) {
        for &Move { outer, inner, count } in &schedule.store {
            let to = output.slice(outer * self.block, count * self.block);
            to.write(&workspace[self.bytes(inner..inner + count)]);
        }
    }

    /// Whether another rank still waits for something from this one.
    pub fn has_sends_left(&self, schedule: &Schedule) -> bool {
        schedule.tasks[self.task..].iter().any(|task| matches!(task, Task::Send { .. }))
    }

    /// Does tasks until one has to wait.
    #[inline]
    pub fn advance(
        &mut self,
        plan: &Plan,
        transport: &Transport,
        workspace: &mut [u8],
    ) -> Result<Outcome, Box<Error>> {
        while let Some(task) = plan.schedule.tasks.get(self.task) {
            match (*task, &plan.partners[self.task]) {
                (Task::Send { place, blocks, .. }, Some((to, count))) => {
                    let (flag, offset) = self.locate(place, *count);
                    if let Some(arena) = &to.arena {
                        let mut to = arena.buffer().slice(offset, count * self.block);
                        for run in blocks.runs().map(|run| self.bytes(run)) {
                            to.take(run.len()).write(&workspace[run]);
                        }
                        arena.word(flag).store(self.stamp, Release);
                        // The next collective is often alike, so fetch its flag's cache line now.
                        let next = self.bank.next_slots + place.slot * SLOT;
                        prefetch_for_writing(arena.buffer().as_ptr().wrapping_add(next));
                    } else if !self.send_message(
                        &transport.service,
                        to.name,
                        (flag, offset),
                        blocks,
                        workspace,
                    )? {
                        return Ok(Outcome::AwaitsService);
                    }
                }
                (Task::Wait { place, blocks, .. }, Some((from, count))) => {
                    let (flag, offset) = self.locate(place, *count);
                    let stamp = transport.arena.word(flag).load(Acquire);
                    if stamp != self.stamp {
                        return self.still_waiting(stamp, from);
                    }
                    let mut from = transport.arena.buffer().slice(offset, count * self.block);
                    for run in blocks.runs().map(|run| self.bytes(run)) {
                        from.take(run.len()).read(&mut workspace[run]);
                    }
                }
                (Task::Reduce { into, from }, _) => {
                    let blocks = [into, from].map(|block| self.bytes(block..block + 1));
                    let [into, from] =
                        workspace.get_disjoint_mut(blocks).expect("they are two blocks");
                    self.combine.expect("a reduction has an operator")(
                        into.into(),
                        (&*from).into(),
                    );
                }
                (_, None) => unreachable!("a message has a partner"),
            }
            self.task += 1;
        }
        Ok(Outcome::Finished)
    }

    #[inline]
    fn still_waiting(&self, stamp: u64, from: &Member) -> Result<Outcome, Box<Error>> {
        match from.arena {
            _ if (stamp ^ self.stamp) >> DIGEST_BITS == 0 => {
                Err(Error::OtherCollective(from.name).into())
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

    /// Sends the blocks in a message, once. True when it has left.
    #[inline(never)]
    fn send_message(
        &mut self,
        service: &Service,
        to: Name,
        (flag, offset): (usize, usize),
        blocks: Blocks,
        workspace: &[u8],
    ) -> Result<bool, Box<Error>> {
        if !self.is_sending {
            let runs = || blocks.runs().map(|run| &workspace[self.bytes(run)]);
            let gathered = runs().nth(1).map(|_| runs().collect::<Vec<_>>().concat());
            let bytes = gathered.as_deref().or_else(|| runs().next()).unwrap_or_default();
            let head = BankWrite { offset: offset as u64, flag: flag as u64, stamp: self.stamp };
            let id = AmId { client: Client::Coll, tag: 0 };
            service.send(to, id, head.as_bytes().into(), bytes.into(), Counter::CollectiveFrames);
        }
        self.is_sending = !service.has_sent_all(to).map_err(Error::Engine)?;
        Ok(!self.is_sending)
    }
}
