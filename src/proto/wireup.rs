//! The handshake that connects two endpoints, as a state machine: events and time in, actions out.
//!
//! Both sides run the same rules, so it does not matter who starts, or whether both do. Each
//! side repeats its [`Stage`] until it is `Ready`, and answers every request from a side that is not.

use crate::proto::wire::Stage;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::hash::Hash;
use std::time::Duration;

/// Retries slow down until they are this far apart.
const SLOWEST_RETRY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// The wait before the first retry; each later wait is twice the last.
    pub retry: Duration,
    /// How long a peer may give no sign of life.
    pub timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Connect our endpoint to the address in the request just handled.
    Connect,
    /// Send a request that has this stage.
    Send(Stage),
    /// Both endpoints are connected: traffic may flow.
    Open,
    /// The peer gave no sign of life in time.
    GiveUp,
}

#[derive(Debug)]
enum State {
    Waiting { connected: bool, wait: Duration, deadline: Duration },
    Ready,
    Abandoned,
}

/// All of one worker's handshakes. Times are measured from any fixed moment.
#[derive(Debug)]
pub struct Handshakes<K> {
    timing: Timing,
    states: FxHashMap<K, State>,
    timers: BinaryHeap<Reverse<(Duration, K)>>,
    actions: VecDeque<(K, Action)>,
}

impl<K: Copy + Hash + Ord> Handshakes<K> {
    pub fn new(timing: Timing) -> Self {
        Self {
            timing,
            states: FxHashMap::default(),
            timers: BinaryHeap::new(),
            actions: VecDeque::new(),
        }
    }

    /// This side wants the connection.
    pub fn handle_open(&mut self, key: K, now: Duration) {
        if self.begin(key, now) {
            self.actions.push_back((key, Action::Send(Stage::Created)));
        }
    }

    /// A request came from the other side.
    pub fn handle_request(&mut self, key: K, theirs: Stage, now: Duration) {
        self.begin(key, now);
        self.handle_sign_of_life(key, now);
        let state = self.states.get_mut(&key).expect("it has begun");
        let ours = match state {
            State::Abandoned => return,
            State::Ready => Stage::Ready,
            State::Waiting { connected, .. } => {
                if !std::mem::replace(connected, true) {
                    self.actions.push_back((key, Action::Connect));
                }
                if theirs == Stage::Created { Stage::Connected } else { Stage::Ready }
            }
        };
        if theirs != Stage::Ready {
            self.actions.push_back((key, Action::Send(ours)));
        }
        if ours == Stage::Ready && !matches!(std::mem::replace(state, State::Ready), State::Ready) {
            self.actions.push_back((key, Action::Open));
        }
    }

    /// The peer is known to exist, though it may be too busy to answer.
    pub fn handle_sign_of_life(&mut self, key: K, now: Duration) {
        if let Some(State::Waiting { deadline, .. }) = self.states.get_mut(&key) {
            *deadline = now + self.timing.timeout;
        }
    }

    /// The connection failed for a reason outside the handshake.
    pub fn handle_failure(&mut self, key: K) {
        if let Some(state) = self.states.get_mut(&key) {
            *state = State::Abandoned;
        }
    }

    /// Retries or gives up whatever is due. `alive` is asked about each such connection first.
    pub fn handle_time(&mut self, now: Duration, mut alive: impl FnMut(K) -> bool) {
        while let Some(&Reverse((_, key))) =
            self.timers.peek().filter(|Reverse((due, _))| *due <= now)
        {
            self.timers.pop();
            let state = self.states.get_mut(&key).expect("states outlive their timers");
            let State::Waiting { connected, wait, deadline } = state else { continue };
            if alive(key) {
                *deadline = now + self.timing.timeout;
            }
            if now >= *deadline {
                *state = State::Abandoned;
                self.actions.push_back((key, Action::GiveUp));
                continue;
            }
            *wait = (*wait * 2).min(SLOWEST_RETRY.max(self.timing.retry));
            self.timers.push(Reverse(((now + *wait).min(*deadline), key)));
            self.actions.push_back((
                key,
                Action::Send(if *connected { Stage::Connected } else { Stage::Created }),
            ));
        }
    }

    pub fn poll_action(&mut self) -> Option<(K, Action)> {
        self.actions.pop_front()
    }

    /// When [`Self::handle_time`] next has something to look at.
    pub fn poll_timer(&self) -> Option<Duration> {
        self.timers.peek().map(|Reverse((due, _))| *due)
    }

    fn begin(&mut self, key: K, now: Duration) -> bool {
        if self.states.contains_key(&key) {
            return false;
        }
        let wait = self.timing.retry.max(Duration::from_micros(1));
        let deadline = now + self.timing.timeout;
        self.states.insert(key, State::Waiting { connected: false, wait, deadline });
        self.timers.push(Reverse(((now + wait).min(deadline), key)));
        true
    }
}
