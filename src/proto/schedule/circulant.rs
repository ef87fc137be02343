//! Allgather on a circulant graph, and its reverse, reduce-scatter. For any number of members they take the
//! fewest rounds that the radix allows, and move no byte twice.
//!
//! Before the round of distance `d`, a member has the `d` parts that start with its own.

use super::builder::{Builder, Group, Parts, distances, hops};
use super::steps::Span;
use std::ops::Range;

/// The members that lie this far after the own one. They may wrap around.
fn after(group: Group, Range { start, end }: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let (size, first) = (group.size(), (group.own + start) % group.size());
    let last = first + end - start;
    [first..last.min(size), 0..last.saturating_sub(size)]
        .into_iter()
        .filter(|members| !members.is_empty())
}

/// What a member starts an allgather with.
#[derive(Clone, Copy, PartialEq)]
pub enum Start {
    /// Its own part, here.
    Own(Span),
    /// Its own part in its place, except that the root has all, and must not be written.
    Scattered,
}

pub fn allgather(
    to: &mut Builder,
    group: Group,
    radix: usize,
    (parts, whole): (Parts, Span),
    start: Start,
) {
    let (own, size) = (group.own, group.size());
    let receives = |member: usize| start != Start::Scattered || !member.is_multiple_of(size);
    if let Start::Own(part) = start {
        to.copy(parts.of(whole, own..own + 1), part);
    }
    for distance in distances(size, radix) {
        for hop in hops(distance, size, radix) {
            let count = distance.min(size - hop);
            for members in after(group, 0..count).filter(|_| receives(own + size - hop)) {
                let from = match start {
                    Start::Own(part) if distance == 1 => part,
                    _ => parts.of(whole, members),
                };
                to.send(group.rank(own + size - hop), from);
            }
            for members in after(group, hop..hop + count).filter(|_| receives(own)) {
                to.receive(group.rank(own + hop), parts.of(whole, members));
            }
        }
        to.end_step();
    }
    to.end_step();
}

/// The sum of this member's part ends in `result`. `sums` is as long as `own`, and may be the same.
pub fn reduce_scatter(
    to: &mut Builder,
    group: Group,
    radix: usize,
    (parts, mut own): (Parts, Span),
    sums: Span,
    result: Span,
) {
    let size = group.size();
    for distance in distances(size, radix).collect::<Vec<_>>().into_iter().rev() {
        let sum_of = |members| if distance == 1 { result } else { parts.of(sums, members) };
        // No message of the first round may reach some of the parts.
        for members in after(group, distance.min(size - distance)..distance) {
            to.copy(sum_of(members.clone()), parts.of(own, members));
        }
        for hop in hops(distance, size, radix) {
            let count = distance.min(size - hop);
            after(group, hop..hop + count)
                .for_each(|members| to.send(group.rank(group.own + hop), parts.of(own, members)));
            for members in after(group, 0..count) {
                let so_far = if hop == distance {
                    parts.of(own, members.clone())
                } else {
                    sum_of(members.clone())
                };
                to.reduce(group.rank(group.own + size - hop), sum_of(members), so_far);
            }
        }
        to.end_step();
        own = sums;
    }
}
