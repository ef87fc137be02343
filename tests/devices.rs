//! Nodes with many NICs: which a rank prefers, how they pair up, and what takes over from one that fails.

#[allow(dead_code, reason = "tests/select.rs uses the rest")]
#[path = "support/hardware.rs"]
mod hardware;

use btl_uct::proto::select::{Atomics, Caps, Detour, Route};
use btl_uct::proto::wire::{IfaceAddress, LanePair, Roles};
use hardware::{MLX5, MLX5_WITHOUT_DC, Node, Rank, lists};

const SLOW: fn(&mut Caps) = |caps| caps.bandwidth /= 8.0;
const FAR: fn(&mut Caps) = |caps| caps.is_far = true;

fn node(machine: u8, numbers: impl IntoIterator<Item = u8>, transports: &[&str]) -> Node {
    numbers
        .into_iter()
        .fold(Node::new(machine), |node, n| node.with_nic(&format!("mlx5_{n}"), transports))
}

/// The digit in the name of a lane's device.
fn number(rank: &Rank, lane: u8) -> u8 {
    rank.lane(lane).device.as_bytes()[5] - b'0'
}

fn preferences(node: &Node, local_rank: usize) -> Vec<u8> {
    let mut node = node.clone();
    node.local_rank = local_rank;
    let rank = node.rank();
    let lanes =
        rank.plan.lanes.iter().zip(0..).filter(|(lane, _)| lane.roles.contains(Roles::RDMA));
    lanes.map(|(_, at)| number(&rank, at)).collect()
}

fn rails(here: &Rank, there: &Rank) -> Vec<(u8, u8, u8)> {
    let rails = here.route(there).unwrap().rails.into_iter().flatten();
    rails
        .map(|rail| {
            (number(here, rail.lanes.local), number(there, rail.lanes.remote), rail.weight.get())
        })
        .collect()
}

#[test]
fn devices_rank_by_bandwidth_and_then_by_latency_and_nearness() {
    let node = node(1, [4, 0, 3, 1, 2], MLX5)
        .changing("mlx5_0", SLOW)
        .changing("mlx5_1", FAR)
        .changing("mlx5_2", |caps| caps.latency += 100e-9)
        .changing("mlx5_3", |caps| caps.bandwidth *= 0.97);
    assert_eq!(preferences(&node, 0), [3, 4, 2, 1, 0]);
    assert_eq!(preferences(&node, 1), [4, 3, 2, 1, 0]);
}

#[test]
fn a_fast_device_goes_before_a_slow_one_with_a_better_transport() {
    let node = node(1, [0], MLX5).with_nic("mlx5_1", hardware::VERBS).changing("mlx5_0", SLOW);
    assert_eq!(preferences(&node, 0), [1, 0]);
}

#[test]
fn the_order_of_the_users_list_stands() {
    let plan =
        node(1, 0..2, MLX5).changing("mlx5_1", SLOW).plan(&lists("mlx5_1,mlx5_0", "")).unwrap();
    assert_eq!(plan.lanes[0].offer.label(), "dc_mlx5/mlx5_1:1");
}

#[test]
fn ranks_spread_evenly_however_they_are_dealt_to_sockets() {
    for (count, stride) in [(2, 1), (2, 2), (2, 4), (3, 1), (4, 1), (4, 2), (8, 1), (8, 2)] {
        let (node, mut users) = (node(1, 0..count, MLX5), vec![0; count.into()]);
        for rank in 0..4 * usize::from(count) {
            users[usize::from(preferences(&node, rank * stride)[0])] += 1;
        }
        assert_eq!(users, vec![4; count.into()], "{count} devices, every {stride} ranks");
    }
}

#[test]
fn the_best_eight_of_ten_are_used() {
    let node = node(1, 0..10, MLX5_WITHOUT_DC).changing("mlx5_0", SLOW).changing("mlx5_5", SLOW);
    assert_eq!(preferences(&node, 0), [1, 2, 3, 4, 6, 7, 8, 9]);
    assert!(node.rank().plan.lanes.iter().all(|lane| lane.offer.domain.name != "mlx5_0"));
}

#[test]
fn rails_have_weights_and_pair_up_whatever_their_number_and_names() {
    let slow_first = |machine| node(machine, 0..3, MLX5).changing("mlx5_0", SLOW).rank();
    assert_eq!(rails(&slow_first(1), &slow_first(2)), [(1, 1, 255), (2, 2, 255), (0, 0, 32)]);
    assert_eq!(rails(&slow_first(1), &node(2, 5..7, MLX5).rank()), [(1, 5, 255), (2, 6, 255)]);
    assert_eq!(rails(&node(2, [7], MLX5).rank(), &slow_first(1)), [(7, 1, 255)]);
    let slow_last = node(2, 0..2, MLX5).changing("mlx5_1", SLOW).rank();
    let here = node(1, 0..2, MLX5).changing("mlx5_0", SLOW).rank();
    assert_eq!(rails(&here, &slow_last), [(1, 0, 255), (0, 1, 32)]);
}

