//! Every schedule in simulation: its results, and its rounds and bytes against the lower bounds.
//!
//! `make schedules` takes every number of ranks up to 1,025 and each root. A plain run takes a sample.

mod simulator;

use btl_uct::mem::{Element, Operator, combine};
use btl_uct::proto::schedule::{Barrier, Call, Kind, Placement, Tuning};
use fastrand::Rng;
use simulator::{CELL, Job, Rank, mark};

const MOST_RANKS: usize = 1025;
const TUNING: Tuning =
    Tuning { radix: 4, barrier: Barrier::Knomial, has_neighbour_exchange: false };
/// No phase has more algorithms to choose from.
const CANDIDATES: usize = 4;

fn is_exhaustive() -> bool {
    std::env::var_os("EVERY_SCHEDULE").is_some()
}

fn sizes() -> Vec<usize> {
    let sample = [63, 64, 65, 255, 257, MOST_RANKS];
    if is_exhaustive() { (2..=MOST_RANKS).collect() } else { (2..=33).chain(sample).collect() }
}

fn call(kind: Kind, len: usize) -> Call {
    Call { kind, root: 0, len, lens: None, element: CELL, is_in_place: false }
}

fn on_nodes(ranks: usize, node_of: impl FnMut(usize) -> usize) -> Placement {
    Placement::new((0..ranks).map(node_of).map(|node| node as u64))
}

fn job<'a>(call: &'a Call, placement: &'a Placement) -> Job<'a> {
    Job { call, placement, tuning: TUNING, candidate: None, has_data: true, absent: None }
}

/// One node, a rank on each, nodes filled in turn, or ranks scattered at random.
fn any_placement(ranks: usize, random: &mut Rng) -> Placement {
    let some = random.usize(2..=ranks.min(40));
    match random.usize(..5) {
        0 => on_nodes(ranks, |_| 0),
        1 => on_nodes(ranks, |rank| rank),
        2 => on_nodes(ranks, |rank| rank / some),
        _ => on_nodes(ranks, |_| random.usize(..some)),
    }
}

/// What a rank's output must be, as sums, cell by cell. `totals` is the reduction of all inputs.
fn expected(call: &Call, rank: usize, ranks: usize, totals: &[u64]) -> Vec<u64> {
    let cells = |rank| call.block(rank) / CELL;
    let marks =
        |from, first: usize| (first..first + cells(from)).map(move |index| mark(from, index).sum);
    match call.kind {
        Kind::Barrier => Vec::new(),
        Kind::Broadcast if rank == call.root => Vec::new(),
        Kind::Reduce if rank != call.root => Vec::new(),
        Kind::Broadcast => marks(call.root, 0).collect(),
        Kind::Reduce | Kind::Allreduce => totals.into(),
        Kind::Allgather => (0..ranks).flat_map(|from| marks(from, 0)).collect(),
        Kind::Alltoall => (0..ranks).flat_map(|from| marks(from, rank * cells(rank))).collect(),
        Kind::ReduceScatter => totals[(0..rank).map(cells).sum()..][..cells(rank)].into(),
    }
}

fn assert_exact(job: Job) {
    let (call, ranks) = (job.call, job.placement.ranks());
    let what = || {
        format!(
            "{call:?}, {ranks} ranks on {} nodes, {:?}, candidate {:?}",
            job.placement.nodes(),
            job.tuning,
            job.candidate
        )
    };
    let reduced = if matches!(call.kind, Kind::Reduce | Kind::Allreduce | Kind::ReduceScatter) {
        call.total(ranks) / CELL
    } else {
        0
    };
    let total = |index| (0..ranks).fold(0, |sum, rank| mark(rank, index).sum.wrapping_add(sum));
    let (totals, all): (Vec<_>, _) = ((0..reduced).map(total).collect(), job.run());
    for (rank, own) in all.iter().enumerate() {
        assert!(own.has_ended(), "rank {rank} waits for ever in {}", what());
        let expected = expected(call, rank, ranks, &totals);
        assert!(
            own.output()[..expected.len()].iter().map(|value| value.sum).eq(expected),
            "rank {rank} in {}",
            what()
        );
        assert!(
            call.kind != Kind::Allreduce || own.output() == all[0].output(),
            "rank {rank} adds in its own order in {}",
            what()
        );
    }
}

