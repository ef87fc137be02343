//! Chooses an algorithm for one phase of a collective, by what it costs on its critical path.
//!
//! The prices are constants and the arithmetic is on integers, so that all ranks choose alike, and every run does.

use super::Kind;
use super::alltoall::{AT_ONCE, runs};
use super::builder::{distances, hops};
use super::exchange::Fold;

/// A leader of an all-to-all holds three copies of at most this much.
const MOST_FOR_A_LEADER: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fabric {
    Node,
    Network,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    Tree {
        radix: usize,
    },
    /// Pieces of this many bytes follow each other from member to member.
    Chain {
        piece: usize,
    },
    /// Each member is responsible for one part: a scatter or reduce-scatter, and then a gather or allgather.
    Split,
    Exchange {
        radix: usize,
    },
    Direct,
    Bruck,
    ThroughLeaders,
}

/// Messages in a row, and what the busiest member sends or receives, and combines or copies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    pub rounds: usize,
    pub messages: usize,
    pub bytes: usize,
    pub local_bytes: usize,
}

/// A broadcast, reduce, allreduce or all-to-all among some ranks.
#[derive(Clone, Copy, Debug)]
pub struct Phase {
    pub kind: Kind,
    pub fabric: Fabric,
    pub members: usize,
    /// The most of them that share a node, and so a way into the network.
    pub sharing: usize,
    /// The bytes of the vector, or of an all-to-all's block.
    pub len: usize,
    pub element: usize,
    pub radix: usize,
}

impl Fabric {
    /// Picoseconds.
    pub fn time(self, Cost { rounds, messages, bytes, local_bytes }: Cost) -> u128 {
        let prices = match self {
            Self::Node => [300_000, 60_000, 50, 50],
            Self::Network => [4_000_000, 1_000_000, 150, 50],
        };
        prices
            .into_iter()
            .zip([rounds, messages, bytes, local_bytes])
            .map(|(price, count)| price * count as u128)
            .sum()
    }
}

/// The rounds of a tree or a circulant graph, and the messages of its busiest member.
fn depth(members: usize, radix: usize) -> (usize, usize) {
    let messages = distances(members, radix).map(|distance| hops(distance, members, radix).count());
    (distances(members, radix).count(), messages.sum())
}

impl Phase {
    /// Of equal ones, the first is chosen.
    pub fn candidates(self) -> Vec<Algorithm> {
        let Self { radix, members, sharing, len, element, .. } = self;
        let piece = if self.fabric == Fabric::Node { 64 << 10 } else { 256 << 10 };
        let chain = Algorithm::Chain { piece: piece - piece % element };
        let has_leaders = self.fabric == Fabric::Network
            && sharing > 1
            && sharing * members * len <= MOST_FOR_A_LEADER;
        match self.kind {
            Kind::Allreduce => vec![
                Algorithm::Exchange { radix },
                Algorithm::Exchange { radix: 2 },
                Algorithm::Split,
            ],
            Kind::Alltoall => [Algorithm::Direct, Algorithm::Bruck]
                .into_iter()
                .chain(has_leaders.then_some(Algorithm::ThroughLeaders))
                .collect(),
            _ => vec![
                Algorithm::Tree { radix },
                Algorithm::Tree { radix: 2 },
                chain,
                Algorithm::Split,
            ],
        }
    }

    pub fn cheapest(self) -> Algorithm {
        let time = |&algorithm: &Algorithm| self.fabric.time(self.cost(algorithm));
        self.candidates().into_iter().min_by_key(time).expect("each phase has some")
    }

    pub fn cost(self, algorithm: Algorithm) -> Cost {
        let Self { kind, members, sharing, len, radix, .. } = self;
        let (others, reduces) = (members - 1, usize::from(kind != Kind::Broadcast));
        let whole = |(rounds, messages)| Cost {
            rounds,
            messages,
            bytes: messages * len,
            local_bytes: reduces * messages * len,
        };
        // What the ranks of a node send into the network takes turns.
        let turns = if self.fabric == Fabric::Network { sharing } else { 1 };
        match algorithm {
            Algorithm::Tree { radix } => whole(depth(members, radix)),
            Algorithm::Exchange { radix } => {
                let extras = Fold::for_exchange(members, radix).extras;
                let (rounds, messages) = depth(members - extras, radix);
                whole((rounds + 2 * extras.min(1), messages + 2 * extras.min(1)))
            }
            Algorithm::Chain { piece } => {
                let (filling, piece) = (others.saturating_sub(1), piece.min(len).max(1));
                let bytes = len + filling * piece;
                Cost {
                    rounds: others,
                    messages: len.div_ceil(piece) + filling,
                    bytes,
                    local_bytes: reduces * bytes,
                }
            }
            Algorithm::Split => {
                let ((rounds, messages), half) = (depth(members, radix), len - len / members);
                Cost {
                    rounds: 2 * rounds,
                    messages: 2 * messages,
                    bytes: 2 * half,
                    local_bytes: reduces * half,
                }
            }
            Algorithm::Direct => Cost {
                rounds: others.div_ceil(AT_ONCE),
                messages: turns * others,
                bytes: turns * others * len,
                local_bytes: len,
            },
            Algorithm::Bruck => {
                let blocks = |distance| {
                    hops(distance, members, radix)
                        .map(move |hop| runs(members, radix, distance, hop))
                        .map(move |(whole, rest)| whole * distance + rest)
                };
                let ((rounds, messages), blocks) = (
                    depth(members, radix),
                    distances(members, radix).flat_map(blocks).sum::<usize>(),
                );
                Cost {
                    rounds,
                    messages: turns * messages,
                    bytes: turns * blocks * len,
                    local_bytes: 2 * (blocks + members) * len,
                }
            }
            Algorithm::ThroughLeaders => {
                let messages = members.div_ceil(sharing) - 1;
                let (bytes, local_bytes) =
                    (sharing * (members - sharing) * len, 4 * sharing * members * len);
                // The two steps within the node count as one round.
                Cost { rounds: 1 + messages.div_ceil(AT_ONCE), messages, bytes, local_bytes }
            }
        }
    }
}
