//! What idle peers cost: `cargo run --release --example scale [MEMORY_DOMAINS]`.
//!
//! Times a progress call with 1,000 active peers, alone and among 100,000, in alternating rounds.

#[path = "../tests/support/allocator.rs"]
mod allocator;
#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../tests/support/job.rs"]
mod job;

use btl_uct::engine::{Completion, Outgoing, SendMode};
use btl_uct::mem::Lent;
use btl_uct::proto::wire::{AmId, Client};
use job::Job;
use std::hint::black_box;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

const FEW: usize = 1000;
const MANY: usize = 100_000;
const ROUNDS: usize = 101;
const ROUND: Duration = Duration::from_millis(10);

/// A job whose rank 0 knows `peers` peers and has talked to [`FEW`], and the bytes that this took.
fn job_with(domains: &str, peers: usize) -> (Job, isize) {
    let job = Job::new(domains, 2);
    let rank = &job.ranks[0];
    let usage = allocator::usage_of(|| {
        (2..peers + 2).for_each(|other| drop(rank.peer(other)));
        for peer in (2..peers + 2).step_by(peers / FEW).map(|other| rank.peer(other)) {
            let (id, completion) = (AmId { client: Client::Btl, tag: 0 }, Completion::new(|_| {}));
            let message =
                Outgoing { id, head: Lent::EMPTY, body: Lent::EMPTY, weight: 0, completion };
            rank.engine.with_context(|context| context.am.send(&peer, message, SendMode::Now));
        }
        job.run_until(|| job.ranks[1].log.received.load(Relaxed) == FEW);
    });
    (job, usage.bytes)
}

fn nanoseconds_per_progress(job: &Job) -> f64 {
    let (start, mut calls) = (Instant::now(), 0);
    while start.elapsed() < ROUND {
        (0..1024).for_each(|_| _ = black_box(&job.ranks[0].engine).progress());
        calls += 1024;
    }
    start.elapsed().as_nanos() as f64 / f64::from(calls)
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn main() {
    let domains = std::env::args().nth(1).unwrap_or("posix,cma".into());
    let [(few, base), (many, bytes)] = [FEW, MANY].map(|peers| job_with(&domains, peers));
    let round = |index: usize| {
        let mut times = [0.0; 2];
        for side in [index % 2, 1 - index % 2] {
            times[side] = nanoseconds_per_progress([&few, &many][side]);
        }
        times
    };
    let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
    for (side, peers) in [FEW, MANY].into_iter().enumerate() {
        let time = median(rounds.iter().map(|times| times[side]));
        println!("progress with {peers} peers: {time:.1} ns");
    }
    let ratio = median(rounds.iter().map(|[few, many]| many / few));
    println!("ratio, as the median of {ROUNDS} pairs: {ratio:.3}");
    println!("bytes for each idle peer: {:.0}", (bytes - base) as f64 / (MANY - FEW) as f64);
}
