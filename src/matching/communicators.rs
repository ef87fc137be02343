//! The communicators of a process, and the messages that each holds.

use super::queues::{Pattern, Posted, Unexpected};
use super::remote::{RemoteId, Remotes};
use crate::proto::wire::matching::{Envelope, Flags};
use crate::proto::wire::{Handle, Name};
use rustc_hash::FxHashMap;
use sha2::{Digest, Sha256};
use zerocopy::{FromBytes, IntoBytes};

/// The ranks that a communicator's messages go to and come from. The helper thread asks too.
pub trait Group: Send {
    fn size(&self) -> usize;
    fn name_of(&self, rank: usize) -> Name;
}

/// A message that no receive has yet.
pub enum Message {
    Eager(Box<[u8]>),
    /// It is coming in pieces, or has come. `inbound` is its number among the transfers.
    Stream {
        inbound: u32,
        len: u64,
    },
    Offer {
        len: u64,
        send: u32,
        flags: Flags,
        handle: Option<Box<Handle>>,
    },
}

impl Message {
    pub fn size(&self) -> usize {
        match *self {
            Self::Eager(ref bytes) => bytes.len(),
            Self::Stream { len, .. } | Self::Offer { len, .. } => len as usize,
        }
    }
}

pub struct Communicator<R> {
    pub context: u64,
    pub rank: u32,
    pub size: usize,
    pub posted: Posted<R>,
    pub unexpected: Unexpected<Message>,
    /// By rank, up to the highest that has been met.
    remotes: Vec<RemoteId>,
    group: Box<dyn Group>,
}

impl<R> Communicator<R> {
    /// [`RemoteId::NONE`] until [`Self::remote`] has met the rank.
    #[inline(always)]
    pub fn known_remote(&self, rank: usize) -> RemoteId {
        self.remotes.get(rank).copied().unwrap_or(RemoteId::NONE)
    }

    /// `rank` is below the size.
    #[inline(always)]
    pub fn remote(&mut self, rank: usize, remotes: &mut Remotes) -> RemoteId {
        match self.known_remote(rank) {
            RemoteId::NONE => self.meet(rank, remotes),
            known => known,
        }
    }

    #[cold]
    fn meet(&mut self, rank: usize, remotes: &mut Remotes) -> RemoteId {
        assert!(rank < self.size, "a communicator of {} ranks has no rank {rank}", self.size);
        self.remotes.resize(self.remotes.len().max(rank + 1), RemoteId::NONE);
        self.remotes[rank] = remotes.named(self.group.name_of(rank));
        self.remotes[rank]
    }
}

/// Each has an *index* in this process, and a *context* that its ranks share. Mostly the two are equal.
pub struct Communicators<R> {
    by_index: Vec<Option<Box<Communicator<R>>>>,
    /// The indexes of those whose contexts differ from them.
    by_context: FxHashMap<u64, usize>,
    /// By context, the messages that have come before their communicator was added.
    early: FxHashMap<u64, Vec<(Envelope, Message)>>,
}

impl<R> Default for Communicators<R> {
    fn default() -> Self {
        let (by_index, by_context, early) = Default::default();
        Self { by_index, by_context, early }
    }
}

impl<R> Communicators<R> {
    /// Returns the messages that have come for it, or `None` if its context is taken.
    pub fn add(
        &mut self,
        (index, context): (usize, u64),
        rank: u32,
        group: Box<dyn Group>,
    ) -> Option<Vec<(Envelope, Message)>> {
        if self.of_context(context).is_some() {
            return None;
        }
        if context != index as u64 {
            self.by_context.insert(context, index);
        }
        let (size, (posted, unexpected, remotes)) = (group.size(), Default::default());
        let new = Communicator { context, rank, size, posted, unexpected, remotes, group };
        self.by_index.resize_with(self.by_index.len().max(index + 1), || None);
        self.by_index[index] = Some(new.into());
        Some(self.early.remove(&context).unwrap_or_default())
    }

    pub fn remove(&mut self, index: usize) -> Option<Box<Communicator<R>>> {
        let removed = self.by_index.get_mut(index)?.take()?;
        self.by_context.remove(&removed.context);
        Some(removed)
    }

    #[inline(always)]
    pub fn of_index(&mut self, index: usize) -> &mut Communicator<R> {
        self.by_index[index].as_deref_mut().expect("the communicator has been added")
    }

    #[inline(always)]
    pub fn of_context(&mut self, context: u64) -> Option<&mut Communicator<R>> {
        let index = match context < self.by_index.len() as u64 {
            true => context as usize,
            false => self.look_up(context)?,
        };
        self.by_index[index].as_deref_mut().filter(|found| found.context == context)
    }

    #[inline(never)]
    fn look_up(&self, context: u64) -> Option<usize> {
        self.by_context.get(&context).copied()
    }

    pub fn keep_early(&mut self, envelope: Envelope, message: Message) {
        self.early.entry(envelope.context).or_default().push((envelope, message));
    }

    /// Removes the oldest unmatched message with this envelope for which `is_it` holds.
    pub fn withdraw(
        &mut self,
        envelope: Envelope,
        is_it: impl Fn(&Message) -> bool,
    ) -> Option<Message> {
        if let Some(communicator) = self.of_context(envelope.context) {
            return communicator.unexpected.cancel(pattern_of(envelope), is_it);
        }
        let early = self.early.get_mut(&envelope.context)?;
        let place = early.iter().position(|(its, message)| *its == envelope && is_it(message))?;
        Some(early.remove(place).1)
    }
}

/// The context for an id of 128 bits. No index equals it.
pub fn context_of(id: [u64; 2]) -> u64 {
    let digest = Sha256::digest(id.as_bytes());
    u64::read_from_prefix(&digest).expect("a digest is longer").0 | 1 << 63
}

#[inline(always)]
pub fn pattern_of(envelope: Envelope) -> Pattern {
    Pattern::new(envelope.source as i32, envelope.tag)
}