/// Each number of ranks with each algorithm, on random placements, radices, roots and lengths.
fn assert_always_exact(kind: Kind) {
    let mut random = Rng::with_seed(kind as u64);
    for ranks in sizes() {
        for turn in 0..if ranks <= 33 { 12 * CANDIDATES } else { CANDIDATES } {
            let (placement, mut call) = (any_placement(ranks, &mut random), call(kind, CELL));
            let radix = if random.bool() { random.usize(2..=4) } else { random.usize(2..=64) };
            call.is_in_place = kind != Kind::Broadcast && random.bool();
            match kind {
                Kind::Broadcast | Kind::Reduce | Kind::Allreduce => {
                    call.len *= random.usize(1..=(2 * ranks).min(300))
                }
                Kind::Allgather | Kind::ReduceScatter if random.bool() => {
                    call.lens = Some((0..ranks).map(|_| CELL * random.usize(..3)).collect())
                }
                _ => call.len *= if ranks <= 33 { random.usize(1..=3) } else { 1 },
            }
            if matches!(kind, Kind::Broadcast | Kind::Reduce) {
                call.root = random.usize(..ranks);
            }
            let tuning = Tuning { radix, has_neighbour_exchange: turn % 4 == 3, ..TUNING };
            assert_exact(Job { tuning, candidate: Some(turn), ..job(&call, &placement) });
        }
    }
}

#[test]
fn a_broadcast_reaches_every_rank() {
    assert_always_exact(Kind::Broadcast);
}

#[test]
fn a_reduce_gives_its_root_every_contribution_once() {
    assert_always_exact(Kind::Reduce);
}

#[test]
fn an_allreduce_adds_in_one_order_on_every_rank() {
    assert_always_exact(Kind::Allreduce);
}

#[test]
fn an_allgather_gives_every_rank_every_block() {
    assert_always_exact(Kind::Allgather);
}

#[test]
fn an_alltoall_transposes() {
    assert_always_exact(Kind::Alltoall);
}

#[test]
fn a_reduce_scatter_gives_each_rank_its_sums() {
    assert_always_exact(Kind::ReduceScatter);
}

#[test]
fn each_rank_can_be_the_root() {
    for ranks in sizes().into_iter().filter(|&ranks| is_exhaustive() || ranks <= 65) {
        let placement = on_nodes(ranks, |rank| rank % (1 + ranks % 7));
        for (root, kind) in
            (0..ranks).flat_map(|root| [(root, Kind::Broadcast), (root, Kind::Reduce)])
        {
            assert_exact(job(&Call { root, ..call(kind, CELL) }, &placement));
        }
    }
}

#[test]
fn long_vectors_go_in_passes_and_pieces() {
    for (kind, nodes) in
        [(Kind::Broadcast, 1), (Kind::Reduce, 3), (Kind::Allreduce, 1), (Kind::Allreduce, 2)]
    {
        let (call, placement) = (
            Call {
                is_in_place: nodes == 1 && kind != Kind::Broadcast,
                ..call(kind, (8 << 20) + 5 * CELL)
            },
            on_nodes(3, |rank| rank % nodes),
        );
        [2, 3].into_iter().for_each(|candidate| {
            assert_exact(Job { candidate: Some(candidate), ..job(&call, &placement) })
        });
    }
}

#[test]
fn a_barrier_ends_on_all_ranks_and_on_none_while_one_is_absent() {
    let (mut random, call) = (Rng::with_seed(10), call(Kind::Barrier, 0));
    for ranks in sizes() {
        for barrier in [Barrier::Knomial, Barrier::RecursiveDoubling, Barrier::FanInOut] {
            let (placement, tuning) = (
                any_placement(ranks, &mut random),
                Tuning { barrier, radix: random.usize(2..=9), ..TUNING },
            );
            let job = Job { tuning, ..job(&call, &placement) };
            assert_exact(job);
            let all = Job { absent: Some(random.usize(..ranks)), ..job }.run();
            assert!(!all.iter().any(Rank::has_ended), "{ranks} ranks, {tuning:?}");
        }
    }
}

const WITH_DATA: [Kind; 6] = [
    Kind::Broadcast,
    Kind::Reduce,
    Kind::Allreduce,
    Kind::Allgather,
    Kind::Alltoall,
    Kind::ReduceScatter,
];

fn counted(call: &Call, placement: &Placement, radix: usize) -> Vec<Rank> {
    let all =
        Job { has_data: false, tuning: Tuning { radix, ..TUNING }, ..job(call, placement) }.run();
    assert!(all.iter().all(Rank::has_ended));
    all
}

/// With `radix - 1` messages for each rank and round, nothing reaches all ranks in fewer rounds.
fn fewest_rounds(ranks: usize, radix: usize) -> usize {
    (0..).find(|&rounds| radix.pow(rounds) >= ranks).unwrap() as usize
}

