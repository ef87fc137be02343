//! Bruck's all-to-all. Block `i` of the workspace has `i` ranks to travel, and does so digit by digit.

use super::{Blocks, Move, Place, Position, Schedule, Task, distances, slot};

pub fn alltoall(Position { rank, ranks, radix, .. }: Position) -> Schedule {
    let (mut tasks, mut at) = (Vec::new(), 0);
    for (round, distance) in distances(ranks, radix).enumerate() {
        let mut waits = Vec::new();
        for digit in (1..radix).take_while(|digit| digit * distance < ranks) {
            let hop = digit * distance;
            let blocks = Blocks { start: hop, run: distance, stride: radix * distance, end: ranks };
            let place = Place { slot: slot(round, digit - 1, radix), at };
            tasks.push(Task::Send { to: (rank + hop) % ranks, place, blocks });
            waits.push(Task::Wait { from: (rank + ranks - hop) % ranks, place, blocks });
            at += blocks.count();
        }
        tasks.append(&mut waits);
    }
    let load = vec![
        Move { outer: rank, inner: 0, count: ranks - rank },
        Move { outer: 0, inner: ranks - rank, count: rank },
    ];
    let arrived = |inner| Move { outer: (rank + ranks - inner) % ranks, inner, count: 1 };
    Schedule { workspace: ranks, load, tasks, store: (0..ranks).map(arrived).collect() }
}
