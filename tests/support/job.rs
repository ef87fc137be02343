//! Several engines in one process, on real UCT, under a runtime that records what it is told.

use btl_uct::engine::{
    Engine, Error, Message, Peer, Phase, RunsOn, Runtime, Scope, Settings, Survey,
};
use btl_uct::mem::Prefetch;
use btl_uct::proto::select::Lists;
use btl_uct::proto::wire::{Client, Malformed, Name};
use parking_lot::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

/// A wait fails once its job is this old.
const LIFETIME: Duration = Duration::from_secs(60);

pub fn name(rank: usize) -> Name {
    Name { job: 7, rank: rank as u32 }
}

pub struct Delivery {
    pub tag: u8,
    pub bytes: Vec<u8>,
    pub from: Option<Name>,
}

/// Its counts are relaxed, so that they hide no race in the engine from a race detector.
#[derive(Default)]
pub struct Log {
    pub messages: Mutex<Vec<Delivery>>,
    /// Counts messages without keeping them, which takes no allocation.
    pub discards: AtomicBool,
    /// Runs inside each delivery.
    pub on_message: OnceLock<Box<dyn Fn() + Send + Sync>>,
    pub received: AtomicUsize,
    pub sent: AtomicUsize,
    pub done: AtomicUsize,
    pub failed: AtomicUsize,
    pub errors: Mutex<Vec<Error>>,
}

pub struct Modex {
    /// By rank. Ranks past the end share the last address.
    pub addresses: Mutex<Vec<Option<Vec<u8>>>>,
    /// By rank, of those that have opened their dedicated contexts.
    pub dedicated: Mutex<Vec<Vec<u8>>>,
    start: Instant,
}

impl Modex {
    pub fn check_time(&self) {
        assert!(self.start.elapsed() < LIFETIME, "the job hangs");
    }
}

pub struct Recorder {
    log: Arc<Log>,
    modex: Arc<Modex>,
}

impl Log {
    fn receive(&self, Message { tag, data, from }: Message) -> Result<(), Malformed> {
        if !self.discards.load(Relaxed) {
            self.messages.lock().push(Delivery { tag, bytes: data.to_vec(), from });
        }
        self.received.fetch_add(1, Relaxed);
        self.on_message.get().inspect(|callback| callback());
        Ok(())
    }
}

impl Runtime for Recorder {
    fn address_of(&self, peer: Name) -> Option<Vec<u8>> {
        let addresses = self.modex.addresses.lock();
        addresses.get(peer.rank as usize).or(addresses.last())?.clone()
    }

    fn dedicated_address_of(&self, peer: Name) -> Option<Vec<u8>> {
        self.modex.dedicated.lock().get(peer.rank as usize).cloned()
    }

    fn fail(&self, error: &Error) {
        self.log.errors.lock().push(error.clone());
    }

    fn warn(&self, error: &Error) {
        self.fail(error);
    }

    fn trace(&self, _line: std::fmt::Arguments) {}

    fn phase(&self) -> Phase {
        Phase::Running
    }

    fn tolerates_failures(&self) -> bool {
        false
    }

    /// A flush asks this while it waits, which is the chance to end one that hangs.
    fn yields(&self) -> bool {
        self.modex.check_time();
        true
    }
}

pub struct Rank {
    pub engine: Arc<Engine>,
    pub scope: Scope,
    pub log: Arc<Log>,
}

impl Rank {
    pub fn peer(&self, rank: usize) -> Arc<Peer> {
        self.engine.peer(name(rank)).unwrap()
    }
}

pub struct Job {
    pub ranks: Vec<Rank>,
    pub modex: Arc<Modex>,
}

impl Job {
    /// A job for one thread, over the given `btl_uct_memory_domains`.
    pub fn new(domains: &str, size: usize) -> Self {
        Self::with(domains, size, |_| {})
    }

    pub fn with(domains: &str, size: usize, adjust: impl Fn(&mut Settings)) -> Self {
        let (addresses, dedicated) = Default::default();
        let modex = Arc::new(Modex { addresses, dedicated, start: Instant::now() });
        let open = |rank| {
            let mut settings = Settings {
                name: name(rank),
                host_name: "here".into(),
                lists: Lists { memory_domains: domains.into(), ..Lists::default() },
                ucx_users: Vec::new(),
                threads: false,
                contexts: 0,
                bind_threads: true,
                async_progress: false,
                rings: 16,
                // Each test then has a writer of each kind.
                ring_prefetch: [Prefetch::Hint, Prefetch::Store][rank % 2],
                connection_retry: Duration::from_millis(2),
                peer_timeout: LIFETIME,
                tcp_ports: None,
                failover: true,
                ranks: size,
                local_ranks: size,
                local_rank: rank,
                spans_nodes: false,
            };
            adjust(&mut settings);
            let log = Arc::<Log>::default();
            let runtime = Box::new(Recorder { log: log.clone(), modex: modex.clone() });
            let survey = Survey::new(&settings).unwrap().unwrap();
            // SAFETY: a job is given to several threads only if its settings have them.
            let engine =
                unsafe { Engine::open(runtime, survey, settings, false) }.unwrap().unwrap();
            modex.addresses.lock().push(Some(engine.address()));
            let receiver = log.clone();
            let handler = move |message: Message| receiver.receive(message);
            engine.register_handler(Client::Btl, RunsOn::ProgramThreads, handler);
            Rank { scope: engine.open_scope(), engine: engine.into(), log }
        };
        Self { ranks: (0..size).map(open).collect(), modex }
    }

    /// Progresses the ranks in turn until `is_over`.
    pub fn run_until(&self, mut is_over: impl FnMut() -> bool) {
        while !is_over() {
            self.modex.check_time();
            if self.ranks.iter().map(|rank| rank.engine.progress()).sum::<u32>() == 0 {
                std::thread::yield_now();
            }
        }
    }
}
