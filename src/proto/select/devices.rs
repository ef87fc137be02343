//! The order in which a rank prefers its node's RDMA devices.

use super::Caps;
use std::cmp::Reverse;

/// A device with this share of another's bandwidth counts as its equal. Like cards differ a little by
/// their slots and their MTUs.
const EQUAL_SHARE: f64 = 0.9;
/// About what crossing to another socket adds to a message, in seconds.
const DISTANCE: f64 = 300e-9;
/// Latencies are compared in steps of this many seconds.
const LATENCY_STEP: f64 = 50e-9;

pub(super) struct Device<'a> {
    pub name: &'a str,
    /// That of the fastest of its equals.
    pub gigabits: u16,
    delay: u64,
}

/// Best first: by bandwidth, and then by latency and nearness. The ranks of a node start at different
/// ones of those that are equal.
pub(super) fn in_order(mut found: Vec<(&str, Caps)>, local_rank: usize) -> Vec<Device<'_>> {
    found.sort_by(|(_, a), (_, b)| b.bandwidth.total_cmp(&a.bandwidth));
    let (mut devices, mut fastest) = (Vec::new(), f64::INFINITY);
    for (name, Caps { bandwidth, latency, is_far, .. }) in found {
        if bandwidth < fastest * EQUAL_SHARE {
            fastest = bandwidth;
        }
        let delay = (latency + if is_far { DISTANCE } else { 0.0 }) / LATENCY_STEP;
        let gigabits = (fastest * 8e-9).ceil() as u16;
        devices.push(Device { name, gigabits, delay: delay.round() as u64 });
    }
    devices.sort_by_key(|device| (Reverse(device.gigabits), device.delay, device.name));
    for equals in devices.chunk_by_mut(|a, b| (a.gigabits, a.delay) == (b.gigabits, b.delay)) {
        equals.rotate_left(turn(local_rank, equals.len()));
    }
    devices
}

/// The sum of the rank's digits in base `count`. The last digit alone would give one device all ranks of a
/// socket, where ranks are dealt to the sockets in turn.
fn turn(local_rank: usize, count: usize) -> usize {
    let rests = std::iter::successors(Some(local_rank), |rest| Some(rest / count));
    rests.take(usize::BITS as usize).map(|rest| rest % count).sum::<usize>() % count
}
