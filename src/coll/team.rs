//! One communicator: where its ranks are, and the plans and links of its collectives.

use super::error::Error;
use super::inbox::LONGEST_PIECE;
use super::link::{DIGEST_BITS, Link};
use super::run::{Plan, SequenceId, Way};
use super::{Collectives, Envelope, Library, Token};
use crate::engine::Counter;
use crate::proto::schedule::{Call, Kind, Pass, Placement, Position, Task};
use crate::proto::wire::LinkKey;
use once_cell::sync::OnceCell;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The most plans that a sequence keeps.
const PLANS: usize = 64;
/// Between nodes, messages up to the first length are frames, and up to the second RDMA writes if all ranks
/// have a NIC. Longer ones are the library's.
const LONGEST_FRAME: usize = 8 << 10;
const LONGEST_WRITE: usize = 64 << 10;
/// If a rank had a link to each of its node, their banks would take at most this much, down to [`SHORTEST_PIECE`].
const BANKS_FOR_A_NODE: usize = 4 << 20;
const SHORTEST_PIECE: usize = 4 << 10;
/// A short broadcast or reduce is cut this fine, so that the receiver copies while the sender does. In an
/// exchange both are busy anyway.
const FEWEST_PIECES: usize = 4;

pub struct Team {
    communicator: Token,
    /// The same on all of its ranks, and different from that of any other team that two of them are in.
    context: u64,
    rank: usize,
    ranks: usize,
    /// From the first use on: the ranks' nodes, and whether all have a NIC.
    whereabouts: OnceCell<(Placement, bool)>,
    sequences: AtomicU64,
}

/// Collectives that all ranks start in the same order, with links of their own. Blocking and non-blocking ones
/// are two sequences, because Open MPI starts non-blocking ones of its own at times that differ from rank to
/// rank. Each persistent one is a further sequence, because ranks may start those in any order.
pub struct Sequence {
    number: u64,
    /// By rank, and by whether it is for a NIC.
    links: FxHashMap<(usize, bool), Arc<Link>>,
    plans: FxHashMap<Call, Arc<Plan>>,
    last: Option<(Call, Arc<Plan>)>,
}

impl Team {
    pub fn new(communicator: Token, context: u64, rank: usize, ranks: usize) -> Self {
        assert!(rank < ranks && ranks > 1);
        Self {
            communicator,
            context,
            rank,
            ranks,
            whereabouts: OnceCell::new(),
            sequences: 0.into(),
        }
    }

    pub fn ranks(&self) -> usize {
        self.ranks
    }

    /// All ranks add their sequences in the same order. One takes no memory until it is used.
    pub fn add_sequence(&self) -> Sequence {
        let (links, plans, last) = Default::default();
        Sequence { number: self.sequences.fetch_add(1, Relaxed), links, plans, last }
    }
}

