//! One communicator's collectives.

use super::background::Job;
use super::error::Error;
use super::run::{Outcome, Plan, Run};
use super::{Collectives, Library};
use crate::engine::{Counter, Counters};
use crate::mem::{Buffer, BufferMut, Combine, LentMut};
use crate::proto::schedule::{Algorithm, Credits, Position, Task};
use crate::proto::wire::Name;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// The most plans that a sequence keeps.
const PLANS: usize = 256;
/// How often a blocking collective looks at its bank before it lets the library make progress.
const SPINS: u32 = 64;

/// The arguments of a collective that are the same on every rank.
#[derive(Clone, Copy)]
pub struct Call {
    pub algorithm: Algorithm,
    pub root: usize,
    /// The bytes of one rank's contribution.
    pub block: usize,
    pub combine: Option<Combine>,
    /// A code for the operator and the element of a reduction. It is only compared between ranks.
    pub arithmetic: u8,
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

/// Collectives that all ranks start in the same order, and their set of banks. Blocking and
/// non-blocking ones are two sequences, because Open MPI starts non-blocking ones of its own at times
/// that differ from rank to rank.
struct Sequence {
    offset: usize,
    credits: Credits,
    /// By algorithm and root.
    plans: FxHashMap<(Algorithm, usize), Arc<Plan>>,
    counters: Arc<Counters>,
}

/// A team's blocking sequence and its workspace, from the first use on. The caller keeps it, because MPI
/// lets only one thread at a time be in such a collective, and so it needs no lock.
#[derive(Default)]
pub struct BlockingState(Option<(Sequence, Vec<u8>)>);

type Names = Box<dyn Fn(usize) -> Name + Send + Sync>;

pub struct Team {
    number: usize,
    position: Position,
    name_of: Names,
    non_blocking: Mutex<Option<Sequence>>,
}

impl<L: Library> Collectives<L> {
    /// All of its ranks give the same `number`, which none of them is using for another team. `None`
    /// if the number is beyond the settings' teams.
    pub fn join(&self, number: usize, rank: usize, ranks: usize, name_of: Names) -> Option<Team> {
        assert!(rank < ranks && ranks <= self.settings.ranks);
        let position = Position { rank, ranks, root: 0, radix: self.settings.radix };
        let non_blocking = Mutex::default();
        (number < self.settings.teams).then(|| Team { number, position, name_of, non_blocking })
    }

    /// Clears the team's banks for the next team with its number. Every message is waited for, so once
    /// this rank's collectives have ended nothing more can arrive.
    pub fn leave(&self, team: Team, blocking: BlockingState) {
        if blocking.0.is_some() || team.non_blocking.into_inner().is_some() {
            self.transport.arena.clear(self.layout.set(team.number, true), self.layout.team_len());
        }
    }

    /// Whether a collective fits the banks. All ranks answer alike.
    #[inline]
    pub fn takes(&self, team: &Team, algorithm: Algorithm, block: usize) -> bool {
        block.saturating_mul(algorithm.size(team.ranks())) <= self.settings.size_limit
    }

    /// Does a collective that [fits](Self::takes). All input is read before any output is written, so
    /// the two may overlap.
    #[inline]
    pub fn run(
        &self,
        (team, blocking): (&Team, &mut BlockingState),
        call: &Call,
        input: Buffer,
        output: BufferMut,
    ) -> Result<(), Box<Error>> {
        let (sequence, workspace) =
            blocking.0.get_or_insert_with(|| (self.new_sequence(team, true), Vec::new()));
        self.in_next_bank(team, sequence, call, |_, plan, mut run| {
            run.load(&plan.schedule, input, workspace);
            let mut spins = 0;
            loop {
                match run.advance(plan, &self.transport, workspace)? {
                    Outcome::Finished => break,
                    Outcome::AwaitsStore if spins < SPINS => spins += 1,
                    Outcome::AwaitsStore | Outcome::AwaitsService => self.library.progress(),
                }
            }
            run.store(&plan.schedule, workspace, output);
            Ok(())
        })
    }

