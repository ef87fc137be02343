//! A collective as one rank's list of tasks, and the rules for reusing the banks that it runs in.
//!
//! Everything here is a pure function, and counts in *blocks*: one rank's contribution. A rank has a
//! private *workspace* of blocks, and a *bank* that the others send to.

mod bruck;
mod credits;
mod exchange;
mod neighbours;
mod tree;

pub use credits::Credits;

use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Algorithm {
    DoublingBarrier,
    KnomialBarrier,
    /// Fan-in to rank 0, then fan-out.
    FanBarrier,
    Broadcast,
    Reduce,
    Allreduce,
    KnomialAllgather,
    NeighbourAllgather,
    Bruck,
}

/// Who a schedule is for. `root` matters only to a broadcast and a reduce.
#[derive(Clone, Copy, Debug)]
pub struct Position {
    pub rank: usize,
    pub ranks: usize,
    pub root: usize,
    pub radix: usize,
}

/// Runs of `run` blocks of the workspace, every `stride` from `start`, cut off at `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Blocks {
    start: usize,
    run: usize,
    stride: usize,
    end: usize,
}

/// Where a message lands in its receiver's bank. No two of one collective share any of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    /// The flag that says that it has come.
    pub slot: usize,
    /// Its first block.
    pub at: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Task {
    Send {
        to: usize,
        place: Place,
        blocks: Blocks,
    },
    /// Also copies the message into `blocks`.
    Wait {
        from: usize,
        place: Place,
        blocks: Blocks,
    },
    /// One block of the workspace becomes itself combined with another, in that order.
    Reduce {
        into: usize,
        from: usize,
    },
}

/// `count` blocks, from `outer` in the program's buffer and from `inner` in the workspace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Move {
    pub outer: usize,
    pub inner: usize,
    pub count: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Schedule {
    /// The blocks in the workspace.
    pub workspace: usize,
    pub load: Vec<Move>,
    /// Done strictly in order.
    pub tasks: Vec<Task>,
    pub store: Vec<Move>,
}

/// What a bank must have room for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Room {
    pub slots: usize,
    /// In multiples of the collective's [size](Algorithm::size).
    pub results: usize,
}

impl Algorithm {
    pub fn schedule(self, position: Position) -> Schedule {
        let radix = if self == Self::DoublingBarrier { 2 } else { position.radix };
        let position = Position { radix: radix.min(position.ranks).max(2), ..position };
        match self {
            Self::DoublingBarrier | Self::KnomialBarrier => exchange::barrier(position),
            Self::FanBarrier => tree::barrier(position),
            Self::Broadcast => tree::broadcast(position),
            Self::Reduce => tree::reduce(position),
            Self::Allreduce => exchange::allreduce(position),
            Self::KnomialAllgather => exchange::allgather(position),
            Self::NeighbourAllgather => neighbours::allgather(position),
            Self::Bruck => bruck::alltoall(position),
        }
    }

    /// The blocks in one rank's result.
    #[inline]
    pub fn size(self, ranks: usize) -> usize {
        match self {
            Self::DoublingBarrier | Self::KnomialBarrier | Self::FanBarrier => 0,
            Self::Broadcast | Self::Reduce | Self::Allreduce => 1,
            Self::KnomialAllgather | Self::NeighbourAllgather | Self::Bruck => ranks,
        }
    }

    #[inline]
    pub fn has_root(self) -> bool {
        matches!(self, Self::Broadcast | Self::Reduce)
    }

    /// Enough for any number of ranks up to `ranks`.
    pub fn room(self, ranks: usize, radix: usize) -> Room {
        let radix = if self == Self::DoublingBarrier { 2 } else { radix.min(ranks).max(2) };
        let rounds = distances(ranks, radix).count();
        let slots = 1 + (radix - 1) * rounds;
        match self {
            Self::Reduce | Self::Allreduce => Room { slots, results: slots },
            Self::Bruck => Room { slots, results: rounds },
            Self::NeighbourAllgather => Room { slots: 1 + ranks / 2, results: 1 },
            _ => Room { slots, results: 1 },
        }
    }
}

impl Blocks {
    const NONE: Self = Self::range(0..0);

    const fn range(Range { start, end }: Range<usize>) -> Self {
        Self { start, run: end - start, stride: end + 1, end }
    }

    const fn one(block: usize) -> Self {
        Self::range(block..block + 1)
    }

    #[inline]
    pub fn runs(self) -> impl Iterator<Item = Range<usize>> {
        let starts =
            std::iter::successors(Some(self.start), move |start| Some(start + self.stride));
        starts
            .take_while(move |&start| start < self.end)
            .map(move |start| start..self.end.min(start + self.run))
    }

    pub fn count(self) -> usize {
        self.runs().map(|run| run.len()).sum()
    }
}

impl Move {
    fn one(inner: usize) -> Vec<Self> {
        vec![Self { outer: 0, inner, count: 1 }]
    }
}

/// 1, radix, radix² and so on, below `ranks`: one for each round.
fn distances(ranks: usize, radix: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(1), move |distance| Some(distance * radix))
        .take_while(move |&distance| distance < ranks)
}

/// The slot for the `index`th message that a rank gets in a round. Slot 0 is for one outside them.
fn slot(round: usize, index: usize, radix: usize) -> usize {
    1 + round * (radix - 1) + index
}
