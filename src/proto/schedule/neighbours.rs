//! Allgather by neighbour exchange, on a ring with an even number of members.
//!
//! Members first form pairs. From then on each turns to its two neighbours alternately, and passes on
//! the pair of blocks that it got last.

use super::exchange::Fold;
use super::{Place, Position, Schedule, Task};

pub fn allgather(position: Position) -> Schedule {
    let fold = Fold { extras: (position.ranks % 2).min(position.ranks - 1) };
    let members = position.ranks - fold.extras;
    fold.allgather(position, |member| {
        let pairs = members / 2;
        // What `member` sends in a step. Pairs come to it from further and further, on either side.
        let sent = |member: usize, step: usize| {
            let is_leftward = (step + member).is_multiple_of(2);
            let pair = (member / 2 + if is_leftward { pairs - step / 2 } else { step / 2 }) % pairs;
            let blocks =
                fold.blocks(if step == 0 { member..member + 1 } else { 2 * pair..2 * pair + 2 });
            (Place { slot: 1 + step, at: blocks.start }, blocks)
        };
        let step = |step: usize| {
            let other = (member + if (step + member).is_multiple_of(2) { 1 } else { members - 1 })
                % members;
            let ((there, ours), (here, theirs)) = (sent(member, step), sent(other, step));
            [
                Task::Send { to: fold.rank(other), place: there, blocks: ours },
                Task::Wait { from: fold.rank(other), place: here, blocks: theirs },
            ]
        };
        (0..pairs).flat_map(step).collect()
    })
}
