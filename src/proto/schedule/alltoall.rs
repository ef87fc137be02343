//! All-to-all: directly, by Bruck's algorithm, or through the nodes' leaders.

use super::Position;
use super::builder::{Builder, Group, distances, hops};
use super::steps::{Rows, Span};

/// The most partners of one step of a direct exchange.
pub const AT_ONCE: usize = 8;

/// `sent` and `received` give the span for each member.
pub fn direct(
    to: &mut Builder,
    group: Group,
    sent: impl Fn(usize) -> Span,
    received: impl Fn(usize) -> Span,
) {
    let (own, size) = (group.own, group.size());
    to.copy(received(own), sent(own));
    for hop in 1..size {
        let (next, before) = ((own + hop) % size, (own + size - hop) % size);
        to.send(group.rank(next), sent(next));
        to.receive(group.rank(before), received(before));
        if hop % AT_ONCE == 0 {
            to.end_step();
        }
    }
    to.end_step();
}

/// Of the blocks below `size`, how many have the digit of `hop` in the round of `distance`: whole runs, and the rest.
pub fn runs(size: usize, radix: usize, distance: usize, hop: usize) -> (usize, usize) {
    let (period, whole) =
        (radix * distance, (size + radix * distance - hop - distance) / (radix * distance));
    (whole, size.saturating_sub(whole * period + hop))
}

/// Block `i` of the scratch has `i` members to travel, and does so digit by digit. `output` may be `input`.
pub fn bruck(to: &mut Builder, group: Group, radix: usize, input: Span, output: Span) {
    let (own, size, block) = (group.own, group.size(), input.len / group.size());
    let [blocks, leaving, arriving] = [(); 3].map(|()| to.scratch(input.len));
    let (before, after) = (own * block, input.len - own * block);
    to.copy(blocks.part(0..after), input.part(before..input.len));
    to.copy(blocks.part(after..input.len), input.part(0..before));
    for distance in distances(size, radix) {
        let (run, period) = (distance * block, radix * distance * block);
        // For each hop: its place in a packed buffer, and its blocks as (packed, spread, rows).
        let mut end = 0;
        let messages = hops(distance, size, radix).map(|hop| {
            let ((whole, rest), start) = (runs(size, radix, distance, hop), end);
            end += whole * run + rest * block;
            let last = (start + whole * run, hop * block + whole * period, rest * block, 1);
            (hop, start..end, [(start, hop * block, run, whole), last])
        });
        let messages: Vec<_> = messages.collect();
        let pieces = || {
            messages
                .iter()
                .flat_map(|message| message.2)
                .filter(|&(_, _, len, count)| len * count > 0)
        };
        for (packed, spread, len, count) in pieces() {
            let rows = Rows { count, into_stride: run, from_stride: period };
            to.copy_rows(
                leaving.part(packed..packed + len),
                blocks.part(spread..spread + len),
                rows,
            );
        }
        to.end_step();
        for (hop, place, _) in &messages {
            to.send(group.rank(own + hop), leaving.part(place.clone()));
            to.receive(group.rank(own + size - hop), arriving.part(place.clone()));
        }
        for (packed, spread, len, count) in pieces() {
            let rows = Rows { count, into_stride: period, from_stride: run };
            to.copy_rows(
                blocks.part(spread..spread + len),
                arriving.part(packed..packed + len),
                rows,
            );
        }
        to.end_step();
    }
    (0..size).for_each(|index| {
        to.copy(output.block((own + size - index) % size, block), blocks.block(index, block))
    });
    to.end_step();
}

/// A leader collects its node's input, trades one message with each other leader, and hands out the output.
pub fn through_leaders(
    to: &mut Builder,
    Position { rank, placement, .. }: Position,
    input: Span,
    output: Span,
) {
    let (node, leaders) = placement.groups(rank, 0);
    let Some(leaders) = leaders else {
        to.send(node.rank(0), input);
        to.end_step();
        to.receive(node.rank(0), output);
        return to.end_step();
    };
    let (here, row, block) = (node.size(), input.len, input.len / placement.ranks());
    // A row for each rank of this node, then by receiver and sender, then by node, receiver and sender.
    let [rows, leaving, arriving] = [(); 3].map(|()| to.scratch(here * row));
    to.copy(rows.block(0, row), input);
    (1..here).for_each(|member| to.receive(node.rank(member), rows.block(member, row)));
    for (place, receiver) in placement.order().enumerate() {
        let column = Rows { count: here, into_stride: block, from_stride: row };
        to.copy_rows(leaving.block(place * here, block), rows.block(receiver, block), column);
    }
    to.end_step();

    let starts = placement.starts();
    let of_node = |all: Span, node: usize| {
        all.part(starts[node] * here * block..starts[node + 1] * here * block)
    };
    direct(to, leaders, |node| of_node(leaving, node), |node| of_node(arriving, node));
    for other in 0..placement.nodes() {
        let senders = placement.ranks_on(other);
        let column = Rows { count: here, into_stride: row, from_stride: senders.len() * block };
        for (place, &sender) in senders.iter().enumerate() {
            to.copy_rows(
                rows.block(sender as usize, block),
                of_node(arriving, other).block(place, block),
                column,
            );
        }
    }
    to.end_step();
    (1..here).for_each(|member| to.send(node.rank(member), rows.block(member, row)));
    to.move_to(output, rows.block(0, row));
}
