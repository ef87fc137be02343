//! The client for collectives. A *team* is the ranks of a communicator, which run schedules that write
//! into each other's banks.
//!
//! A rank of the same node stores into a bank itself. Any other sends an active message, whose handler
//! may run on the helper thread.

mod background;
mod banks;
mod error;
mod run;
mod team;

pub use banks::Settings;
pub use error::Error;
pub use team::{BlockingState, Call, Team};

use crate::engine::{self, Engine, Message, RunsOn};
use crate::mem::Mapping;
use crate::proto::wire::{BankAddress, BankWrite, Client, Name};
use background::Background;
use banks::BankLayout;
use parking_lot::Mutex;
use run::{Member, Transport};
use rustc_hash::FxHashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;

/// The most address space that all banks may take.
const LARGEST_ARENA: usize = 64 << 30;

/// What the collectives need from the MPI library.
pub trait Library {
    /// Names a non-blocking collective until [`Self::complete`].
    type Request: Send + 'static;

    /// What a peer published of its banks.
    fn bank_address_of(&self, peer: Name) -> Option<Vec<u8>>;
    /// Makes progress, on the engine and on all else.
    fn progress(&self);
    fn complete(&self, request: Self::Request);
}

/// What all teams of a process share.
pub struct Collectives<L: Library> {
    settings: Settings,
    layout: BankLayout,
    transport: Arc<Transport>,
    members: Mutex<FxHashMap<Name, Arc<Member>>>,
    background: Arc<Background<L::Request>>,
    library: L,
    engine: Arc<Engine>,
}

impl<L: Library> Collectives<L> {
    pub fn new(engine: Arc<Engine>, library: L, settings: Settings) -> Result<Self, Error> {
        let layout = BankLayout::new(&settings);
        let len = layout.team_len() * settings.teams;
        let refuse = |cause: String| Error::Banks { mib: len.div_ceil(1 << 20), cause };
        if len > LARGEST_ARENA {
            return Err(refuse(format!("the limit is {} MiB", LARGEST_ARENA >> 20)));
        }
        let arena = Arc::new(Mapping::new(len).map_err(|cause| refuse(cause.to_string()))?);
        let written = arena.clone();
        engine.register_handler(Client::Coll, RunsOn::AnyThread, move |message: Message| {
            let (BankWrite { offset, flag, stamp }, bytes) = BankWrite::decode(message.data, len)?;
            written.buffer().slice(offset as usize, bytes.len()).write(bytes);
            written.word(flag as usize).store(stamp, Release);
            Ok(())
        });
        let transport = Arc::new(Transport { arena, service: engine.service().clone() });
        let background = Arc::new(Background::new(transport.clone(), engine.new_counters()));
        Ok(Self {
            settings,
            layout,
            transport,
            members: Mutex::default(),
            background,
            library,
            engine,
        })
    }

    /// What to publish for peers.
    pub fn address(&self) -> Vec<u8> {
        BankAddress { settings: self.settings.to_string(), share: self.transport.arena.share() }
            .encode()
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn name(&self) -> Name {
        self.engine.name()
    }

    /// The most memory that one team's banks take.
    pub fn team_len(&self) -> usize {
        self.layout.team_len()
    }

    /// Completes the non-blocking collectives that have finished, and returns how many.
    #[inline]
    pub fn progress(&self) -> Result<u32, Box<Error>> {
        let mut count = 0;
        while !self.background.is_idle()
            && let Some(job) = self.background.next_finished()?
        {
            if let Some((output, request)) = job.result {
                job.run.store(&job.plan.schedule, &job.workspace, output.buffer());
                self.library.complete(request);
            }
            count += 1;
        }
        Ok(count)
    }

    fn member(&self, name: Name) -> Result<Arc<Member>, Error> {
        if let Some(member) = self.members.lock().get(&name) {
            return Ok(member.clone());
        }
        let (engine, ours) = (&self.engine, self.settings.to_string());
        let disagree = |theirs| Error::OtherSettings { peer: name, ours: ours.clone(), theirs };
        let address = self.library.bank_address_of(name).ok_or_else(|| disagree("off".into()))?;
        let (what, from) = ("address of the banks", Some(name));
        let BankAddress { settings, share } = BankAddress::decode(&address)
            .map_err(|why| engine::Error::Malformed { what, from, why })?;
        if settings != ours {
            return Err(disagree(settings));
        }
        let peer = engine.peer(name)?;
        let trace = |cause: &_| {
            engine
                .runtime()
                .trace(format_args!("the banks of {name} are filled by messages: {cause}"))
        };
        let share = share.filter(|_| engine.shares_memory(&peer));
        let arena = share.and_then(|share| Mapping::attach(&share).inspect_err(trace).ok());
        if arena.is_none() {
            engine.connect_service(&peer);
        }
        Ok(self.members.lock().entry(name).or_insert(Arc::new(Member { name, arena })).clone())
    }
}
