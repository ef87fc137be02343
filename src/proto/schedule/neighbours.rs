//! Allgather by neighbour exchange, on a ring with an even number of players.
//!
//! Players first form pairs. From then on each turns to its two neighbours alternately, and passes on
//! the pair of parts that it got last.

use super::builder::{Builder, Group, Parts};
use super::exchange::Fold;
use super::steps::Span;

/// Each member has its own part in its place.
pub fn allgather(to: &mut Builder, group: Group, parts: Parts, whole: Span) {
    let fold = Fold { extras: (group.size() % 2).min(group.size() - 1) };
    let (mate, players, player) =
        (fold.mate(group.own), group.size() - fold.extras, fold.player(group.own));
    let part_of = |member| parts.of(whole, member..member + 1);
    if let Some(proxy) = mate.filter(|&mate| mate < group.own) {
        to.send(group.rank(proxy), part_of(group.own));
        to.end_step();
        to.receive(group.rank(proxy), whole);
        return to.end_step();
    }
    mate.inspect(|&extra| to.receive(group.rank(extra), part_of(extra)));
    to.end_step();

    let pairs = players / 2;
    // What a player sends in a step. Pairs come to it from further and further, on either side.
    let sent = |player: usize, step: usize| {
        let is_leftward = (step + player).is_multiple_of(2);
        let pair = (player / 2 + if is_leftward { pairs - step / 2 } else { step / 2 }) % pairs;
        let (first, end) = if step == 0 { (player, player + 1) } else { (2 * pair, 2 * pair + 2) };
        parts.of(whole, fold.member(first)..fold.member(end))
    };
    for step in 0..pairs {
        let other =
            (player + if (step + player).is_multiple_of(2) { 1 } else { players - 1 }) % players;
        to.send(group.rank(fold.member(other)), sent(player, step));
        to.receive(group.rank(fold.member(other)), sent(other, step));
        to.end_step();
    }
    mate.inspect(|&extra| to.send(group.rank(extra), whole));
    to.end_step();
}
