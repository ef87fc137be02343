//! Allreduce by recursive exchange: in each round, up to `radix` members tell each other all they know. Each
//! combines the same values in the same order, and so gets the same bits.
//!
//! The rounds need a number of players that is a product of their sizes. Each member beyond that number is an
//! *extra*. The member before it is its *proxy*, which takes its contribution and hands back the result.

use super::builder::{Builder, Group, distances};
use super::steps::Span;

/// Members as players, the first `extras` of which each have the next member as an extra.
#[derive(Clone, Copy)]
pub struct Fold {
    pub extras: usize,
}

impl Fold {
    pub fn for_exchange(size: usize, radix: usize) -> Self {
        Self { extras: size % distances(size, radix).last().unwrap_or(1) }
    }

    pub fn member(self, player: usize) -> usize {
        player + player.min(self.extras)
    }

    pub fn player(self, member: usize) -> usize {
        member - self.extras.min(member.div_ceil(2))
    }

    /// The other one of a proxy and its extra.
    pub fn mate(self, member: usize) -> Option<usize> {
        (member < 2 * self.extras).then_some(member ^ 1)
    }
}

pub fn allreduce(to: &mut Builder, group: Group, radix: usize, mut own: Span, result: Span) {
    let fold = Fold::for_exchange(group.size(), radix);
    let (mate, players, player) =
        (fold.mate(group.own), group.size() - fold.extras, fold.player(group.own));
    if let Some(proxy) = mate.filter(|&mate| mate < group.own) {
        to.send(group.rank(proxy), own);
        to.end_step();
        to.receive(group.rank(proxy), result);
        return to.end_step();
    }

    // No round writes what it sends, so the sums take turns in two places. The last is the result's if it can be.
    let sums = distances(players, radix).count() + usize::from(mate.is_some());
    let spare = to.scratch(if sums > 1 || own == result { result.len } else { 0 });
    let mut places =
        [spare, result].into_iter().cycle().skip(if own == result { 0 } else { sums % 2 });
    let mut next_place = || places.next().expect("it cycles");
    if let Some(extra) = mate {
        let sum = next_place();
        to.reduce(group.rank(extra), sum, own);
        to.end_step();
        own = sum;
    }
    for distance in distances(players, radix) {
        let (size, sum) = (radix.min(players / distance), next_place());
        let seat = player / distance % size;
        let rank_at =
            |other: usize| group.rank(fold.member(player + other * distance - seat * distance));
        (1..size).for_each(|turn| to.send(rank_at((seat + turn) % size), own));
        match seat {
            0 | 1 => to.reduce_in_order(rank_at(1 - seat), sum, own, seat == 0),
            _ => {
                to.receive(rank_at(0), sum);
                to.reduce(rank_at(1), sum, sum);
            }
        }
        for other in 2..size {
            if other == seat { to.combine(sum, own) } else { to.reduce(rank_at(other), sum, sum) }
        }
        to.end_step();
        own = sum;
    }
    mate.inspect(|&extra| to.send(group.rank(extra), own));
    to.move_to(result, own);
}
