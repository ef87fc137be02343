//! Every schedule, run in simulation on all of its ranks.
//!
//! `make schedules` takes every number of ranks up to 1,025 and each root. A plain run takes a sample.

use btl_uct::mem::{Element, Operator, combine};
use btl_uct::proto::schedule::{Algorithm, Credits, Position, Schedule, Task};
use std::collections::VecDeque;

const MOST_RANKS: usize = 1025;
const BARRIERS: [Algorithm; 3] =
    [Algorithm::DoublingBarrier, Algorithm::KnomialBarrier, Algorithm::FanBarrier];

/// What a block holds: the sum of the ranks' own marks, and a digest of the order of its additions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Value {
    sum: u64,
    order: u64,
}

fn mark(rank: usize, block: usize) -> Value {
    let sum = (1 + (rank * MOST_RANKS + block) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    Value { sum: sum ^ sum >> 29, order: sum }
}

struct Message {
    from: usize,
    at: usize,
    blocks: Vec<Value>,
}

#[derive(Default)]
struct Rank {
    workspace: Vec<Value>,
    /// By slot.
    bank: Vec<Option<Message>>,
    task: usize,
    has_begun: bool,
}

/// Runs all ranks as far as they get, except the `absent` one.
fn run(
    algorithm: Algorithm,
    position: Position,
    schedules: &[Schedule],
    absent: Option<usize>,
) -> Vec<Rank> {
    let room = algorithm.room(position.ranks, position.radix);
    let mut ranks: Vec<Rank> = schedules.iter().map(|_| Rank::default()).collect();
    let mut ready: Vec<_> = (0..position.ranks).collect();
    while let Some(own) = ready.pop() {
        let schedule = &schedules[own];
        if Some(own) == absent {
            continue;
        }
        if !std::mem::replace(&mut ranks[own].has_begun, true) {
            ranks[own].workspace = vec![Value::default(); schedule.workspace];
            for load in &schedule.load {
                (0..load.count)
                    .for_each(|i| ranks[own].workspace[load.inner + i] = mark(own, load.outer + i));
            }
        }
        while let Some(&task) = schedule.tasks.get(ranks[own].task) {
            match task {
                Task::Send { to, place, blocks } => {
                    let mut sent = Vec::with_capacity(blocks.count());
                    blocks
                        .runs()
                        .for_each(|run| sent.extend_from_slice(&ranks[own].workspace[run]));
                    assert!(to != own && place.slot < room.slots);
                    assert!(place.at + sent.len() <= room.results * algorithm.size(position.ranks));
                    let bank = &mut ranks[to].bank;
                    bank.resize_with(bank.len().max(place.slot + 1), || None);
                    let message = Message { from: own, at: place.at, blocks: sent };
                    assert!(bank[place.slot].replace(message).is_none(), "a slot is used twice");
                    ready.push(to);
                }
                Task::Wait { from, place, blocks } => {
                    let Rank { bank, workspace, .. } = &mut ranks[own];
                    let Some(Some(message)) = bank.get(place.slot) else { break };
                    assert_eq!(
                        (message.from, message.at, message.blocks.len()),
                        (from, place.at, blocks.count())
                    );
                    let mut rest = &message.blocks[..];
                    for run in blocks.runs() {
                        workspace[run.clone()]
                            .copy_from_slice(rest.split_off(..run.len()).unwrap());
                    }
                }
                Task::Reduce { into, from } => {
                    let [into, from] = ranks[own].workspace.get_disjoint_mut([into, from]).unwrap();
                    into.sum = into.sum.wrapping_add(from.sum);
                    into.order =
                        into.order.rotate_left(23).wrapping_mul(0xff51_afd7_ed55_8ccd) ^ from.order;
                }
            }
            ranks[own].task += 1;
        }
    }
    ranks
}

fn schedules(algorithm: Algorithm, position: Position) -> Vec<Schedule> {
    (0..position.ranks).map(|rank| algorithm.schedule(Position { rank, ..position })).collect()
}

/// Each rank's output, after checking that all finish and leave no message unread or overwritten.
fn outputs(algorithm: Algorithm, position: Position) -> Vec<Vec<Value>> {
    let schedules = schedules(algorithm, position);
    let output = |(rank, schedule): (&Rank, &Schedule)| {
        assert_eq!(rank.task, schedule.tasks.len(), "{algorithm:?} deadlocks for {position:?}");
        let waits = schedule.tasks.iter().filter(|task| matches!(task, Task::Wait { .. }));
        let mut places: Vec<_> =
            rank.bank.iter().flatten().map(|m| m.at..m.at + m.blocks.len()).collect();
        assert_eq!(places.len(), waits.count(), "{algorithm:?} leaves a message for {position:?}");
        places.sort_by_key(|place| place.start);
        assert!(places.windows(2).all(|pair| pair[0].end <= pair[1].start));
        let mut output =
            vec![Value::default(); schedule.store.iter().map(|store| store.count).sum()];
        for store in &schedule.store {
            output[store.outer..][..store.count]
                .copy_from_slice(&rank.workspace[store.inner..][..store.count]);
        }
        output
    };
    run(algorithm, position, &schedules, None).iter().zip(&schedules).map(output).collect()
}

fn is_exhaustive() -> bool {
    std::env::var_os("EVERY_SCHEDULE").is_some()
}

fn sizes() -> Vec<usize> {
    let mut random = fastrand::Rng::with_seed(7);
    let sample = [63, 64, 65, 255, 256, 257, random.usize(300..1000), 1024, MOST_RANKS];
    if is_exhaustive() { (1..=MOST_RANKS).collect() } else { (1..=40).chain(sample).collect() }
}

/// Each number of ranks with the default radix and one other, and few ranks with every radix.
fn seats() -> impl Iterator<Item = Position> {
    let mut random = fastrand::Rng::with_seed(8);
    sizes().into_iter().flat_map(move |ranks| {
        let other = if random.bool() { random.usize(2..4) } else { random.usize(5..=64) };
        let radices = if ranks <= 40 { (2..=ranks + 1).collect() } else { vec![4, other] };
        radices.into_iter().map(move |radix| Position { rank: 0, ranks, root: 0, radix })
    })
}

/// The same, with each root.
fn rooted_seats() -> impl Iterator<Item = Position> {
    let mut random = fastrand::Rng::with_seed(9);
    seats().flat_map(move |position| {
        let roots = if position.ranks <= 65 || (is_exhaustive() && position.radix == 4) {
            (0..position.ranks).collect()
        } else {
            vec![0, position.ranks - 1, random.usize(..position.ranks)]
        };
        roots.into_iter().map(move |root| Position { root, ..position })
    })
}

fn total(ranks: usize) -> u64 {
    (0..ranks).fold(0, |sum, rank| mark(rank, 0).sum.wrapping_add(sum))
}

#[test]
fn a_broadcast_reaches_every_rank_from_each_root() {
    for position in rooted_seats() {
        for (rank, output) in outputs(Algorithm::Broadcast, position).iter().enumerate() {
            let expected = (rank != position.root).then(|| mark(position.root, 0));
            assert_eq!(output, expected.as_slice(), "{position:?}");
        }
    }
}

#[test]
fn a_reduce_gives_each_root_every_contribution_once() {
    for position in rooted_seats() {
        let outputs = outputs(Algorithm::Reduce, position);
        assert_eq!(outputs.concat().len(), 1, "{position:?}");
        assert_eq!(outputs[position.root][0].sum, total(position.ranks), "{position:?}");
    }
}

#[test]
fn an_allreduce_adds_in_one_order_on_every_rank() {
    for position in seats() {
        let outputs = outputs(Algorithm::Allreduce, position);
        assert_eq!(outputs[0][0].sum, total(position.ranks), "{position:?}");
        assert!(outputs.iter().all(|output| *output == outputs[0]), "{position:?}");
    }
}

fn assert_gathers(algorithm: Algorithm, seats: impl Iterator<Item = Position>) {
    for position in seats {
        let all: Vec<_> = (0..position.ranks).map(|rank| mark(rank, 0)).collect();
        assert!(outputs(algorithm, position).iter().all(|output| *output == all), "{position:?}");
    }
}

#[test]
fn a_knomial_allgather_gives_every_rank_every_block() {
    assert_gathers(Algorithm::KnomialAllgather, seats());
}

#[test]
fn a_neighbour_exchange_gives_every_rank_every_block() {
    let seats = sizes().into_iter().map(|ranks| Position { rank: 0, ranks, root: 0, radix: 2 });
    assert_gathers(Algorithm::NeighbourAllgather, seats);
}

#[test]
fn an_alltoall_transposes() {
    for position in seats() {
        for (rank, output) in outputs(Algorithm::Bruck, position).into_iter().enumerate() {
            assert!(
                output.into_iter().eq((0..position.ranks).map(|from| mark(from, rank))),
                "{position:?}"
            );
        }
    }
}

#[test]
fn a_barrier_ends_on_all_ranks_and_on_none_while_one_is_absent() {
    let mut random = fastrand::Rng::with_seed(10);
    for (position, algorithm) in
        seats().flat_map(|position| BARRIERS.map(|algorithm| (position, algorithm)))
    {
        assert!(outputs(algorithm, position).concat().is_empty());
        let (schedules, absent) = (schedules(algorithm, position), random.usize(..position.ranks));
        let ranks = run(algorithm, position, &schedules, Some(absent));
        let has_left = |rank: &usize| {
            ranks[*rank].has_begun && ranks[*rank].task == schedules[*rank].tasks.len()
        };
        assert_eq!((0..position.ranks).find(has_left), None, "{algorithm:?}, {position:?}");
    }
}

#[test]
fn the_room_for_a_job_serves_its_smaller_teams() {
    use Algorithm::*;
    for algorithm in [DoublingBarrier, Broadcast, Allreduce, NeighbourAllgather, Bruck] {
        for Position { ranks, radix, .. } in seats() {
            let [small, large] = [ranks, ranks + 1].map(|ranks| algorithm.room(ranks, radix));
            assert!(small.slots <= large.slots && small.results <= large.results);
        }
    }
}

/// One rank runs as far ahead of another as it can: only a collective without a root waits for that.
#[test]
fn no_bank_is_taken_while_the_slowest_rank_is_in_it() {
    let mut random = fastrand::Rng::with_seed(11);
    for banks in Credits::FEWEST_BANKS..20 {
        let (mut credits, mut unread, mut barriers) = (Credits::new(banks), VecDeque::new(), 0);
        for _ in 0..5000 {
            let wanted =
                if random.usize(..30) == 0 { Algorithm::Allreduce } else { Algorithm::Broadcast };
            let mut take = |algorithm: Algorithm| {
                let bank = credits.take(algorithm)? % banks as u64;
                assert!(!unread.contains(&bank));
                if !algorithm.has_root() {
                    unread.clear();
                }
                unread.push_back(bank);
                Some(())
            };
            if take(wanted).is_none() {
                take(Algorithm::FanBarrier).and(take(wanted)).expect("a barrier wins credits");
                barriers += 1;
            }
        }
        assert!((1..=5000 / (banks - 2)).contains(&barriers));
    }
}

#[test]
fn combining_knows_signs_and_wraps() {
    let apply = |operator, element, mut into: Vec<u8>, from: &[u8]| {
        combine(operator, element, from.len()).unwrap()(into.as_mut_slice().into(), from.into());
        into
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
