//! Several threads in one engine. `scripts/race-check` runs these under a race detector.
//!
//! The detector cannot see order that passes through UCT, so a test withdraws a window, which takes
//! the service's lock, before it reads what peers wrote there.

use crate::job::Job;
use crate::memory::{Memory, atomic, get, put};
use crate::steps::{INCREMENT, PLAIN};
use btl_uct::engine::Counter;
use std::thread;

on_every_lane!(
    each_threads_messages_arrive_in_its_order,
    a_flush_covers_the_operations_of_other_threads,
    a_get_ends_although_earlier_ones_of_other_contexts_are_left_unattended,
    the_helper_serves_contending_threads_while_the_target_computes,
    threads_that_roam_over_contexts_count_exactly_while_windows_come_and_go,
    a_program_without_threads_shares_its_counter_with_the_helper,
);

const CONTEXTS: usize = 4;
/// More than the contexts, so that some share one.
const THREADS: usize = 6;

fn threaded(domains: &str, bind_threads: bool) -> Job {
    Job::with(domains, 2, |settings| {
        (settings.threads, settings.async_progress) = (true, true);
        (settings.contexts, settings.bind_threads) = (CONTEXTS, bind_threads);
    })
}

fn in_parallel(work: impl Fn(usize) + Sync) {
    let work = &work;
    thread::scope(|scope| {
        let threads: Vec<_> = (0..THREADS).map(|index| scope.spawn(move || work(index))).collect();
        // Unlike the end of a scope, a join is seen by a detector that lacks std's source.
        threads.into_iter().for_each(|thread| thread.join().unwrap());
    });
}

/// Checks that `count` increments fetched each value once.
fn assert_counted(counter: &Memory, fetched: &Memory, count: usize) {
    let mut values: Vec<_> = (0..count).map(|index| fetched.number(8 * index, 8)).collect();
    values.sort_unstable();
    assert!(values.into_iter().eq(0..count as u64));
    assert_eq!(counter.number(0, 8), count as u64);
}

fn each_threads_messages_arrive_in_its_order(domains: &str) {
    const COUNT: usize = 500;
    let (source, job) = (Memory::random(COUNT + 40_000, 1), threaded(domains, true));
    let buffer = |index: usize| source.slice(index, [8, 200, 3000, 8, 8, 8, 40_000][index % 7]);
    let (sender, receiver) = (&job.ranks[0], &job.ranks[1]);
    in_parallel(|thread| {
        let peer = sender.peer(1);
        for index in 0..COUNT {
            sender.send(&peer, PLAIN + thread as u8, buffer(index), true);
            sender.engine.keep_others_moving();
        }
        job.run_until(|| receiver.received() == THREADS * COUNT);
    });
    let messages = receiver.log.messages.lock();
    for tag in (PLAIN..).take(THREADS) {
        let own: Vec<_> = messages.iter().filter(|message| message.tag == tag).collect();
        assert_eq!(own.len(), COUNT);
        assert!(own.iter().enumerate().all(|(index, got)| got.bytes == buffer(index).to_vec()));
    }
    assert_eq!(sender.engine.count(Counter::Contexts), CONTEXTS as u64);
    job.assert_no_error();
}

fn a_flush_covers_the_operations_of_other_threads(domains: &str) {
    const LENGTHS: [usize; 5] = [200_000, 20_000, 3000, 100, 8];
    let share: usize = LENGTHS.iter().sum();
    let (source, memory) = (Memory::random(THREADS * share, 2), Memory::zeroed(THREADS * share));
    let job = threaded(domains, true);
    let (origin, window) = (&job.ranks[0], job.ranks[1].window(memory.all()));
    let handle = window.handle();
    in_parallel(|thread| {
        let mut offset = thread * share;
        for len in LENGTHS {
            let put = put(source.slice(offset, len));
            origin.start(&origin.peer(1), put, &handle, memory.address(offset)).unwrap();
            offset += len;
        }
    });
    assert!(origin.done() < THREADS * LENGTHS.len());
    assert!(origin.flush());
    assert_eq!(origin.done(), THREADS * LENGTHS.len());
    job.ranks[1].engine.deregister(window);
    assert!(memory.to_vec() == source.to_vec());
    job.assert_no_error();
}

