//! The settings of the collectives, and where they put each bank in a process's *arena*.
//!
//! A team's number decides its place, so a rank can send to a bank that it has never heard of.

use crate::engine::system;
use crate::schedule::Algorithm;
use std::fmt;

/// A slot is a cache line: a flag, and the message itself if it fits beside that.
pub const SLOT: usize = 64;
pub const FLAG: usize = 8;

/// The same on every rank.
#[derive(Clone, Copy, Debug)]
pub struct TeamSettings {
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

impl fmt::Display for TeamSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { radix, size_limit, banks, teams, barrier, allgather, .. } = self;
        write!(
            f,
            "radix {radix}, size limit {size_limit}, {banks} banks, {teams} communicators, "
        )?;
        write!(f, "{barrier:?}, {allgather:?}")
    }
}

/// A team's memory is two *tracks*, each the slots of all its banks and then their blocks.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    banks: usize,
    /// The bytes of one bank's slots, and of its blocks.
    slots: usize,
    blocks: usize,
    track: usize,
}

/// Offsets into an arena.
#[derive(Clone, Copy, Debug)]
pub struct Bank {
    pub slots: usize,
    pub blocks: usize,
    /// The slots of the next generation's bank.
    pub next_slots: usize,
}

impl Layout {
    pub fn new(settings: &TeamSettings) -> Self {
        let TeamSettings { radix, size_limit, banks, barrier, allgather, ranks, .. } = *settings;
        let rooms = [barrier, allgather, Algorithm::Allreduce, Algorithm::Bruck]
            .map(|algorithm| algorithm.room(ranks, radix));
        let slots = SLOT * rooms.iter().fold(0, |most, room| room.slots.max(most));
        let results = rooms.iter().fold(0, |most, room| room.results.max(most));
        let blocks = (results * size_limit).next_multiple_of(SLOT);
        let track = (banks * (slots + blocks)).next_multiple_of(system::page_size() as usize);
        Self { banks, slots, blocks, track }
    }

    /// The most memory that one team takes.
    pub fn team_len(&self) -> usize {
        2 * self.track
    }

    pub fn track(&self, team: usize, is_blocking: bool) -> usize {
        team * self.team_len() + if is_blocking { 0 } else { self.track }
    }

    #[inline]
    pub fn bank(&self, track: usize, generation: u64) -> Bank {
        let index = (generation % self.banks as u64) as usize;
        let blocks = track + self.banks * self.slots + index * self.blocks;
        let next = if index + 1 == self.banks { 0 } else { index + 1 };
        Bank { slots: track + index * self.slots, blocks, next_slots: track + next * self.slots }
    }
}
