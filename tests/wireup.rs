//! The handshake, on a simulated network with a virtual clock.

use btl_uct::proto::wire::Stage;
use btl_uct::proto::wireup::{Action, Handshakes, Timing};
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::time::Duration;

const TIMING: Timing = Timing { retry: Duration::from_millis(2), timeout: Duration::from_secs(60) };
const SEEDS: Range<u64> = 0..300;
/// A network that is not quiet after this many events for each node is in a livelock.
const STEPS_PER_NODE: usize = 2000;

#[derive(Clone, Copy)]
struct Weather {
    loss: f64,
    duplication: f64,
    /// Microseconds. Calls whose delays differ overtake each other.
    longest_delay: u64,
}

const CALM: Weather = Weather { loss: 0.0, duplication: 0.0, longest_delay: 1 };
const STORM: Weather = Weather { loss: 0.3, duplication: 0.3, longest_delay: 50_000 };

#[derive(Clone, Copy)]
enum Event {
    Open { to: usize },
    WireupRequest { from: usize, stage: Stage },
    Timer,
}

struct Node {
    handshakes: Handshakes<usize>,
    timer: Option<Duration>,
    /// It handles nothing before this, and nothing at all if that is `None`.
    wakes: Option<Duration>,
    gives_signs_of_life: bool,
}

/// What one node has done about one peer.
#[derive(Clone, Copy, Debug, Default)]
struct Side {
    joined: bool,
    opened: bool,
    gave_up: Option<Duration>,
    requests: usize,
}

struct Network {
    weather: Weather,
    rng: fastrand::Rng,
    now: Duration,
    nodes: Vec<Node>,
    sides: HashMap<(usize, usize), Side>,
    /// By time, then in order of scheduling.
    events: BTreeMap<(Duration, usize), (usize, Event)>,
    scheduled: usize,
}

impl Network {
    fn new(size: usize, weather: Weather, seed: u64) -> Self {
        Self::timed(size, weather, seed, TIMING)
    }

    fn timed(size: usize, weather: Weather, seed: u64, timing: Timing) -> Self {
        let node = |_| Node {
            handshakes: Handshakes::new(timing),
            timer: None,
            wakes: Some(Duration::ZERO),
            gives_signs_of_life: false,
        };
        let (nodes, rng) = ((0..size).map(node).collect(), fastrand::Rng::with_seed(seed));
        let (now, sides, events) = Default::default();
        Self { weather, rng, now, nodes, sides, events, scheduled: 0 }
    }

    fn schedule(&mut self, time: Duration, node: usize, event: Event) {
        self.scheduled += 1;
        self.events.insert((time, self.scheduled), (node, event));
    }

    fn schedule_soon(&mut self, node: usize, event: Event) {
        let delay = Duration::from_micros(self.rng.u64(1..=self.weather.longest_delay));
        self.schedule(self.now + delay, node, event);
    }

    fn open(&mut self, from: usize, to: usize) {
        self.schedule_soon(from, Event::Open { to });
    }

    fn side(&self, node: usize, peer: usize) -> Side {
        self.sides.get(&(node, peer)).copied().unwrap_or_default()
    }

    fn is_open(&self, a: usize, b: usize) -> bool {
        self.side(a, b).opened && self.side(b, a).opened
    }

    fn run_until_quiet(&mut self) {
        for _ in 0..STEPS_PER_NODE * self.nodes.len() {
            let Some(((now, _), (node, event))) = self.events.pop_first() else {
                return assert!(
                    self.nodes.iter().all(|node| node.handshakes.poll_timer().is_none())
                );
            };
            self.now = now;
            match self.nodes[node].wakes {
                Some(time) if time <= now => self.handle(node, event),
                Some(time) => self.schedule(time, node, event),
                None => {}
            }
        }
        panic!("the network is still busy at {:?}", self.now);
    }

    fn handle(&mut self, node: usize, event: Event) {
        let (before, rest) = self.nodes.split_at_mut(node);
        let (Node { handshakes, timer, .. }, after) = rest.split_first_mut().unwrap();
        let alive = |peer: usize| {
            before.get(peer).unwrap_or_else(|| &after[peer - node - 1]).gives_signs_of_life
        };
        match event {
            Event::Open { to } => handshakes.handle_open(to, self.now),
            Event::WireupRequest { from, stage } => {
                handshakes.handle_request(from, stage, self.now)
            }
            Event::Timer => handshakes.handle_time(self.now, alive),
        }
        let due = handshakes.poll_timer();
        if let Some(due) = due.filter(|_| std::mem::replace(timer, due) != due) {
            self.schedule(due.max(self.now), node, Event::Timer);
        }
        while let Some((peer, action)) = self.nodes[node].handshakes.poll_action() {
            let has_address = matches!(event, Event::WireupRequest { from, .. } if from == peer);
            assert!(
                action != Action::Connect || has_address,
                "only a request has the address to join"
            );
            self.act(node, peer, action);
        }
    }

    /// Checks the rules that hold in any weather.
    fn act(&mut self, node: usize, peer: usize, action: Action) {
        let other = self.side(peer, node);
        let side = self.sides.entry((node, peer)).or_default();
        assert!(side.gave_up.is_none(), "{action:?} after giving up");
        match action {
            Action::Connect => assert!(!std::mem::replace(&mut side.joined, true), "joined twice"),
            Action::Open => {
                assert!(side.joined && other.joined, "open before both sides have joined");
                assert!(!std::mem::replace(&mut side.opened, true), "opened twice");
            }
            Action::GiveUp => {
                assert!(!side.opened, "gave up an open connection");
                side.gave_up = Some(self.now);
            }
            Action::Send(stage) => {
                assert_eq!(stage != Stage::Created, side.joined, "{stage:?} is untrue");
                assert!(stage != Stage::Ready || other.joined, "ready before the other has joined");
                side.requests += 1;
                for _ in 0..1 + usize::from(self.rng.f64() < self.weather.duplication) {
                    if self.rng.f64() >= self.weather.loss {
                        self.schedule_soon(peer, Event::WireupRequest { from: node, stage });
                    }
                }
            }
        }
    }
}

