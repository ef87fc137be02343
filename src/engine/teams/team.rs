//! One communicator's collectives.

use super::background::Job;
use super::run::{Outcome, Run, Script};
use super::{TeamHost, Teams};
use crate::engine::counters::{Counter, Counters};
use crate::engine::guarded::Guarded;
use crate::engine::{Fault, tuning};
use crate::schedule::{Algorithm, Combine, Credits, Seat, Task};
use crate::uct::Span;
use crate::wire::Name;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// The most schedules that a track keeps.
const SCRIPTS: usize = 256;

/// One rank's arguments. Apart from the buffers they are the same on every rank.
#[derive(Clone, Copy)]
pub struct Call {
    pub algorithm: Algorithm,
    pub root: usize,
    /// The bytes of one rank's contribution.
    pub block: usize,
    pub combine: Option<Combine>,
    /// Tells the operator and element from others.
    pub arithmetic: u8,
    /// The input is read before anything is written, so the two may overlap.
    pub input: Span,
    pub output: Span,
}

impl Call {
    #[inline]
    fn digest(&self) -> u32 {
        let parts = [self.algorithm as usize, self.root, self.block, self.arithmetic.into()];
        parts
            .iter()
            .fold(0, |sum, &part| (sum.rotate_left(7) ^ part as u32).wrapping_mul(0x9e37_79b9))
    }
}

/// A sequence of collectives and its banks. Blocking collectives have one and the others another,
/// because the host starts non-blocking ones of its own at times that differ from rank to rank.
struct Track {
    offset: usize,
    credits: Credits,
    scripts: FxHashMap<(Algorithm, usize), Arc<Script>>,
    counters: Arc<Counters>,
}

/// From the first use on, with the workspace.
type Blocking = Option<(Track, Vec<u8>)>;
type Names = Box<dyn Fn(usize) -> Name + Send + Sync>;

pub struct Team<'a, H: TeamHost> {
    teams: &'a Teams<'a, H>,
    number: usize,
    seat: Seat,
    name_of: Names,
    blocking: Guarded<RefCell<Blocking>>,
    other: Mutex<Option<Track>>,
}

impl<'a, H: TeamHost> Team<'a, H> {
    /// All of its ranks give the same `number`, which none of them is using for another team. `None`
    /// if the number is beyond the settings' teams.
    pub fn new(
        teams: &'a Teams<'a, H>,
        number: usize,
        rank: usize,
        ranks: usize,
        name_of: Names,
    ) -> Option<Self> {
        assert!(rank < ranks && ranks <= teams.settings.ranks);
        let seat = Seat { rank, ranks, root: 0, radix: teams.settings.radix };
        let has_threads = teams.engine.threads.load(Relaxed);
        // SAFETY: a track shares only what is `Sync`, and the engine's callers take turns unless it has threads.
        let (blocking, other) =
            (unsafe { Guarded::new(RefCell::default(), has_threads) }, Mutex::default());
        (number < teams.settings.teams).then(|| Self {
            teams,
            number,
            seat,
            name_of,
            blocking,
            other,
        })
    }

    pub fn ranks(&self) -> usize {
        self.seat.ranks
    }

    /// Whether a collective fits the banks. All ranks answer alike.
    #[inline]
    pub fn takes(&self, algorithm: Algorithm, block: usize) -> bool {
        block.saturating_mul(algorithm.size(self.seat.ranks)) <= self.teams.settings.size_limit
    }

    /// Does a collective that the team [takes](Self::takes).
    #[inline]
    pub fn run(&self, call: &Call) -> Result<(), Box<Fault>> {
        self.blocking.with(|blocking| self.run_on(&mut blocking.borrow_mut(), call))
    }

    #[inline]
    fn run_on(&self, blocking: &mut Blocking, call: &Call) -> Result<(), Box<Fault>> {
        let (track, workspace) = blocking.get_or_insert_with(|| (self.new_track(true), Vec::new()));
        track.counters.add(Counter::Collectives, 1);
        self.with_credit(track, call, |call, script, mut run| {
            run.load(&script.schedule, call.input, workspace);
            let mut spins = 0;
            loop {
                match run.advance(script, &self.teams.post, workspace)? {
                    Outcome::Finished => break,
                    Outcome::AwaitsStore if spins < tuning::BANK_SPINS => spins += 1,
                    Outcome::AwaitsStore | Outcome::AwaitsService => {
                        self.teams.engine.shared.host.idle()
                    }
                }
            }
            run.store(&script.schedule, workspace, call.output);
            Ok(())
        })
    }

