//! A collective as one rank's list of steps. Everything here is a pure function of values that all ranks share.
//!
//! `hierarchy.rs` splits a call into phases within nodes and between them, `cost.rs` chooses an algorithm
//! for each phase, and the other files are those algorithms.

mod alltoall;
mod builder;
mod circulant;
mod cost;
mod exchange;
mod hierarchy;
mod kind;
mod neighbours;
mod placement;
mod steps;
mod tree;

pub use cost::{Algorithm, Cost, Fabric, Phase};
pub use kind::Kind;
pub use placement::Placement;
pub use steps::{Area, Rows, Schedule, Send, Span, Step, Task};

/// A long broadcast or reduction is done in passes of at most this many bytes, which bounds its scratch
/// memory, and lets the phases of one pass overlap those of the next.
const LONGEST_PASS: usize = 4 << 20;
/// Within a node, a pass reduces this much on each rank, which then sends it on from its own cache.
const REDUCED_IN_CACHE: usize = 128 << 10;

/// The arguments that decide a schedule.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    pub kind: Kind,
    pub root: usize,
    /// The bytes of a broadcast or a reduction, and otherwise those of one rank's block.
    pub len: usize,
    /// In place of `len`, the bytes of each rank's block in an allgather or a reduce-scatter.
    pub lens: Option<Box<[usize]>>,
    /// The bytes that a reduction must not split.
    pub element: usize,
    /// Whether this rank's input lies in its output. Unlike the rest, it may differ between ranks.
    pub is_in_place: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Barrier {
    Knomial,
    RecursiveDoubling,
    FanInOut,
}

/// The user's choices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tuning {
    /// The most ranks that meet in one round.
    pub radix: usize,
    pub barrier: Barrier,
    /// Whether an allgather is a neighbour exchange.
    pub has_neighbour_exchange: bool,
}

/// Who a schedule is for.
#[derive(Clone, Copy)]
pub struct Position<'a> {
    pub rank: usize,
    pub placement: &'a Placement,
    pub tuning: Tuning,
}

/// A schedule that runs `count` times, each time `len` bytes further on in the input and the output.
pub struct Pass<Peer = usize> {
    pub schedule: Schedule<Peer>,
    pub len: usize,
    pub count: usize,
}

impl Call {
    pub fn block(&self, rank: usize) -> usize {
        self.lens.as_ref().map_or(self.len, |lens| lens[rank])
    }

    /// The bytes of all blocks, or of the one vector.
    #[inline]
    pub fn total(&self, ranks: usize) -> usize {
        match (self.kind, &self.lens) {
            (_, Some(lens)) => lens.iter().sum(),
            (Kind::Allgather | Kind::Alltoall | Kind::ReduceScatter, _) => ranks * self.len,
            _ => self.len,
        }
    }

    /// The lengths of a rank's input and of its output.
    pub fn extents(&self, rank: usize, ranks: usize) -> (usize, usize) {
        let (all, own, is_root) = (self.total(ranks), self.block(rank), rank == self.root);
        match self.kind {
            Kind::Broadcast if is_root => (all, 0),
            Kind::Reduce if !is_root => (all, 0),
            Kind::Broadcast => (0, all),
            _ if self.is_in_place => (0, all),
            Kind::Allgather => (own, all),
            Kind::ReduceScatter => (all, own),
            _ => (all, all),
        }
    }

    /// By the cheapest algorithms.
    pub fn passes(&self, position: Position) -> Vec<Pass> {
        self.passes_by(position, &|phase| phase.cheapest())
    }

    /// `choose` returns one of a phase's [candidates](Phase::candidates).
    pub fn passes_by(&self, position: Position, choose: &dyn Fn(Phase) -> Algorithm) -> Vec<Pass> {
        let pass = |len, count| Pass {
            schedule: hierarchy::schedule(self, len, position, choose),
            len,
            count,
        };
        let longest = match self.kind {
            Kind::Allreduce if position.placement.nodes() == 1 => {
                LONGEST_PASS.min(position.placement.ranks() * REDUCED_IN_CACHE)
            }
            Kind::Broadcast | Kind::Reduce | Kind::Allreduce => LONGEST_PASS,
            _ => return vec![pass(self.len, 1)],
        };
        let longest = longest - longest % self.element;
        let passes = [(longest, self.len / longest), (self.len % longest, 1)];
        passes
            .into_iter()
            .filter(|&(len, count)| len * count > 0)
            .map(|(len, count)| pass(len, count))
            .collect()
    }
}
