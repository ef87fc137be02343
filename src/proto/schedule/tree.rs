//! The k-nomial tree. Counted from the root, a rank's parent is itself less its lowest digit.

use super::{Blocks, Move, Place, Position, Schedule, Task, distances, slot};

/// A neighbour in the tree, and the slot that the child of the two has in its parent's bank.
struct Edge {
    rank: usize,
    slot: usize,
}

/// The parent, and the children from nearest to farthest.
fn family(Position { rank, ranks, root, radix }: Position) -> (Option<Edge>, Vec<Edge>) {
    let own = (rank + ranks - root) % ranks;
    let edge = |relative, round, digit: usize| Edge {
        rank: (relative + root) % ranks,
        slot: slot(round, digit - 1, radix),
    };
    let mut children = Vec::new();
    for (round, distance) in distances(ranks, radix).enumerate() {
        if let digit @ 1.. = own / distance % radix {
            return (Some(edge(own - digit * distance, round, digit)), children);
        }
        let digits = (1..radix).take_while(|digit| own + digit * distance < ranks);
        children.extend(digits.map(|digit| edge(own + digit * distance, round, digit)));
    }
    (None, children)
}

pub fn broadcast(position: Position) -> Schedule {
    let (parent, children) = family(position);
    let (place, blocks) = (Place { slot: 0, at: 0 }, Blocks::one(0));
    let (load, store) =
        if parent.is_none() { (Move::one(0), vec![]) } else { (vec![], Move::one(0)) };
    let wait = parent.map(|parent| Task::Wait { from: parent.rank, place, blocks });
    // The farthest child has the most ranks below it.
    let sends = children.iter().rev().map(|child| Task::Send { to: child.rank, place, blocks });
    Schedule { workspace: 1, load, tasks: wait.into_iter().chain(sends).collect(), store }
}

pub fn reduce(position: Position) -> Schedule {
    let (parent, children) = family(position);
    let place = |edge: &Edge| Place { slot: edge.slot, at: edge.slot };
    let waits = children.iter().flat_map(|child| {
        let wait = Task::Wait { from: child.rank, place: place(child), blocks: Blocks::one(1) };
        [wait, Task::Reduce { into: 0, from: 1 }]
    });
    let store = if parent.is_none() { Move::one(0) } else { vec![] };
    let send = parent.map(|parent| Task::Send {
        to: parent.rank,
        place: place(&parent),
        blocks: Blocks::one(0),
    });
    Schedule { workspace: 2, load: Move::one(0), tasks: waits.chain(send).collect(), store }
}

pub fn barrier(position: Position) -> Schedule {
    let position = Position { root: 0, ..position };
    let tasks = [reduce(position).tasks, broadcast(position).tasks].concat();
    Schedule { tasks, ..Schedule::default() }.without_data()
}
