//! Several engines in one process, on real UCT, under a host that records what it is told.

use btl_uct::engine::{Engine, Error, Host, Peer, Phase, Settings, Survey};
use btl_uct::proto::select::Lists;
use btl_uct::proto::wire::Name;
use btl_uct::uct::Prefetch;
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
    pub faults: Mutex<Vec<Error>>,
}

pub struct Modex {
    /// By rank. Ranks past the end share the last card.
    pub cards: Mutex<Vec<Option<Vec<u8>>>>,
    start: Instant,
}

impl Modex {
    fn check_time(&self) {
        assert!(self.start.elapsed() < LIFETIME, "the job hangs");
    }
}

pub struct Recorder {
    log: Arc<Log>,
    modex: Arc<Modex>,
}

impl Host for Recorder {
    type Sent = ();
    type Done = ();
    type Local = ();

    fn deliver(&self, tag: u8, message: &[u8], from: Option<Name>) {
        if !self.log.discards.load(Relaxed) {
            self.log.messages.lock().push(Delivery { tag, bytes: message.to_vec(), from });
        }
        self.log.received.fetch_add(1, Relaxed);
        self.log.on_message.get().inspect(|callback| callback());
    }

    fn sent(&self, (): &(), (): (), lost: bool) {
        self.log.sent.fetch_add(usize::from(!lost), Relaxed);
    }

    fn done(&self, (): ()) {
        self.log.done.fetch_add(1, Relaxed);
    }

    fn card_of(&self, peer: Name) -> Option<Vec<u8>> {
        let cards = self.modex.cards.lock();
        cards.get(peer.rank as usize).or(cards.last())?.clone()
    }

    fn fail(&self, fault: &Error, _stranded: bool) {
        self.log.faults.lock().push(fault.clone());
    }

    fn warn(&self, fault: &Error) {
        self.fail(fault, false);
    }

    fn trace(&self, _line: std::fmt::Arguments) {}

    fn phase(&self) -> Phase {
        Phase::Running
    }

    /// A flush asks this while it waits, which is the chance to end one that hangs.
    fn yields(&self) -> bool {
        self.modex.check_time();
        true
    }
}

pub struct Rank {
    pub engine: Engine<Recorder>,
    pub log: Arc<Log>,
}

impl Rank {
    pub fn peer(&self, rank: usize) -> Arc<Peer> {
        self.engine.peer(name(rank)).unwrap().unwrap()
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
        let modex = Arc::new(Modex { cards: Mutex::default(), start: Instant::now() });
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
                local_ranks: size,
                spans_nodes: false,
            };
            adjust(&mut settings);
            let log = Arc::<Log>::default();
            let host = Recorder { log: log.clone(), modex: modex.clone() };
            let survey = Survey::new(&settings).unwrap().unwrap();
            // SAFETY: a job is given to several threads only if its settings have them.
            let engine = unsafe { Engine::open(host, survey, settings, false) }.unwrap().unwrap();
            modex.cards.lock().push(Some(engine.card()));
            Rank { engine, log }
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
