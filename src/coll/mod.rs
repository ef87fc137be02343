//! The client for collectives. A *team* is the ranks of a communicator, which run schedules.
//!
//! Two ranks that a schedule pairs get a *link*, over which each writes into the other's *banks*: by its own
//! stores on a node, and otherwise by a frame or an RDMA write. Long messages between nodes go through the MPI
//! library's own sends and receives instead, which need no copy.

mod background;
mod error;
mod inbox;
mod link;
mod program;
mod run;
mod slot;
mod team;

pub use error::Error;
pub use program::{Envelope, Messages, Token};
pub use run::{Arithmetic, WideFloats};
pub use team::{Sequence, Team};

use crate::engine::{self, Counters, Engine, RunsOn, Scope};
use crate::mem::{Buffer, BufferMut, Lent, LentMut};
use crate::proto::schedule::{Call, Tuning};
use crate::proto::wire::{Client, CollectiveCard, Name};
use background::{Background, Job};
use inbox::Inboxes;
use link::Transport;
use parking_lot::Mutex;
use program::Program;
use run::{Buffers, Outcome, Run};
use rustc_hash::FxHashMap;
use std::cell::Cell;
use std::fmt;
use std::sync::Arc;
use zerocopy::FromZeros;

/// How often a blocking collective looks for its piece before it lets the library make progress.
const SPINS: u32 = 64;
/// The most scratch memory that a thread keeps for its next blocking collective.
const KEPT_SCRATCH: usize = 8 << 20;

/// The same on every rank.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub tuning: Tuning,
    /// Of each inbox.
    pub banks: usize,
    /// The most bytes in one rank's result.
    pub size_limit: Option<usize>,
    /// Communicators are served if their context ids lie below this.
    pub contexts: Option<u64>,
}

impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            tuning: Tuning { radix, barrier, has_neighbour_exchange },
            banks,
            size_limit,
            contexts,
        } = *self;
        write!(f, "radix {radix}, {banks} banks, {barrier:?} barrier")?;
        has_neighbour_exchange.then(|| write!(f, ", neighbour exchange")).transpose()?;
        size_limit.map(|limit| write!(f, ", size limit {limit}")).transpose()?;
        contexts.map_or(Ok(()), |contexts| write!(f, ", {contexts} communicators"))
    }
}

/// What the collectives need from the MPI library.
pub trait Library: Messages {
    /// Names a non-blocking collective until [`Self::complete`].
    type Request: Send + 'static;

    fn name_of(&self, communicator: Token, rank: usize) -> Name;
    /// What a peer published of [`Collectives::card`].
    fn card_of(&self, peer: Name) -> Option<Vec<u8>>;
    /// Makes progress, on the engine and on all else.
    fn progress(&self);
    fn complete(&self, request: Self::Request);
}

/// A long one takes only the pages that are touched.
fn new_scratch(len: usize) -> Result<Vec<u8>, Error> {
    u8::new_vec_zeroed(len).or(Err(Error::Scratch(len)))
}

/// What all teams of a process share.
pub struct Collectives<L: Library> {
    settings: Settings,
    transport: Arc<Transport>,
    /// The node of each process that has been in a team, and whether it has a NIC.
    known: Mutex<FxHashMap<Name, (u64, bool)>>,
    background: Arc<Background<L::Request>>,
    /// Of the RDMA writes.
    scope: Scope,
    counters: Arc<Counters>,
    pub library: L,
    engine: Arc<Engine>,
}

impl<L: Library> Collectives<L> {
    pub fn new(engine: Arc<Engine>, library: L, settings: Settings) -> Self {
        let inboxes = Arc::new(Inboxes::new(settings.banks));
        engine.register_handler(Client::Coll, RunsOn::AnyThread, link::handler(inboxes.clone()));
        let transport = Arc::new(Transport { inboxes, service: engine.service().clone() });
        let background = Arc::new(Background::new(transport.clone(), engine.new_counters()));
        let (scope, counters) = (engine.open_scope(), engine.new_counters());
        Self {
            settings,
            transport,
            known: Mutex::default(),
            background,
            scope,
            counters,
            library,
            engine,
        }
    }

