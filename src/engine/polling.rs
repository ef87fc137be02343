//! Which lanes a progress call polls. Polling tcp is a system call, so quiet lanes are polled seldom.

use crate::lane::coarse_time;
use crate::proto::wire::MAX_LANES;
use std::cell::Cell;

/// How much a progress call looks at. Each depth includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    /// The lanes that had traffic lately.
    Active,
    /// The lanes that have endpoints.
    Connected,
    /// Every lane, since a peer that we have never sent to can send to us.
    All,
    /// The kernel's clock has ticked: also timers, and the callbacks that UCT has deferred.
    Tick,
}

/// Counts one caller's progress calls, and chooses the depth of each.
#[derive(Default)]
pub struct PollSchedule {
    calls: Cell<u32>,
    tick: Cell<u32>,
}

impl PollSchedule {
    const CLOCK_EVERY: u32 = 16;
    const CONNECTED_EVERY: u32 = 32;
    const IN_SILENCE_EVERY: u32 = 64;
    const ALL_EVERY: u32 = 2048;

    pub const fn new() -> Self {
        Self { calls: Cell::new(0), tick: Cell::new(0) }
    }

    /// Counts a call. True for the many that go no deeper than [`Depth::Active`].
    #[inline(always)]
    pub fn count(&self) -> bool {
        self.calls.set(self.calls.get().wrapping_add(1));
        !self.calls.get().is_multiple_of(Self::CLOCK_EVERY)
    }

    /// Whether the call just counted may skip its deeper poll during a long [`Silence`].
    #[inline(always)]
    pub fn may_skip_in_silence(&self) -> bool {
        !self.calls.get().is_multiple_of(Self::IN_SILENCE_EVERY)
    }

    /// The depth of the call just counted. With no active lane it always reads the clock, so that a
    /// program that seldom calls does not wait many calls for a quiet lane.
    #[inline]
    pub fn depth(&self, has_no_active_lane: bool) -> Depth {
        let calls = self.calls.get();
        if !calls.is_multiple_of(Self::CLOCK_EVERY) && !has_no_active_lane {
            return Depth::Active;
        }
        let tick = coarse_time().subsec_nanos();
        match calls {
            _ if self.tick.replace(tick) != tick => Depth::Tick,
            _ if calls.is_multiple_of(Self::ALL_EVERY) => Depth::All,
            _ if calls.is_multiple_of(Self::CONNECTED_EVERY) => Depth::Connected,
            _ => Depth::Active,
        }
    }

    pub fn next(&self) -> Depth {
        self.count();
        self.depth(false)
    }
}

/// Which of a worker's lanes are polled at which depth. Each set has a bit for each lane.
#[derive(Default)]
pub struct LaneSets {
    pub active: Cell<u32>,
    pub connected: Cell<u32>,
    /// Those that are cheap to poll, and so stay active without traffic.
    pub always_active: Cell<u32>,
    /// Those that were used since the last tick.
    recent: Cell<u32>,
}

impl LaneSets {
    /// Stands for the service's rings, so that their traffic keeps it active and not UCT's queue.
    pub const RINGS: u32 = 1 << MAX_LANES;

    #[inline]
    pub fn activate(&self, lanes: u32) {
        self.active.set(self.active.get() | lanes);
        self.recent.set(self.recent.get() | lanes);
    }

    /// A lane stops being active after a whole tick without traffic, unless it is `sticky`.
    pub fn tick(&self, sticky: u32) {
        self.always_active.set(self.always_active.get() | self.recent.get() & sticky);
        self.active.set(self.always_active.get() | self.recent.take());
    }
}

/// Tells when a worker on shared memory has been idle for so long that most calls poll only its rings.
///
/// Looking at UCT's queue and at the clock costs as much as all the rest of an `MPI_Test` that finds
/// nothing, and busy peers use rings anyway. So after 4,096 empty polls in a row, only every 64th call does
/// more. That delays the next frame by at most 1.6% of the silence before it. A program that makes fewer
/// calls than that in a tick is not delayed at all.
#[derive(Default)]
pub struct Silence {
    /// Each counts the polls of [`Depth::Connected`] or deeper.
    since_frame: Cell<u32>,
    since_tick: Cell<u32>,
}

impl Silence {
    const LONG: u32 = 4096 / PollSchedule::CONNECTED_EVERY;

    #[inline(always)]
    pub fn is_long(&self) -> bool {
        self.since_frame.get() >= Self::LONG
    }

    #[inline(always)]
    pub fn end(&self) {
        self.since_frame.set(0);
    }

    pub fn count_deep_poll(&self, depth: Depth) {
        for count in [&self.since_frame, &self.since_tick] {
            count.set(count.get().saturating_add(1));
        }
        if depth == Depth::Tick && self.since_tick.take() < Self::LONG {
            self.end();
        }
    }
}
