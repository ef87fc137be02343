//! Which lanes a progress call polls. Polling tcp is a system call, so quiet lanes are polled seldom.

use super::os;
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

    /// The depth of the call just counted. With no active lane it always reads the clock, so that a
    /// program that seldom calls does not wait many calls for a quiet lane.
    #[inline]
    pub fn depth(&self, has_no_active_lane: bool) -> Depth {
        let calls = self.calls.get();
        if !calls.is_multiple_of(Self::CLOCK_EVERY) && !has_no_active_lane {
            return Depth::Active;
        }
        let tick = os::coarse_time().subsec_nanos();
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
    #[inline]
    pub fn activate(&self, lanes: u32) {
        self.active.set(self.active.get() | lanes);
        self.recent.set(self.recent.get() | lanes);
    }

    /// A lane stops being active after a whole tick without traffic.
    pub fn tick(&self) {
        self.active.set(self.always_active.get() | self.recent.take());
    }
}

/// Tells when UCT's shared-memory queue has been empty for so long that most polls can skip it.
///
/// Looking at that queue costs about as much as all the rest of an `MPI_Test` that finds nothing, and busy
/// peers use rings anyway. After 1,024 empty polls within one tick, only every 16th call looks. That delays
/// the next frame by at most 1.6% of the silence before it, and a program that seldom calls not at all.
#[derive(Default)]
pub struct QuietLane {
    deep_polls: Cell<u32>,
}

impl QuietLane {
    const AFTER_DEEP_POLLS: u32 = 1024 / PollSchedule::CONNECTED_EVERY;

    #[inline(always)]
    pub fn is_quiet(&self) -> bool {
        self.deep_polls.get() >= Self::AFTER_DEEP_POLLS
    }

    #[inline(always)]
    pub fn reset(&self) {
        self.deep_polls.set(0);
    }

    pub fn count_deep_poll(&self, depth: Depth) {
        let count = self.deep_polls.get().saturating_add(1);
        self.deep_polls.set(if depth == Depth::Tick { 0 } else { count });
    }
}