impl<L: Library> Collectives<L> {
    #[inline]
    pub(super) fn plan<'a>(
        &self,
        team: &Team,
        sequence: &'a mut Sequence,
        call: &Call,
    ) -> Result<&'a Arc<Plan>, Box<Error>> {
        self.counters.add_among(self.engine.is_locking(), Counter::Collectives, 1);
        if sequence.last.as_ref().is_none_or(|(last, _)| last != call) {
            self.find_plan(team, sequence, call)?;
        }
        Ok(&sequence.last.as_ref().expect("it was found").1)
    }

    #[inline(never)]
    fn find_plan(
        &self,
        team: &Team,
        sequence: &mut Sequence,
        call: &Call,
    ) -> Result<(), Box<Error>> {
        let plan = match sequence.plans.get(call) {
            Some(plan) => plan.clone(),
            None => {
                let plan = Arc::new(self.make_plan(team, sequence, call)?);
                if sequence.plans.len() == PLANS {
                    sequence.plans.clear();
                }
                sequence.plans.entry(call.clone()).or_insert(plan).clone()
            }
        };
        sequence.last = Some((call.clone(), plan));
        Ok(())
    }

    fn locate<'a>(&self, team: &'a Team) -> Result<&'a (Placement, bool), Error> {
        team.whereabouts.get_or_try_init(|| {
            let all = (0..team.ranks)
                .map(|rank| self.whereabouts(self.library.name_of(team.communicator, rank)));
            let all = all.collect::<Result<Vec<_>, _>>()?;
            Ok((
                Placement::new(all.iter().map(|&(node, _)| node)),
                all.iter().all(|&(_, has_nic)| has_nic),
            ))
        })
    }

    #[cold]
    fn make_plan(&self, team: &Team, sequence: &mut Sequence, call: &Call) -> Result<Plan, Error> {
        assert!(call.root < team.ranks);
        let position = Position {
            rank: team.rank,
            placement: &self.locate(team)?.0,
            tuning: self.settings.tuning,
        };
        let mut passes = Vec::new();
        for Pass { schedule, len, count } in call.passes(position) {
            let schedule =
                schedule.route(|rank, len| self.way(team, sequence, rank, (len, call)))?;
            passes.push(Pass { schedule, len, count });
        }
        let schedules = || passes.iter().map(|pass| &pass.schedule);
        let staged = schedules()
            .flat_map(|schedule| &schedule.steps)
            .flat_map(|step| &step.tasks)
            .map(|task| match task {
                Task::Reduce { from: Way::Library { .. }, into, .. } => into.len,
                _ => 0,
            });
        let staging = schedules().map(|schedule| schedule.scratch).max().unwrap_or(0);
        let scratch = staging + staged.max().unwrap_or(0);
        let digest = FxBuildHasher.hash_one((call.kind, call.root, call.len, &call.lens))
            >> (u64::BITS - DIGEST_BITS);
        let (extents, is_long) =
            (call.extents(team.rank, team.ranks), call.total(team.ranks) > LONGEST_PIECE);
        Ok(Plan {
            passes,
            extents,
            scratch,
            staging,
            digest,
            is_long,
            sequence: SequenceId(team.communicator, sequence.number),
        })
    }

    /// How a message of `len` bytes travels. Both of its ends find the same.
    fn way(
        &self,
        team: &Team,
        sequence: &mut Sequence,
        rank: usize,
        (len, call): (usize, &Call),
    ) -> Result<Way, Error> {
        let (placement, has_nics) = self.locate(team)?;
        let (is_near, name) = (
            placement.node_of(rank) == placement.node_of(team.rank),
            self.library.name_of(team.communicator, rank),
        );
        let is_for_nic = !is_near && len > LONGEST_FRAME;
        // An all-to-all would lock banks for every rank.
        if is_for_nic && !(*has_nics && len <= LONGEST_WRITE && call.kind != Kind::Alltoall) {
            return Ok(Way::Library {
                envelope: Envelope {
                    communicator: team.communicator,
                    rank,
                    sequence: sequence.number,
                },
                name,
            });
        }
        let link = match sequence.links.get(&(rank, is_for_nic)) {
            Some(link) => link.clone(),
            None => {
                let share = BANKS_FOR_A_NODE / (self.settings.banks * placement.largest);
                let bank = match (is_near, is_for_nic) {
                    (true, _) => 1 << share.max(SHORTEST_PIECE).ilog2(),
                    (false, true) => LONGEST_PIECE,
                    (false, false) => LONGEST_FRAME,
                };
                let key = LinkKey {
                    from: self.engine.name(),
                    context: team.context,
                    number: 2 * sequence.number + u64::from(is_for_nic),
                };
                let (peer, banks) = (self.engine.peer(name)?, self.transport.inboxes.banks(bank));
                let link = Arc::new(Link::open(
                    &self.engine,
                    &self.transport,
                    (peer, key),
                    banks,
                    is_for_nic,
                )?);
                sequence.links.entry((rank, is_for_nic)).or_insert(link).clone()
            }
        };
        let finest = if is_near && matches!(call.kind, Kind::Broadcast | Kind::Reduce) {
            (len / FEWEST_PIECES).next_multiple_of(64).max(2 * SHORTEST_PIECE)
        } else {
            usize::MAX
        };
        let piece = link.banks.len.min(finest);
        Ok(Way::Banks { link, piece: piece - piece % call.element })
    }
}
