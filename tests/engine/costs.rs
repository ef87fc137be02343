//! Bounds on memory.

use crate::allocator::usage_of;
use crate::job::Job;
use crate::memory::{Memory, atomic, get, put};
use crate::steps::{INCREMENT, PLAIN};
use btl_uct::engine::{Counter, Refused};
use btl_uct::mem::BufferMut;
use std::sync::atomic::Ordering::Relaxed;

on_every_lane!(
    small_messages_allocate_nothing,
    a_flood_to_a_sleeping_peer_stops_at_the_budget_and_blocks_no_other,
    puts_to_a_sleeping_peer_are_refused_at_a_bound_but_atomics_are_not,
);

/// What a context's queued messages may hold.
const QUEUE_BUDGET: usize = 8 << 20;

fn small_messages_allocate_nothing(domains: &str) {
    let (source, job) = (Memory::random(1024, 1), Job::new(domains, 2));
    let (sender, receiver, peer) = (&job.ranks[0], &job.ranks[1], job.ranks[0].peer(1));
    receiver.log.discards.store(true, Relaxed);
    let round = || {
        for (len, burst) in [(0, 1), (8, 1), (100, 1), (1024, 1), (8, 300)] {
            let expected = receiver.received() + burst;
            (0..burst).for_each(|_| _ = sender.send(&peer, PLAIN, source.slice(0, len), true));
            job.run_until(|| receiver.received() == expected);
        }
    };
    assert!(usage_of(|| (0..10).for_each(|_| round())).allocations > 0, "connecting allocates");
    assert_eq!(usage_of(|| (0..50).for_each(|_| round())).allocations, 0);
}

fn a_flood_to_a_sleeping_peer_stops_at_the_budget_and_blocks_no_other(domains: &str) {
    const LEN: usize = 4096;
    let (source, job) = (Memory::random(LEN + 251, 2), Job::new(domains, 3));
    let (sender, sleeper, other) = (&job.ranks[0], job.ranks[0].peer(1), job.ranks[0].peer(2));
    let has_room = |peer| sender.engine.with_context(|context| context.am.has_room(peer));
    let (mut count, mut queued) = (0, 0);
    let usage = usage_of(|| {
        for _ in 0..50_000 {
            if has_room(&sleeper) {
                let buffer = source.slice(count % 251, LEN);
                queued += usize::from(!sender.send(&sleeper, PLAIN, buffer, false));
                count += 1;
            }
            sender.engine.progress();
            assert!((queued - sender.sent()) * LEN <= QUEUE_BUDGET + LEN);
        }
    });
    assert!((queued - sender.sent()) * LEN >= QUEUE_BUDGET, "the flood reached the budget");
    assert!(usage.bytes < 1 << 20, "{usage:?}");
    assert!(!has_room(&sleeper) && has_room(&other));

    job.run_until(|| job.ranks[1].received() == count && sender.sent() == queued);
    for (index, message) in job.ranks[1].log.messages.lock().iter().enumerate() {
        assert!(message.bytes == source.slice(index % 251, LEN).to_vec(), "message {index}");
    }
    assert!(has_room(&sleeper));
    job.assert_no_error();
}

fn puts_to_a_sleeping_peer_are_refused_at_a_bound_but_atomics_are_not(domains: &str) {
    let (source, memory, job) = (Memory::random(8, 3), Memory::zeroed(16), Job::new(domains, 2));
    let (origin, peer) = (&job.ranks[0], job.ranks[0].peer(1));
    let window = job.ranks[1].window(memory.all());
    let start_put = || origin.start(&peer, put(source.all()), &window.handle(), memory.address(0));
    let taken = (0..1 << 17).take_while(|_| start_put().is_ok()).count();
    assert_eq!(start_put(), Err(Refused::Full));
    let increment = atomic(INCREMENT, BufferMut::EMPTY);
    origin.start(&peer, increment, &window.handle(), memory.address(8)).unwrap();

    job.run_until(|| origin.done() == taken + 1);
    assert_eq!((memory.number(0, 8), memory.number(8, 8)), (source.number(0, 8), 1));
    assert_eq!(start_put(), Ok(()));
}

#[test]
fn each_of_100_000_idle_peers_costs_at_most_256_bytes_and_no_connection() {
    const PEERS: usize = 100_000;
    let (memory, job) = (Memory::zeroed(8), Job::new("posix,cma", 2));
    let (rank, window) = (&job.ranks[0], job.ranks[1].window(memory.all()));
    let usage = usage_of(|| {
        (2..PEERS + 2).for_each(|idle| drop(rank.peer(idle)));
        assert_eq!(rank.engine.count(Counter::Connections), 0);
        // Using the latest peer grows the tables that are indexed by peer.
        rank.send(&rank.peer(1), PLAIN, BufferMut::EMPTY, false);
        job.operate(1, get(memory.all()), &window.handle(), memory.address(0)).unwrap();
    });
    assert!((1..=256).contains(&(usage.bytes as usize).div_ceil(PEERS)), "{usage:?}");
}

#[test]
fn the_memory_of_1_000_active_peers_is_the_same_among_100_000() {
    const ACTIVE: usize = 1000;
    let cost_among = |peers: usize| {
        let job = Job::with("posix", 2, |settings| settings.rings = 0);
        let (rank, all) = (&job.ranks[0], 2..peers + 2);
        let all: Vec<_> = all.map(|number| job.ranks[0].peer(number)).collect();
        job.ranks[1].log.discards.store(true, Relaxed);
        let usage = usage_of(|| {
            all.iter()
                .step_by(peers / ACTIVE)
                .for_each(|peer| _ = rank.send(peer, PLAIN, BufferMut::EMPTY, false));
            job.run_until(|| job.ranks[1].received() == ACTIVE);
        });
        assert_eq!(rank.engine.count(Counter::Connections), ACTIVE as u64);
        usage.bytes as usize
    };
    let (alone, among_many) = (cost_among(ACTIVE), cost_among(100_000));
    assert!(among_many <= alone + alone / 50 && alone < ACTIVE * 2048, "{alone}, {among_many}");
}
