//! What the BTL tells Open MPI about itself.

use super::{Lane, Plan};
use crate::proto::wire::{Class, Roles};

/// Room for ob1's longest header, on top of a round payload.
const HEADER_ROOM: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub eager_limit: usize,
    pub max_send_size: usize,
    /// Microseconds, of the best lane.
    pub latency: u32,
    /// Megabits a second, of the best lane.
    pub bandwidth: u32,
    /// Whether some lane leaves the node.
    pub has_network: bool,
    /// Whether some NIC can move a GPU's memory.
    pub reaches_gpus: bool,
}

impl Limits {
    pub fn new(plan: &Plan) -> Self {
        let best = plan.with(Roles::MESSAGES).next().expect("a plan carries messages");
        let longest =
            plan.with(Roles::MESSAGES).map(|lane| lane.caps.am_bcopy).max().unwrap_or_default();
        Self {
            eager_limit: eager_limit(best),
            max_send_size: longest.max(eager_limit(best)),
            latency: (best.caps.latency * 1e6).ceil() as u32,
            bandwidth: (best.caps.bandwidth * 8e-6) as u32,
            has_network: plan.with(Roles::MESSAGES).any(|lane| lane.offer.leaves_the_node()),
            reaches_gpus: plan
                .lanes
                .iter()
                .any(|lane| lane.class == Class::Rdma && lane.caps.reaches_gpus),
        }
    }
}

/// The longest message that is better sent at once than after a rendezvous.
pub fn eager_limit(lane: &Lane) -> usize {
    let payload = match lane.class {
        Class::Tcp => 64 << 10,
        Class::Shared => 16 << 10,
        _ => 8 << 10,
    };
    lane.caps.am_bcopy.min(payload + HEADER_ROOM)
}
