//! Finds out, as the job runs, the faster way for a long transfer with a neighbour.
//!
//! Copying through a ring wins while the two cores share a cache, and cma where they do not and system
//! calls are cheap. That differs between processors, and changes as a virtual machine's cores move. So for
//! each size both ways are tried and timed now and then.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    /// In pieces, through the ring.
    Copy,
    /// By cma.
    Cma,
}

impl Way {
    fn other(self) -> Self {
        if self == Self::Copy { Self::Cma } else { Self::Copy }
    }
}

/// The base-2 logarithms of the shortest length that has a choice, and of the one from which all share it.
const SHORTEST: u32 = 13;
const LONGEST: u32 = 22;
/// Until the first trial, cma takes the lengths from this logarithm on.
const CMA_AT_FIRST: u32 = 20;
/// The transfers before the first trial, and the fewest between two.
const FIRST_PAUSE: u32 = 6;
const SHORTEST_PAUSE: u32 = 64;
/// A pause also lasts for this many bytes. Timings leave out cma's handshake, which counts for short transfers.
const FEWEST_BYTES: u32 = 64 << 20;
/// A pause is so long that a trial of the slower way costs one part in this many.
const PATIENCE: u64 = 64;
/// The transfers that a trial sends each way. The slowest is not counted, since the first fills the caches.
const TRIAL: u32 = 6;

#[derive(Debug)]
pub struct Ways([Size; (LONGEST - SHORTEST + 1) as usize]);

#[derive(Clone, Copy, Debug)]
struct Size {
    best: Way,
    /// The transfers since the last trial began, and how many come before the next.
    sent: u32,
    pause: u32,
    /// For each way, in this trial.
    timings: [Timings; 2],
}

#[derive(Clone, Copy, Debug, Default)]
struct Timings {
    count: u32,
    sum: u64,
    longest: u64,
}

impl Timings {
    /// Transfers that overlap may end together, so only their sum means anything.
    fn mean(self) -> Option<u64> {
        (self.count >= TRIAL / 2)
            .then(|| ((self.sum - self.longest) / u64::from(self.count - 1)).max(1))
    }
}

impl Default for Ways {
    fn default() -> Self {
        Self(std::array::from_fn(|index| Size {
            best: if index as u32 + SHORTEST < CMA_AT_FIRST { Way::Copy } else { Way::Cma },
            sent: 2 * TRIAL,
            pause: FIRST_PAUSE,
            timings: Default::default(),
        }))
    }
}

impl Ways {
    /// The way for the next transfer, and whether to time it.
    pub fn choose(&mut self, len: usize) -> (Way, bool) {
        let size = self.size(len.ilog2());
        if size.sent >= 2 * TRIAL + size.pause {
            // The pause stays long unless this trial's timings say otherwise.
            (size.sent, size.timings) = (0, Default::default());
            size.pause = size.pause.max(SHORTEST_PAUSE * TRIAL);
        }
        size.sent += 1;
        match (size.sent - 1) / TRIAL {
            0 => (size.best, true),
            1 => (size.best.other(), true),
            _ => (size.best, false),
        }
    }

    /// A transfer whose length has this logarithm had this [`pace`].
    pub fn record(&mut self, logarithm: u32, way: Way, time: u64) {
        let size = self.size(logarithm);
        let Timings { count, sum, longest } = &mut size.timings[way as usize];
        (*count, *sum, *longest) =
            (count.saturating_add(1), sum.saturating_add(time), time.max(*longest));
        if let (true, [Some(copy), Some(cma)]) =
            (size.sent >= 2 * TRIAL, size.timings.map(Timings::mean))
        {
            size.best = if copy <= cma { Way::Copy } else { Way::Cma };
            let loss = copy.abs_diff(cma).saturating_mul(PATIENCE * u64::from(TRIAL));
            let shortest = SHORTEST_PAUSE.max(FEWEST_BYTES >> logarithm.clamp(SHORTEST, LONGEST));
            size.pause = (loss / copy.min(cma)).clamp(shortest.into(), 1 << 16) as u32;
        }
    }

    fn size(&mut self, logarithm: u32) -> &mut Size {
        &mut self.0[(logarithm.clamp(SHORTEST, LONGEST) - SHORTEST) as usize]
    }
}

/// Picoseconds for each KiB.
pub fn pace(time: Duration, len: usize) -> u64 {
    (time.as_nanos() * 1_024_000 / len.max(1) as u128) as u64
}