/// An exchange folds the ranks beyond a product of its rounds' sizes in, and out again.
#[test]
fn short_collectives_take_the_fewest_rounds() {
    for (ranks, nodes) in sizes().into_iter().flat_map(|ranks| [(ranks, 1), (ranks, ranks)]) {
        let placement = on_nodes(ranks, |rank| rank % nodes);
        for kind in WITH_DATA.into_iter().chain([Kind::Barrier]) {
            let call = Call { element: 1, ..call(kind, usize::from(kind != Kind::Barrier)) };
            let rounds =
                counted(&call, &placement, 2).iter().map(|rank| rank.rounds).max().unwrap();
            let folds = matches!(kind, Kind::Barrier | Kind::Allreduce) && !ranks.is_power_of_two();
            assert!(
                rounds <= fewest_rounds(ranks, 2) + usize::from(folds),
                "{kind:?} takes {rounds} rounds on {ranks} ranks"
            );
        }
    }
}

/// The bytes that some rank must send, and some rank must receive.
fn fewest_bytes(call: &Call, ranks: usize) -> usize {
    match call.kind {
        Kind::Broadcast | Kind::Reduce => call.len,
        Kind::Allreduce => 2 * (ranks - 1) * call.len.div_ceil(ranks),
        _ => (ranks - 1) * call.len,
    }
}

/// Parts are whole cache lines, so they may differ by one. A broadcast that is too short to fill the chain is
/// split, at twice the bound, and so is a reduce wherever sharing its arithmetic pays for that.
#[test]
fn long_collectives_move_the_fewest_bytes() {
    for (ranks, nodes) in sizes().into_iter().flat_map(|ranks| [(ranks, 1), (ranks, ranks)]) {
        let placement = on_nodes(ranks, |rank| rank % nodes);
        for kind in WITH_DATA {
            let (may_split, call) = (
                kind == Kind::Reduce || (kind == Kind::Broadcast && ranks > 16),
                call(kind, 8 << 20),
            );
            let most = counted(&call, &placement, 4)
                .iter()
                .map(|rank| rank.sent.max(rank.received))
                .max()
                .unwrap();
            let bound = fewest_bytes(&call, ranks) * if may_split { 2 } else { 1 };
            assert!(
                most <= bound + bound / 50,
                "{kind:?} moves {most} bytes, not {bound}, on {ranks} ranks and {nodes} nodes"
            );
        }
    }
    let (call, placement) = (call(Kind::Broadcast, 128 << 20), on_nodes(257, |rank| rank));
    assert_eq!(counted(&call, &placement, 4).iter().map(|rank| rank.sent).max(), Some(call.len));
}

#[test]
fn one_rank_of_each_node_talks_to_other_nodes() {
    for (ranks, nodes) in [(12, 3), (64, 4), (257, 8), (MOST_RANKS, 25)] {
        let placement = on_nodes(ranks, |rank| rank % nodes);
        for (kind, len) in WITH_DATA.into_iter().flat_map(|kind| [(kind, 8), (kind, 1 << 20)]) {
            let call = Call {
                element: 8,
                root: if kind == Kind::Broadcast { ranks - 1 } else { 0 },
                ..call(kind, len)
            };
            let all = counted(&call, &placement, 4);
            let far = all.iter().filter(|rank| rank.sent_to_other_nodes > 0);
            // A leader would have to copy all that its node sends in a long all-to-all.
            let talkers = if kind == Kind::Alltoall && len > 8 { ranks } else { nodes };
            assert!(far.clone().count() <= talkers, "{kind:?} of {len} bytes on {ranks} ranks");
            if kind == Kind::Allreduce && len > 8 {
                let bound = fewest_bytes(&call, nodes);
                assert!(far.into_iter().all(|rank| rank.sent_to_other_nodes <= bound + bound / 50));
            }
        }
    }
}

#[test]
fn combining_knows_signs_and_wraps() {
    let apply = |operator, element, left: Vec<u8>, from: &[u8]| {
        let mut result = vec![0; from.len()];
        let combine = combine(operator, element, from.len()).unwrap();
        combine(result.as_mut_slice().into(), left.as_slice().into(), from.into());
        result
    };
    for size in [1, 2, 4, 8] {
        let (ones, one) = (vec![0xff; size], &1u64.to_le_bytes()[..size]);
        assert_eq!(apply(Operator::Sum, Element::Signed, ones.clone(), one), vec![0; size]);
        assert_eq!(apply(Operator::Min, Element::Signed, ones.clone(), one), ones);
        assert_eq!(apply(Operator::Min, Element::Unsigned, ones.clone(), one), one);
        assert_eq!(apply(Operator::Max, Element::Signed, ones.clone(), one), one);
    }
    let sum =
        apply(Operator::Sum, Element::Float, 1.5f32.to_ne_bytes().into(), &2f32.to_ne_bytes());
    assert_eq!(sum, 3.5f32.to_ne_bytes());
    assert!(combine(Operator::Sum, Element::Float, 16).is_none());
}
