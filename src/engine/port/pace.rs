//! Which lanes a progress call polls. Polling tcp is a system call, so quiet lanes wait their turn.

use crate::engine::system;
use std::cell::Cell;

/// How far down a progress call looks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    /// Lanes that had traffic lately.
    Hot,
    /// Also lanes that have links.
    Warm,
    /// Every lane, since a peer that we never heard of can send.
    Cold,
    /// The kernel's clock has ticked: also timers, and what UCT has put off.
    Tick,
}

/// One caller's count of progress calls.
#[derive(Default)]
pub struct Pace {
    calls: Cell<u32>,
    tick: Cell<u32>,
}

impl Pace {
    pub const fn new() -> Self {
        Self { calls: Cell::new(0), tick: Cell::new(0) }
    }

    /// Counts a call. True for the many that go no deeper than [`Depth::Hot`].
    #[inline(always)]
    pub fn count(&self) -> bool {
        self.calls.set(self.calls.get().wrapping_add(1));
        !self.calls.get().is_multiple_of(16)
    }

    /// The depth of the call just counted. With nothing hot to poll it always reads the clock, which
    /// keeps a program that seldom calls from waiting many calls for a quiet lane.
    #[inline]
    pub fn depth(&self, is_idle: bool) -> Depth {
        let calls = self.calls.get();
        if !calls.is_multiple_of(16) && !is_idle {
            return Depth::Hot;
        }
        let tick = system::coarse_time().subsec_nanos();
        match calls {
            _ if self.tick.replace(tick) != tick => Depth::Tick,
            _ if calls.is_multiple_of(2048) => Depth::Cold,
            _ if calls.is_multiple_of(32) => Depth::Warm,
            _ => Depth::Hot,
        }
    }

    pub fn next(&self) -> Depth {
        self.count();
        self.depth(false)
    }
}

/// Sets of one port's lanes, a bit for each.
#[derive(Default)]
pub struct Heat {
    pub(super) hot: Cell<u32>,
    pub(super) warm: Cell<u32>,
    /// Hot for good.
    pub(super) pinned: Cell<u32>,
    /// Used since the last [`Self::cool`].
    recent: Cell<u32>,
}

impl Heat {
    #[inline]
    pub(super) fn touch(&self, lanes: u32) {
        self.hot.set(self.hot.get() | lanes);
        self.recent.set(self.recent.get() | lanes);
    }

    pub(super) fn cool(&self) {
        self.hot.set(self.pinned.get() | self.recent.take());
    }
}