    /// Starts one, and has read the input when it returns. [`Self::progress`] completes the request.
    pub fn start(
        &self,
        team: &Team,
        call: &Call,
        input: Buffer,
        result: (LentMut, L::Request),
    ) -> Result<(), Box<Error>> {
        let (mut sequence, background) = (team.non_blocking.lock(), &self.background);
        let sequence = sequence.get_or_insert_with(|| self.new_sequence(team, false));
        let (mut result, helper) = (Some(result), self.engine.helper());
        self.in_next_bank(team, sequence, call, |is_the_call, plan, run| {
            let (mut workspace, result) = (Vec::new(), result.take_if(|_| is_the_call));
            run.load(&plan.schedule, input, &mut workspace);
            let job = Job { plan: plan.clone(), run, workspace, result };
            if let (true, Some(helper)) = (background.add(team.number, job), helper) {
                helper.add(background.clone());
            }
            Ok(())
        })
    }

    /// Has `begin` start the call in the next bank. If that bank may still be in use, it first has `begin`
    /// start a barrier, which proves the banks free. The first argument of `begin` says which it is.
    #[inline(always)]
    fn in_next_bank(
        &self,
        team: &Team,
        sequence: &mut Sequence,
        call: &Call,
        mut begin: impl FnMut(bool, &Arc<Plan>, Run) -> Result<(), Box<Error>>,
    ) -> Result<(), Box<Error>> {
        assert!(self.takes(team, call.algorithm, call.block) && call.root < team.ranks());
        sequence.counters.add(Counter::Collectives, 1);
        loop {
            let barrier;
            let (next, generation) = match sequence.credits.take(call.algorithm) {
                Some(generation) => (call, generation),
                None => {
                    let algorithm = self.settings.barrier;
                    barrier = Call { algorithm, root: 0, block: 0, combine: None, arithmetic: 0 };
                    (&barrier, sequence.credits.take(algorithm).expect("a barrier has a credit"))
                }
            };
            let bank = self.layout.bank(sequence.offset, generation);
            let run = Run::new(bank, generation, next.digest(), next.block, next.combine);
            let (key, is_the_call) =
                ((next.algorithm, next.root), next.algorithm == call.algorithm);
            match sequence.plans.get(&key) {
                Some(plan) => begin(is_the_call, plan, run)?,
                None => begin(is_the_call, self.make_plan(team, sequence, key)?, run)?,
            }
            if is_the_call {
                return Ok(());
            }
        }
    }

    #[cold]
    fn new_sequence(&self, team: &Team, is_blocking: bool) -> Sequence {
        Sequence {
            offset: self.layout.set(team.number, is_blocking),
            credits: Credits::new(self.settings.banks),
            plans: FxHashMap::default(),
            counters: self.engine.new_counters(),
        }
    }

    #[cold]
    fn make_plan<'a>(
        &self,
        team: &Team,
        sequence: &'a mut Sequence,
        key @ (algorithm, root): (Algorithm, usize),
    ) -> Result<&'a Arc<Plan>, Error> {
        let schedule = algorithm.schedule(Position { root, ..team.position });
        let partner = |task: &Task| match *task {
            Task::Send { to: rank, blocks, .. } | Task::Wait { from: rank, blocks, .. } => {
                Ok(Some((self.member((team.name_of)(rank))?, blocks.count())))
            }
            Task::Reduce { .. } => Ok(None),
        };
        let partners = schedule.tasks.iter().map(partner).collect::<Result<_, Error>>()?;
        if sequence.plans.len() == PLANS {
            sequence.plans.clear();
        }
        Ok(sequence.plans.entry(key).or_insert(Arc::new(Plan { schedule, partners })))
    }
}

impl Team {
    pub fn ranks(&self) -> usize {
        self.position.ranks
    }
}