    /// Starts one. The host hears of its end from [`Teams::progress`].
    pub fn start(&self, call: &Call, request: H::Request) -> Result<(), Box<Fault>> {
        let (mut held, background) = (self.other.lock(), &self.teams.background);
        let track = held.get_or_insert_with(|| self.new_track(false));
        track.counters.add(Counter::Collectives, 1);
        let (mut end, helper) = (Some((call.output, request)), self.teams.engine.helper());
        self.with_credit(track, call, |own, script, run| {
            let mut workspace = Vec::new();
            run.load(&script.schedule, own.input, &mut workspace);
            let end = end.take_if(|_| own.algorithm == call.algorithm);
            let needs_helper =
                background.add(self.number, Job { script: script.clone(), run, workspace, end });
            if let Some(helper) = helper.filter(|_| needs_helper) {
                helper.remind(background.clone());
            }
            Ok(())
        })
    }

    /// Posts a call in the next bank, after a barrier if that takes the last credit.
    #[inline(always)]
    fn with_credit(
        &self,
        track: &mut Track,
        call: &Call,
        mut post: impl FnMut(&Call, &Arc<Script>, Run) -> Result<(), Box<Fault>>,
    ) -> Result<(), Box<Fault>> {
        assert!(self.takes(call.algorithm, call.block) && call.root < self.seat.ranks);
        loop {
            let barrier;
            let (next, generation) = match track.credits.take(call.algorithm) {
                Some(generation) => (call, generation),
                None => {
                    let algorithm = self.teams.settings.barrier;
                    barrier = Call { algorithm, root: 0, block: 0, arithmetic: 0, ..*call };
                    (&barrier, track.credits.take(algorithm).expect("a barrier has a credit"))
                }
            };
            let bank = self.teams.layout.bank(track.offset, generation);
            let run = Run::new(bank, generation, next.digest(), next.block, next.combine);
            let key = (next.algorithm, next.root);
            match track.scripts.get(&key) {
                Some(script) => post(next, script, run)?,
                None => post(next, self.write_script(track, key)?, run)?,
            }
            if next.algorithm == call.algorithm {
                return Ok(());
            }
        }
    }

    #[cold]
    fn new_track(&self, is_blocking: bool) -> Track {
        let Teams { layout, settings, engine, .. } = self.teams;
        Track {
            offset: layout.track(self.number, is_blocking),
            credits: Credits::new(settings.banks),
            scripts: FxHashMap::default(),
            counters: engine.lend_counters(),
        }
    }

    #[cold]
    fn write_script<'t>(
        &self,
        track: &'t mut Track,
        key: (Algorithm, usize),
    ) -> Result<&'t Arc<Script>, Fault> {
        let schedule = key.0.schedule(Seat { root: key.1, ..self.seat });
        let party = |task: &Task| match *task {
            Task::Send { to: rank, blocks, .. } | Task::Wait { from: rank, blocks, .. } => {
                Ok(Some((self.teams.member((self.name_of)(rank))?, blocks.count())))
            }
            Task::Reduce { .. } => Ok(None),
        };
        let parties = schedule.tasks.iter().map(party).collect::<Result<_, Fault>>()?;
        if track.scripts.len() == SCRIPTS {
            track.scripts.clear();
        }
        Ok(track.scripts.entry(key).or_insert(Arc::new(Script { schedule, parties })))
    }
}

/// Every message has a wait, so once this rank's collectives have ended nothing more can arrive.
impl<H: TeamHost> Drop for Team<'_, H> {
    fn drop(&mut self) {
        if self.blocking.with(|blocking| blocking.borrow().is_some())
            || self.other.get_mut().is_some()
        {
            let Teams { layout, post, .. } = self.teams;
            post.arena.clear(layout.track(self.number, true), layout.team_len());
        }
    }
}
