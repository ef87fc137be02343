//! Recursive exchange: in each round, groups of up to `radix` ranks tell each other all they know.
//!
//! The rounds need a number of members that is a product of the groups' sizes. Each rank beyond that
//! number is an *extra*. The rank before it is its *proxy*, which takes its contribution and hands back the result.

use super::{Blocks, Move, Place, Position, Schedule, Task, distances, slot};
use std::ops::Range;

/// Ranks as members, the first `extras` of which each have the next rank as an extra.
#[derive(Clone, Copy)]
pub struct Fold {
    pub extras: usize,
}

impl Fold {
    /// A member's own rank.
    pub fn rank(self, member: usize) -> usize {
        member + member.min(self.extras)
    }

    /// The ranks that some members stand for.
    pub fn blocks(self, members: Range<usize>) -> Blocks {
        Blocks::range(self.rank(members.start)..self.rank(members.end))
    }

    pub fn member(self, rank: usize) -> usize {
        rank - self.extras.min(rank.div_ceil(2))
    }

    /// The other rank of a proxy and its extra.
    fn mate(self, rank: usize) -> Option<usize> {
        (rank < 2 * self.extras).then_some(rank ^ 1)
    }

    fn is_extra(self, rank: usize) -> bool {
        self.mate(rank).is_some_and(|mate| mate < rank)
    }

    /// An allgather whose members do `rounds`.
    pub fn allgather(
        self,
        position: Position,
        rounds: impl FnOnce(usize) -> Vec<Task>,
    ) -> Schedule {
        let Position { rank, ranks, .. } = position;
        let (all, result) = (Blocks::range(0..ranks), Place { slot: 0, at: 0 });
        let extra = |rank| (Place { slot: 0, at: rank }, Blocks::one(rank));
        let tasks = match self.mate(rank) {
            None => rounds(self.member(rank)),
            Some(proxy) if self.is_extra(rank) => {
                let (place, blocks) = extra(rank);
                let send = Task::Send { to: proxy, place, blocks };
                vec![send, Task::Wait { from: proxy, place: result, blocks: all }]
            }
            Some(mate) => {
                let (place, blocks) = extra(mate);
                let first = vec![Task::Wait { from: mate, place, blocks }];
                let last = vec![Task::Send { to: mate, place: result, blocks: all }];
                [first, rounds(self.member(rank)), last].concat()
            }
        };
        let store = vec![Move { outer: 0, inner: 0, count: ranks }];
        Schedule { workspace: ranks, load: Move::one(rank), tasks, store }
    }
}

/// One round, as one member sees it.
struct Group {
    round: usize,
    radix: usize,
    size: usize,
    /// The member's place in the group.
    own: usize,
    first: usize,
    distance: usize,
}

impl Group {
    fn member(&self, place: usize) -> usize {
        self.first + place * self.distance
    }

    /// The others, each member starting with the one after it.
    fn others(&self) -> impl Iterator<Item = usize> {
        (1..self.size).map(|step| (self.own + step) % self.size)
    }

    fn slot(&self, from: usize, to: usize) -> usize {
        slot(self.round, from - usize::from(from > to), self.radix)
    }

    /// The members whose contributions the one at `place` has when the round begins.
    fn known_to(&self, place: usize) -> Range<usize> {
        let start = self.member(place) / self.distance * self.distance;
        start..start + self.distance
    }
}

fn fold(Position { ranks, radix, .. }: Position) -> Fold {
    Fold { extras: ranks % distances(ranks, radix).last().unwrap_or(1) }
}

fn groups(position: Position, member: usize) -> impl Iterator<Item = Group> {
    let (members, radix) = (position.ranks - fold(position).extras, position.radix);
    distances(members, radix).enumerate().map(move |(round, distance)| {
        let size = radix.min(members / distance);
        let own = member / distance % size;
        Group { round, radix, size, own, first: member - own * distance, distance }
    })
}

/// Every member combines the same values in the same order, and so gets the same bits.
pub fn allreduce(position: Position) -> Schedule {
    const INCOMING: usize = 2;
    let (fold, rank) = (fold(position), position.rank);
    let at = |slot| Place { slot, at: slot };
    let send = |to, slot, block| Task::Send { to, place: at(slot), blocks: Blocks::one(block) };
    let wait = |from, slot, block| Task::Wait { from, place: at(slot), blocks: Blocks::one(block) };
    // The block, 0 or 1, that holds the result so far.
    let (mut tasks, mut held) = (Vec::new(), 0);
    if fold.is_extra(rank) {
        tasks.extend([send(rank - 1, 0, held), wait(rank - 1, 0, held)]);
    } else {
        if let Some(extra) = fold.mate(rank) {
            tasks.extend([wait(extra, 0, INCOMING), Task::Reduce { into: held, from: INCOMING }]);
        }
        for group in groups(position, fold.member(rank)) {
            let rank_at = |place| fold.rank(group.member(place));
            tasks.extend(
                group.others().map(|to| send(rank_at(to), group.slot(group.own, to), held)),
            );
            let into = if group.own == 0 { held } else { 1 - held };
            for place in 0..group.size {
                let from = if place == group.own {
                    held
                } else if place == 0 {
                    into
                } else {
                    INCOMING
                };
                tasks.extend(
                    (place != group.own)
                        .then(|| wait(rank_at(place), group.slot(place, group.own), from)),
                );
                tasks.extend((place > 0).then_some(Task::Reduce { into, from }));
            }
            held = into;
        }
        tasks.extend(fold.mate(rank).map(|extra| send(extra, 0, held)));
    }
    Schedule { workspace: 3, load: Move::one(0), tasks, store: Move::one(held) }
}

/// An allreduce of nothing.
pub fn barrier(position: Position) -> Schedule {
    allreduce(position).without_data()
}

pub fn allgather(position: Position) -> Schedule {
    let fold = fold(position);
    fold.allgather(position, |member| {
        let mut tasks = Vec::new();
        for group in groups(position, member) {
            let message = |from, to| {
                let blocks = fold.blocks(group.known_to(from));
                (Place { slot: group.slot(from, to), at: blocks.start }, blocks)
            };
            tasks.extend(group.others().map(|to| {
                let (place, blocks) = message(group.own, to);
                Task::Send { to: fold.rank(group.member(to)), place, blocks }
            }));
            tasks.extend(group.others().map(|from| {
                let (place, blocks) = message(from, group.own);
                Task::Wait { from: fold.rank(group.member(from)), place, blocks }
            }));
        }
        tasks
    })
}

impl Schedule {
    /// The same messages, empty.
    pub(super) fn without_data(self) -> Self {
        let empty = |Place { slot, .. }| (Place { slot, at: 0 }, Blocks::NONE);
        let tasks = self.tasks.into_iter().filter_map(|task| match task {
            Task::Send { to, place, .. } => {
                let (place, blocks) = empty(place);
                Some(Task::Send { to, place, blocks })
            }
            Task::Wait { from, place, .. } => {
                let (place, blocks) = empty(place);
                Some(Task::Wait { from, place, blocks })
            }
            Task::Reduce { .. } => None,
        });
        Self { tasks: tasks.collect(), ..Self::default() }
    }
}