    /// What to publish for peers.
    pub fn card(&self) -> Vec<u8> {
        let (node, has_nic) = (self.engine.node(), self.engine.has_nic());
        CollectiveCard { settings: self.settings.to_string(), node, has_nic }.encode()
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The most memory that one link takes.
    pub fn link_len(&self) -> usize {
        self.transport.inboxes.inbox_len
    }

    fn program(&self) -> Program<'_> {
        Program {
            messages: &self.library,
            engine: &self.engine,
            scope: &self.scope,
            counters: &self.counters,
        }
    }

    /// Does a collective. `buffers` is given the [extents](Call::extents) of the input and the output.
    #[inline]
    pub fn run<'a>(
        &self,
        (team, sequence): (&Team, &mut Sequence),
        (call, arithmetic): (&Call, Option<Arithmetic>),
        buffers: impl FnOnce(usize, usize) -> (Buffer<'a>, BufferMut<'a>),
    ) -> Result<(), Box<Error>> {
        thread_local!(static SCRATCH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });
        let plan = self.plan(team, sequence, call)?;
        let mut scratch = if plan.scratch > 0 { SCRATCH.take() } else { Vec::new() };
        if scratch.len() < plan.scratch {
            scratch = new_scratch(plan.scratch)?;
        }
        let (input, output) = buffers(plan.extents.0, plan.extents.1);
        let buffers = Buffers { input, output, scratch: scratch.as_mut_slice().into() };
        let (mut run, program, mut spins) = (Run::new(plan, arithmetic), self.program(), 0);
        loop {
            // SAFETY: the buffers outlive this loop, which only an error leaves early, and that ends the process.
            match unsafe { run.advance(plan, &buffers, &self.transport, Some(&program)) }? {
                Outcome::Finished => break,
                Outcome::Moved => spins = 0,
                Outcome::AwaitsStore if spins < SPINS => spins += 1,
                // A poll of the other sockets is a system call too, during which the frame would wait.
                Outcome::AwaitsFrame if spins < SPINS => {
                    spins += 1;
                    self.engine.progress_service();
                }
                _ => self.library.progress(),
            }
        }
        if (1..=KEPT_SCRATCH).contains(&scratch.len()) {
            SCRATCH.set(scratch);
        }
        Ok(())
    }

    /// Starts one, after those of its sequence. [`Self::progress`] completes the request.
    pub fn start(
        &self,
        (team, sequence): (&Team, &Mutex<Sequence>),
        (call, arithmetic): (&Call, Option<Arithmetic>),
        buffers: impl FnOnce(usize, usize) -> (Lent, LentMut),
        request: L::Request,
    ) -> Result<(), Box<Error>> {
        let (helper, mut sequence) = (self.engine.helper(), sequence.lock());
        let plan = self.plan(team, &mut sequence, call)?.clone();
        let (run, (input, output)) =
            (Run::new(&plan, arithmetic), buffers(plan.extents.0, plan.extents.1));
        self.background.add(Job {
            scratch: new_scratch(plan.scratch)?,
            plan,
            run,
            input,
            output,
            request,
        });
        drop(sequence);
        if let (true, Some(helper)) = (self.background.begin(&self.program()), helper) {
            helper.add(self.background.clone());
        }
        Ok(())
    }

    /// Completes the non-blocking collectives that have finished, and returns how many.
    #[inline]
    pub fn progress(&self) -> Result<u32, Box<Error>> {
        let mut count = 0;
        while !self.background.is_idle()
            && let Some(request) = self.background.next_finished(&self.program())?
        {
            self.library.complete(request);
            count += 1;
        }
        Ok(count)
    }

    /// A process's node, and whether it has a NIC.
    fn whereabouts(&self, name: Name) -> Result<(u64, bool), Error> {
        if let Some(&known) = self.known.lock().get(&name) {
            return Ok(known);
        }
        let ours = self.settings.to_string();
        let disagree = |theirs| Error::OtherSettings { peer: name, ours: ours.clone(), theirs };
        let card =
            if name == self.engine.name() { Some(self.card()) } else { self.library.card_of(name) };
        let (what, from) = ("card of the collectives", Some(name));
        let CollectiveCard { settings, node, has_nic } =
            CollectiveCard::decode(&card.ok_or_else(|| disagree("off".into()))?)
                .map_err(|why| engine::Error::Malformed { what, from, why })?;
        if settings != ours {
            return Err(disagree(settings));
        }
        self.known.lock().insert(name, (node, has_nic));
        Ok((node, has_nic))
    }
}