/// Over TCP the contexts share a socket, so one has to read past the replies to the others.
fn a_get_ends_although_earlier_ones_of_other_contexts_are_left_unattended(domains: &str) {
    const SHARE: usize = 600_000;
    let (source, copy) = (Memory::random(THREADS * SHARE, 4), Memory::zeroed(THREADS * SHARE));
    let job = threaded(domains, true);
    let (origin, handle) = (&job.ranks[0], job.ranks[1].window(source.all()).handle());
    in_parallel(|thread| {
        for (offset, len) in [(thread * SHARE, 8), (thread * SHARE + 8, SHARE - 8)] {
            let get = get(copy.slice(offset, len));
            origin.start(&origin.peer(1), get, &handle, source.address(offset)).unwrap();
        }
    });
    assert!(origin.flush());
    assert!(copy.to_vec() == source.to_vec());
    job.assert_no_error();
}

fn the_helper_serves_contending_threads_while_the_target_computes(domains: &str) {
    const COUNT: usize = 200;
    let (counter, fetched) = (Memory::zeroed(8), Memory::random(8 * THREADS * COUNT, 3));
    let job = threaded(domains, true);
    let (origin, target) = (&job.ranks[0], &job.ranks[1]);
    let window = target.window(counter.all());
    let handle = window.handle();
    in_parallel(|thread| {
        for index in thread * COUNT..(thread + 1) * COUNT {
            let increment = atomic(INCREMENT, fetched.slice(8 * index, 8));
            origin.start(&origin.peer(1), increment, &handle, counter.address(0)).unwrap();
            if index % 10 == 9 {
                assert!(origin.flush());
                assert!(fetched.number(8 * index, 8) < (THREADS * COUNT) as u64, "it is in place");
            }
        }
    });
    target.engine.deregister(window);
    assert_counted(&counter, &fetched, THREADS * COUNT);
    assert_eq!(target.engine.count(Counter::HelperServed), (THREADS * COUNT) as u64);
    job.assert_no_error();
}

fn threads_that_roam_over_contexts_count_exactly_while_windows_come_and_go(domains: &str) {
    const COUNT: usize = 200;
    let (counter, fetched) = (Memory::zeroed(8), Memory::zeroed(8 * THREADS * COUNT));
    let job = threaded(domains, false);
    let window = job.ranks[1].window(counter.all());
    let handle = window.handle();
    in_parallel(|thread| {
        let (rank, scratch) = (&job.ranks[thread % 2], Memory::zeroed(64));
        for index in thread * COUNT..(thread + 1) * COUNT {
            let increment = atomic(INCREMENT, fetched.slice(8 * index, 8));
            rank.start(&rank.peer(1), increment, &handle, counter.address(0)).unwrap();
            rank.engine.deregister(rank.window(scratch.all()));
            rank.engine.progress();
        }
        assert!(rank.flush());
    });
    job.ranks[1].engine.deregister(window);
    assert_counted(&counter, &fetched, THREADS * COUNT);
    job.assert_no_error();
}

fn a_program_without_threads_shares_its_counter_with_the_helper(domains: &str) {
    const COUNT: usize = 400;
    let (counter, fetched) = (Memory::zeroed(8), Memory::zeroed(8 * COUNT));
    let job = Job::with(domains, 2, |settings| settings.async_progress = true);
    let window = job.ranks[1].window(counter.all());
    for (index, rank) in job.ranks.iter().cycle().take(COUNT).enumerate() {
        let increment = atomic(INCREMENT, fetched.slice(8 * index, 8));
        rank.start(&rank.peer(1), increment, &window.handle(), counter.address(0)).unwrap();
        if index % 20 == 1 {
            assert!(job.ranks[0].flush());
        } else if index > COUNT / 2 {
            rank.engine.progress();
        }
    }
    assert!(job.ranks[0].flush());
    job.ranks[1].engine.deregister(window);
    assert_counted(&counter, &fetched, COUNT);
    assert!(job.ranks[1].engine.count(Counter::HelperServed) > 0);
}
