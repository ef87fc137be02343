//! Algorithms with a root: the k-nomial tree, and the pipelined chain.
//!
//! In the tree, a member's parent is itself less its lowest digit, so those below it follow it.

use super::builder::{Builder, Group, Parts, distances, hops};
use super::steps::Span;
use std::ops::Range;

/// The parent, the members at and below this one, and those at and below each child from nearest to farthest.
fn family(group: Group, radix: usize) -> (Option<usize>, Range<usize>, Vec<Range<usize>>) {
    let (own, size, mut children) = (group.own, group.size(), Vec::new());
    let below = |member: usize, distance: usize| member..size.min(member + distance);
    for distance in distances(size, radix) {
        if let digit @ 1.. = own / distance % radix {
            return (Some(group.rank(own - digit * distance)), below(own, distance), children);
        }
        children.extend(hops(distance, size - own, radix).map(|hop| below(own + hop, distance)));
    }
    (None, 0..size, children)
}

/// Each member gets what `part` gives for those at and below it.
fn descend(to: &mut Builder, group: Group, radix: usize, part: impl Fn(Range<usize>) -> Span) {
    let (parent, own, children) = family(group, radix);
    parent.inspect(|&parent| to.receive(parent, part(own)));
    to.end_step();
    // The farthest child has the most members below it.
    children.into_iter().rev().for_each(|child| to.send(group.rank(child.start), part(child)));
    to.end_step();
}

pub fn broadcast(to: &mut Builder, group: Group, radix: usize, data: Span) {
    descend(to, group, radix, |_| data);
}

/// Each member's part goes from the root's `whole` to its own.
pub fn scatter(to: &mut Builder, group: Group, radix: usize, parts: Parts, whole: Span) {
    descend(to, group, radix, |members| parts.of(whole, members));
}

pub fn gather(to: &mut Builder, group: Group, radix: usize, parts: Parts, whole: Span) {
    let (parent, own, children) = family(group, radix);
    children
        .into_iter()
        .for_each(|child| to.receive(group.rank(child.start), parts.of(whole, child)));
    to.end_step();
    parent.inspect(|&parent| to.send(parent, parts.of(whole, own)));
    to.end_step();
}

/// The root's result ends in `sum`, which the others may write too.
pub fn reduce(to: &mut Builder, group: Group, radix: usize, mut own: Span, sum: Span) {
    let (parent, _, children) = family(group, radix);
    for child in children {
        to.reduce(group.rank(child.start), sum, own);
        own = sum;
    }
    to.end_step();
    parent.inspect(|&parent| to.send(parent, own));
    to.end_step();
}

/// Passes pieces along: each step sends on the one that `take` got in the last.
fn chain(
    to: &mut Builder,
    next: Option<usize>,
    (data, piece): (Span, usize),
    take: impl Fn(&mut Builder, Range<usize>),
) {
    for start in (0..data.len).step_by(piece) {
        let range = start..data.len.min(start + piece);
        take(to, range.clone());
        to.end_step();
        next.inspect(|&next| to.send(next, data.part(range)));
    }
    to.end_step();
}

pub fn chain_broadcast(to: &mut Builder, group: Group, piece: usize, data: Span) {
    let next = (group.own + 1 < group.size()).then(|| group.rank(group.own + 1));
    chain(to, next, (data, piece), |to, range| {
        group
            .own
            .checked_sub(1)
            .inspect(|&before| to.receive(group.rank(before), data.part(range)));
    });
}

/// As [`reduce`].
pub fn chain_reduce(to: &mut Builder, group: Group, piece: usize, own: Span, sum: Span) {
    let (next, is_last) =
        (group.own.checked_sub(1).map(|next| group.rank(next)), group.own + 1 == group.size());
    chain(to, next, (if is_last { own } else { sum }, piece), |to, range| {
        if !is_last {
            to.reduce(group.rank(group.own + 1), sum.part(range.clone()), own.part(range));
        }
    });
}
