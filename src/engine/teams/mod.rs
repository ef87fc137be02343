//! Collectives: teams of ranks that run schedules in each other's banks.
//!
//! A rank of the same node stores into a bank itself. Any other sends a frame to the bank's service.

mod background;
mod layout;
mod run;
mod team;

pub use layout::TeamSettings;
pub use team::{Call, Team};

use super::{Engine, Fault, Host};
use crate::uct::Mapping;
use crate::wire::{BankCard, Name};
use background::Background;
use layout::Layout;
use parking_lot::Mutex;
use run::{Member, Post};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// The most address space that all banks may take.
const LARGEST_ARENA: usize = 64 << 30;

/// What the collectives need from whoever embeds them, beyond [`Host`].
pub trait TeamHost: Host {
    /// Names a non-blocking collective until [`Self::completed`].
    type Request: Send + 'static;

    /// What a peer published of its banks.
    fn bank_card_of(&self, peer: Name) -> Option<Vec<u8>>;
    /// Makes progress, on the engine and on all else.
    fn idle(&self);
    fn completed(&self, request: Self::Request);
}

/// What all teams of a process share.
pub struct Teams<'a, H: TeamHost> {
    engine: &'a Engine<H>,
    settings: TeamSettings,
    layout: Layout,
    post: Arc<Post>,
    members: Mutex<FxHashMap<Name, Arc<Member>>>,
    background: Arc<Background<H::Request>>,
}

impl<'a, H: TeamHost> Teams<'a, H> {
    pub fn new(engine: &'a Engine<H>, settings: TeamSettings) -> Result<Self, Fault> {
        let layout = Layout::new(&settings);
        let len = layout.team_len() * settings.teams;
        let refuse = |cause: String| Fault::Banks { mib: len.div_ceil(1 << 20), cause };
        if len > LARGEST_ARENA {
            return Err(refuse(format!("the limit is {} MiB", LARGEST_ARENA >> 20)));
        }
        let arena = Arc::new(Mapping::new(len).map_err(|cause| refuse(cause.to_string()))?);
        engine.service.keep_banks(arena.clone());
        let post = Arc::new(Post { arena, service: engine.service.clone() });
        let background = Arc::new(Background::new(post.clone(), engine.lend_counters()));
        Ok(Self { engine, settings, layout, post, members: Mutex::default(), background })
    }

    /// What to publish for peers.
    pub fn card(&self) -> Vec<u8> {
        BankCard { settings: self.settings.to_string(), share: self.post.arena.share() }.encode()
    }

    pub fn settings(&self) -> &TeamSettings {
        &self.settings
    }

    /// The most memory that one team's banks take.
    pub fn team_len(&self) -> usize {
        self.layout.team_len()
    }

    /// Hands back the non-blocking collectives that have finished, and returns how many.
    #[inline]
    pub fn progress(&self) -> Result<u32, Box<Fault>> {
        let mut count = 0;
        while !self.background.is_idle()
            && let Some(job) = self.background.next_finished()?
        {
            if let Some((output, request)) = job.end {
                job.run.store(&job.script.schedule, &job.workspace, output);
                self.engine.shared.host.completed(request);
            }
            count += 1;
        }
        Ok(count)
    }

    fn member(&self, name: Name) -> Result<Arc<Member>, Fault> {
        if let Some(member) = self.members.lock().get(&name) {
            return Ok(member.clone());
        }
        let (engine, ours) = (self.engine, self.settings.to_string());
        let disagree = |theirs| Fault::OtherSettings { peer: name, ours: ours.clone(), theirs };
        let card = engine.shared.host.bank_card_of(name).ok_or_else(|| disagree("off".into()))?;
        let malformed =
            |why| Fault::Malformed { what: "address of the banks", from: Some(name), why };
        let BankCard { settings, share } = BankCard::decode(&card).map_err(malformed)?;
        if settings != ours {
            return Err(disagree(settings));
        }
        let peer = engine.peer(name)?.map_err(|why| Fault::Unreachable { peer: name, why })?;
        let arena = share.filter(|_| engine.shares_memory(&peer)).and_then(|share| {
            let say = |cause: &_| {
                engine
                    .shared
                    .host
                    .trace(format_args!("the banks of {name} are filled by messages: {cause}"))
            };
            Mapping::attach(&share).inspect_err(say).ok()
        });
        if arena.is_none() {
            let card = engine.shared.card_of(name)?.expect("a peer has a card");
            engine.service.link_for_deposits(&peer, &card);
        }
        let member = Arc::new(Member { peer, arena });
        Ok(self.members.lock().entry(name).or_insert(member).clone())
    }
}
