//! The settings of the collectives, and where they put each bank.
//!
//! A bank is the memory that one collective receives into. All banks of a process lie in one mapping,
//! its *arena*. A team's number decides the place of its banks, so a rank can send to a bank that it has never heard of.

use crate::engine::page_size;
use crate::proto::schedule::Algorithm;
use std::fmt;

/// A slot is a cache line: a flag, and the message itself if it fits beside that.
pub const SLOT: usize = 64;
pub const FLAG: usize = 8;

/// The same on every rank.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub radix: usize,
    /// The most bytes in one rank's result.
    pub size_limit: usize,
    /// For a team's blocking collectives, and as many for the others.
    pub banks: usize,
    pub teams: usize,
    pub barrier: Algorithm,
    pub allgather: Algorithm,
    /// The ranks of the largest team.
    pub ranks: usize,
}

impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { radix, size_limit, banks, teams, barrier, allgather, .. } = self;
        write!(
            f,
            "radix {radix}, size limit {size_limit}, {banks} banks, {teams} communicators, "
        )?;
        write!(f, "{barrier:?}, {allgather:?}")
    }
}

/// A team's memory is two sets of banks, for its blocking and its non-blocking collectives. A set has the
/// slots of all its banks, and then their blocks.
#[derive(Clone, Copy, Debug)]
pub struct BankLayout {
    banks: usize,
    /// The bytes of one bank's slots, and of its blocks.
    slots: usize,
    blocks: usize,
    set: usize,
}

/// Offsets into an arena.
#[derive(Clone, Copy, Debug)]
pub struct Bank {
    pub slots: usize,
    pub blocks: usize,
    /// The slots of the next generation's bank.
    pub next_slots: usize,
}

impl BankLayout {
    pub fn new(settings: &Settings) -> Self {
        let Settings { radix, size_limit, banks, barrier, allgather, ranks, .. } = *settings;
        let rooms = [barrier, allgather, Algorithm::Allreduce, Algorithm::Bruck]
            .map(|algorithm| algorithm.room(ranks, radix));
        let slots = SLOT * rooms.iter().fold(0, |most, room| room.slots.max(most));
        let results = rooms.iter().fold(0, |most, room| room.results.max(most));
        let blocks = (results * size_limit).next_multiple_of(SLOT);
        let set = (banks * (slots + blocks)).next_multiple_of(page_size() as usize);
        Self { banks, slots, blocks, set }
    }

    /// The most memory that one team takes.
    pub fn team_len(&self) -> usize {
        2 * self.set
    }

    pub fn set(&self, team: usize, is_blocking: bool) -> usize {
        team * self.team_len() + if is_blocking { 0 } else { self.set }
    }

    #[inline]
    pub fn bank(&self, set: usize, generation: u64) -> Bank {
        let index = (generation % self.banks as u64) as usize;
        let blocks = set + self.banks * self.slots + index * self.blocks;
        let next = if index + 1 == self.banks { 0 } else { index + 1 };
        Bank { slots: set + index * self.slots, blocks, next_slots: set + next * self.slots }
    }
}