#[test]
fn srd_carries_messages_and_rdma_and_leaves_atomics_to_the_cpu() {
    let efa = |machine| node(machine, [0], &["ud_verbs", "srd"]).rank();
    let Route { messages, rails, atomics, .. } = efa(1).route(&efa(2)).unwrap();
    assert_eq!(efa(1).lane(messages.local).transport, "srd");
    assert_eq!((rails[0].map(|rail| rail.lanes), atomics), (Some(messages), Atomics::Software));
    assert!(efa(1).worker_address.prefers_rdma);
}

#[test]
fn knem_xpmem_and_unknown_transports_are_passed_over_unopened() {
    // The tables have none of them, and would panic.
    let add = |node: Node, name| node.with_domain(name, name, "memory", &[name]);
    let node = ["knem", "xpmem"].into_iter().fold(node(1, [0], &["rc_gda", "dc_mlx5"]), add);
    let losers = node.plan(&lists("^cma", "")).unwrap().losers.join("\n");
    for reason in
        ["knem/memory: it copies only", "xpmem/memory: posix", "rc_gda/mlx5_0:1: it is not known"]
    {
        assert!(losers.contains(reason), "{losers}");
    }
}

/// With the lengths of UCX's addresses on RoCE, which are its longest.
#[test]
fn the_worker_address_of_eight_devices_is_under_1_kib() {
    for transports in [MLX5, MLX5_WITHOUT_DC] {
        let mut address =
            node(1, 0..8, transports).with_ip("ib0", [10, 0, 0, 1]).rank().worker_address;
        (address.host, address.shared_page) = ("n".repeat(40), Some((0, vec![1; 32])));
        for (lane, at) in address.lanes.iter_mut().zip(0..).filter(|(lane, _)| lane.ip.is_none()) {
            let (device, len) = match lane.device.as_bytes() {
                b"memory" => (vec![9; 16], 16),
                name => (vec![name[5]; 24], if lane.transport == "ud_mlx5" { 3 } else { 7 }),
            };
            let of = |worker: u8| IfaceAddress {
                device: device.clone(),
                iface: vec![2 * at + worker; len],
                frame_limit: 8246,
                token: if len == 16 { 0 } else { u64::MAX },
            };
            (lane.first, lane.service) = (of(0), of(1));
        }
        assert!(address.encode().len() < 1024, "{} bytes", address.encode().len());
    }
}

/// Each lane that takes over from the one before, with that of its connection requests.
fn detours(here: &Rank, there: &Rank, first: LanePair) -> Vec<String> {
    let label = |pair: LanePair| here.plan.lanes[usize::from(pair.local)].offer.label();
    let (mut broken, mut taken) = (vec![first], Vec::new());
    let addresses = (&here.worker_address, &there.worker_address);
    while let Some(next) =
        Detour::new(&here.plan, addresses, &broken, |pair| here.reaches(there, pair))
    {
        taken.push(
            [next.lanes].into_iter().chain(next.wireup).map(label).collect::<Vec<_>>().join(" by "),
        );
        broken.push(next.lanes);
        if next.contact.is_some() {
            break;
        }
    }
    taken
}

#[test]
fn another_nic_takes_over_first_and_then_tcp() {
    let [here, there] = [1, 2].map(|machine| node(machine, 0..4, MLX5_WITHOUT_DC).rank());
    let Route { messages, wireup, .. } = here.route(&there).unwrap();
    assert_eq!(
        detours(&here, &there, messages),
        ["rc_mlx5/mlx5_1:1 by ud_mlx5/mlx5_1:1", "tcp/eth0"]
    );
    assert_eq!(detours(&here, &there, wireup.unwrap()), ["ud_mlx5/mlx5_1:1", "tcp/eth0"]);

    let [here, there] =
        [1, 2].map(|machine| node(machine, 0..3, MLX5).launch(&lists("", "dc")).unwrap());
    let first = here.route(&there).unwrap().messages;
    assert_eq!(detours(&here, &there, first), ["dc_mlx5/mlx5_1:1", "dc_mlx5/mlx5_2:1"]);
    assert!(here.plan.has_spare_lane());
    assert!(!node(1, [0], MLX5_WITHOUT_DC).plan(&lists("mlx5_0", "")).unwrap().has_spare_lane());
}