/// Whether one side requests or both do, for every seed.
fn assert_connects(weather: Weather) {
    for seed in SEEDS {
        let mut network = Network::new(2, weather, seed);
        network.open(0, 1);
        if seed % 2 == 1 {
            network.open(1, 0);
        }
        network.run_until_quiet();
        assert!(network.is_open(0, 1), "seed {seed}");
    }
}

#[test]
fn one_caller_connects_in_three_requests_and_asking_again_sends_nothing() {
    let mut network = Network::new(2, CALM, 0);
    for _ in 0..2 {
        network.open(0, 1);
        network.open(0, 1);
        network.run_until_quiet();
        assert!(network.is_open(0, 1));
        assert_eq!((network.side(0, 1).requests, network.side(1, 0).requests), (2, 1));
    }
}

#[test]
fn simultaneous_callers_make_one_connection() {
    let mut network = Network::new(2, CALM, 0);
    network.open(0, 1);
    network.open(1, 0);
    network.run_until_quiet();
    assert!(network.is_open(0, 1));
    assert_eq!((network.side(0, 1).requests, network.side(1, 0).requests), (3, 3));
}

#[test]
fn lost_requests_are_repeated() {
    assert_connects(Weather { loss: 0.5, ..CALM });
}

#[test]
fn duplicated_requests_change_nothing() {
    assert_connects(Weather { duplication: 1.0, ..CALM });
}

#[test]
fn requests_may_overtake_each_other() {
    assert_connects(Weather { longest_delay: 500_000, ..CALM });
}

#[test]
fn loss_duplicates_and_reordering_may_come_together() {
    assert_connects(STORM);
}

#[test]
fn a_peer_that_never_answers_is_given_up_on_time_after_few_requests() {
    for retry in [Duration::ZERO, TIMING.retry, 2 * TIMING.timeout] {
        let mut network = Network::timed(2, CALM, 0, Timing { retry, ..TIMING });
        network.nodes[1].wakes = None;
        network.schedule(Duration::ZERO, 0, Event::Open { to: 1 });
        network.run_until_quiet();
        let side = network.side(0, 1);
        assert_eq!(side.gave_up, Some(TIMING.timeout), "{retry:?}");
        assert!(side.requests <= 20 + TIMING.timeout.as_secs() as usize, "{side:?}");
    }
}

#[test]
fn a_busy_peer_is_waited_for_only_if_it_gives_signs_of_life() {
    for signs in [true, false] {
        let mut network = Network::new(2, STORM, 0);
        network.nodes[1].wakes = Some(3 * TIMING.timeout);
        network.nodes[1].gives_signs_of_life = signs;
        network.open(0, 1);
        network.run_until_quiet();
        assert_eq!((network.is_open(0, 1), network.side(0, 1).gave_up.is_none()), (signs, signs));
        assert_eq!(network.side(1, 0).opened, signs);
    }
}

#[test]
fn a_sign_of_life_restarts_the_wait() {
    let mut handshakes = Handshakes::new(TIMING);
    handshakes.handle_open(1, Duration::ZERO);
    handshakes.handle_sign_of_life(1, TIMING.timeout / 2);
    let mut last_action_at = |now| {
        handshakes.handle_time(now, |_| false);
        std::iter::from_fn(|| handshakes.poll_action()).last()
    };
    assert_eq!(last_action_at(TIMING.timeout), Some((1, Action::Send(Stage::Created))));
    assert_eq!(last_action_at(TIMING.timeout * 3 / 2), Some((1, Action::GiveUp)));
}

#[test]
fn a_connection_that_failed_neither_retries_nor_answers() {
    let mut handshakes = Handshakes::new(TIMING);
    handshakes.handle_open(1, Duration::ZERO);
    assert_eq!(handshakes.poll_action(), Some((1, Action::Send(Stage::Created))));
    handshakes.handle_failure(1);
    handshakes.handle_request(1, Stage::Connected, Duration::ZERO);
    handshakes.handle_time(2 * TIMING.timeout, |_| true);
    assert_eq!((handshakes.poll_action(), handshakes.poll_timer()), (None, None));
}

#[test]
fn all_of_24_nodes_request_each_other_at_once() {
    let pairs = || (0..24).flat_map(|a| (0..24).map(move |b| (a, b))).filter(|(a, b)| a != b);
    let mut network = Network::new(24, STORM, 0);
    pairs().for_each(|(a, b)| network.open(a, b));
    network.run_until_quiet();
    assert!(pairs().all(|(a, b)| network.is_open(a, b)));
}

#[test]
fn among_10_000_peers_the_dead_are_given_up_and_the_rest_connect() {
    let (peers, is_dead) = (1..=10_000, |peer: usize| peer.is_multiple_of(100));
    let mut network = Network::new(10_001, Weather { longest_delay: 3000, ..STORM }, 0);
    for peer in peers.clone() {
        network.nodes[peer].wakes.take_if(|_| is_dead(peer));
        network.open(0, peer);
        if peer % 2 == 1 {
            network.open(peer, 0);
        }
    }
    network.run_until_quiet();
    for peer in peers {
        assert_eq!(network.is_open(0, peer), !is_dead(peer), "{peer}");
        assert_eq!(network.side(0, peer).gave_up.is_some(), is_dead(peer), "{peer}");
    }
}
