//! Times operations between rank 0 and its partner, and collectives on all ranks.

use super::Event;
use super::mpi::{Mpi, Window};
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};

const BYTES: [usize; 7] = [8, 64, 1 << 10, 8 << 10, 64 << 10, 1 << 20, 4 << 20];
/// The words that a stream has in flight at most.
const STREAM: usize = 2 << 20;
/// The repetitions double until they take this long. The earlier rounds warm up.
const LONG_ENOUGH: Duration = Duration::from_millis(15);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Operation {
    Latency,
    Stream,
    Barrier,
    Allreduce,
    Put,
    Get,
    FetchAndAdd,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Case {
    pub operation: Operation,
    /// For an operation that has a length.
    pub bytes: Option<usize>,
}

impl Case {
    /// Those that need a window come last, because some of Open MPI's transports cannot make one.
    pub fn all() -> Vec<Self> {
        use Operation::*;
        let of = |operation| match operation {
            Barrier | FetchAndAdd => vec![Self { operation, bytes: None }],
            _ => BYTES.map(|bytes| Self { operation, bytes: Some(bytes) }).into(),
        };
        [Latency, Stream, Barrier, Allreduce, Put, Get, FetchAndAdd]
            .into_iter()
            .flat_map(of)
            .collect()
    }

    pub fn name(self) -> &'static str {
        match self.operation {
            Operation::Latency => "Message, one way",
            Operation::Stream => "Message in a stream",
            Operation::Barrier => "Barrier",
            Operation::Allreduce => "Allreduce",
            Operation::Put => "Put and flush",
            Operation::Get => "Get and flush",
            Operation::FetchAndAdd => "Fetch-and-add and flush",
        }
    }
}

struct Timer<'a> {
    mpi: &'a Mpi,
    partner: usize,
    out: Vec<u64>,
    into: Vec<u64>,
}

impl Timer<'_> {
    /// Returns how many operations that was.
    fn step(&mut self, case: Case, window: Option<&Window>) -> usize {
        let Self { mpi, partner, ref out, ref mut into } = *self;
        let len = case.bytes.map_or(1, |bytes| bytes / 8);
        let (is_origin, is_partner, burst) =
            (mpi.rank == 0, mpi.rank == partner, (STREAM / len).min(64));
        match (case.operation, window.filter(|_| is_origin)) {
            (Operation::Latency, _) if is_origin => {
                mpi.send(&out[..len], partner);
                mpi.receive(&mut into[..len], partner);
                return 2;
            }
            (Operation::Latency, _) if is_partner => {
                mpi.receive(&mut into[..len], 0);
                mpi.send(&out[..len], 0);
            }
            (Operation::Stream, _) if is_origin => {
                mpi.exchange(len, (&out[..burst * len], partner), (&mut into[..1], partner));
                return burst;
            }
            (Operation::Stream, _) if is_partner => {
                mpi.exchange(len, (&[], 0), (&mut into[..burst * len], 0));
                mpi.send(&out[..1], 0);
            }
            (Operation::Barrier, _) => mpi.barrier(),
            (Operation::Allreduce, _) => mpi.sum(&out[..len], &mut into[..len]),
            (Operation::Put, Some(window)) => window.put(&out[..len], (partner, 0)),
            (Operation::Get, Some(window)) => window.get(&mut into[..len], (partner, 0)),
            (Operation::FetchAndAdd, Some(window)) => _ = window.fetch_and_add(1, (partner, 0)),
            _ => {}
        }
        1
    }

    fn time(&mut self, case: Case, window: Option<&Window>) {
        for steps in (0..).map(|power| 1_u64 << power) {
            self.mpi.barrier();
            let start = Instant::now();
            let operations: usize = (0..steps).map(|_| self.step(case, window)).sum();
            let taken = start.elapsed();
            // A slow first step may have been a connection.
            let mut is_done = [u64::from(taken >= LONG_ENOUGH && steps >= 4)];
            self.mpi.broadcast(&mut is_done, 0);
            if is_done == [1] {
                return Event::Timed { case, seconds: taken.as_secs_f64() / operations as f64 }
                    .tell_once(self.mpi);
            }
        }
    }
}

pub fn first(count: usize, mpi: &Mpi, partner: usize) {
    let mut timer = Timer { mpi, partner, out: vec![1; STREAM], into: vec![1; STREAM] };
    let cases = Case::all().into_iter().take(count);
    let (one_sided, others): (Vec<_>, Vec<_>) =
        cases.partition(|case| case.operation >= Operation::Put);
    others.into_iter().for_each(|case| timer.time(case, None));
    if !one_sided.is_empty() {
        mpi.with_window(&mut vec![1; STREAM], |window| {
            one_sided.into_iter().for_each(|case| timer.time(case, Some(window)))
        });
    }
}
