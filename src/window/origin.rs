//! A window as its origin sees it: its ranks, its epoch, and how a call gets at them and waits.

use super::client::Windows;
use super::epoch::Epoch;
use super::error::{Error, Result};
use super::exposure::Exposure;
use super::memory::Memory;
use super::target::{Gate, Target};
use crate::engine::{Context, Local, Registration};
use crate::proto::wire::window::{Lock, Offer};
use crate::proto::wire::{Handle, KEY_BYTES, MAX_RAILS, Name};
use slab::Slab;
use std::num::NonZero;
use std::sync::Arc;

/// A wait lets the MPI library make progress once in this many empty polls.
const LIBRARY_EVERY: u32 = 64;

pub struct Window {
    pub(super) state: Local<State>,
    pub(super) client: Arc<Windows>,
    pub(super) own: Arc<Exposure>,
    pub(super) registration: Box<Registration>,
    pub(super) rank: usize,
    pub(super) ranks: usize,
    pub(super) is_dynamic: bool,
    /// Whether every rank can map every part, so that no access needs a service.
    pub(super) is_all_mapped: bool,
}

#[derive(Default)]
pub struct State {
    pub epoch: Epoch,
    pub members: Members,
    /// The targets whose gates are not closed.
    pub active: Vec<usize>,
    /// The origins of the exposure epoch, and how many completes end it, with those of earlier ones.
    pub posted: Vec<usize>,
    pub completes: u64,
    pub barriers: u64,
    /// Counts the calls that had nothing to wait for.
    pub quick_calls: u32,
}

/// The window's ranks. Each takes 32 bytes, and 8 more for each RDMA device.
#[derive(Default)]
pub struct Members {
    all: Vec<Member>,
    /// As many for each rank.
    keys: Vec<[u8; KEY_BYTES]>,
}

enum Member {
    Untouched(Untouched),
    /// Its number among the targets.
    Touched(usize),
}

#[derive(Clone, Copy)]
struct Untouched {
    name: Name,
    base: u64,
    len: [u8; 6],
    flags: u8,
    key_mask: u8,
    region: u32,
    unit: NonZero<u32>,
}

const _: () = assert!(size_of::<Member>() + MAX_RAILS * KEY_BYTES <= 64);

impl Members {
    /// Fails if a rank has not made its part.
    pub fn of(offers: &[Offer]) -> Result<Self> {
        let slots = offers.iter().fold(0, |all, offer| all | offer.handle.key_mask);
        let slots = MAX_RAILS.min((u16::BITS - slots.leading_zeros()) as usize);
        let mut members = Self {
            all: Vec::with_capacity(offers.len()),
            keys: Vec::with_capacity(offers.len() * slots),
        };
        for (index, &Offer { job, rank, handle, unit, flags, .. }) in offers.iter().enumerate() {
            members.keys.extend(&handle.keys[..slots]);
            members.all.push(Member::Untouched(Untouched {
                name: Name { job, rank },
                base: handle.base,
                len: *handle.len.to_le_bytes().first_chunk().expect("it has 8"),
                flags: flags as u8,
                key_mask: handle.key_mask as u8,
                region: handle.region,
                unit: NonZero::new(unit).ok_or(Error::NotMade(index))?,
            }));
        }
        Ok(members)
    }

    pub fn touched(&self) -> impl Iterator<Item = usize> {
        (0..self.all.len()).filter_map(|rank| self.number_of(rank))
    }

    /// `None` if it has not been touched.
    #[inline(always)]
    pub fn number_of(&self, rank: usize) -> Option<usize> {
        match self.all.get(rank) {
            Some(&Member::Touched(number)) => Some(number),
            _ => None,
        }
    }

    fn handle(&self, rank: usize, member: Untouched) -> Handle {
        let (slots, mut len) = (self.keys.len() / self.all.len(), [0; 8]);
        len[..member.len.len()].copy_from_slice(&member.len);
        let Untouched { base, region, key_mask, .. } = member;
        let (len, key_mask) = (u64::from_le_bytes(len), key_mask.into());
        let mut handle = Handle { base, len, region, key_mask, ..Handle::NONE };
        handle.keys[..slots].copy_from_slice(&self.keys[rank * slots..][..slots]);
        handle
    }
}

/// A call's hold on its window. Other threads' calls and all replies wait meanwhile.
pub struct Locked<'a> {
    pub window: &'a Window,
    pub context: &'a Context,
    pub state: &'a mut State,
    pub targets: &'a mut Slab<Target>,
}

impl Window {
    #[inline(always)]
    pub(super) fn locked<R>(&self, work: impl FnOnce(&mut Locked) -> R) -> R {
        self.client.engine.with_first_context(
            #[inline(always)]
            |context| {
                let state = &mut *self.state.borrow_mut(context.held());
                let targets = &mut *self.client.targets.borrow_mut(context.held());
                work(&mut Locked { window: self, context, state, targets })
            },
        )
    }

    /// Repeats `step` until it is done or fails, with progress in between.
    #[inline]
    pub(super) fn wait(&self, mut step: impl FnMut(&mut Locked) -> Result<bool>) -> Result {
        let mut step = || self.locked(&mut step);
        if step()? { Ok(()) } else { self.keep_waiting(&mut step) }
    }

    #[inline(never)]
    fn keep_waiting(&self, step: &mut dyn FnMut() -> Result<bool>) -> Result {
        let Windows { engine, library, .. } = &*self.client;
        let (_watch, mut polls, mut outcome) = (engine.watch_losses(), 0u32, Ok(false));
        engine.wait(|| {
            polls = polls.wrapping_add(1);
            let count = engine.progress();
            if polls.is_multiple_of(LIBRARY_EVERY) {
                library.progress();
            }
            outcome = step();
            (count, !matches!(outcome, Ok(false)))
        });
        outcome.map(drop)
    }

    /// For a call that had nothing to wait for, and that the program may be spinning on. `count` is how
    /// many there have been.
    #[inline(always)]
    pub(super) fn keep_moving(&self, count: u32) {
        if count.is_multiple_of(LIBRARY_EVERY) {
            self.client.library.progress();
        } else if !self.is_all_mapped {
            self.client.engine.progress();
        }
    }

    pub(super) fn open_gate(&self, number: usize) -> Result {
        self.wait(|locked| locked.targets[number].open_gate(locked.context, &self.own))
    }

    pub fn client(&self) -> &Windows {
        &self.client
    }
}

impl Locked<'_> {
    /// A rank's number among the targets.
    #[inline(always)]
    pub fn touch(&mut self, rank: usize) -> Result<usize> {
        self.state.members.number_of(rank).map_or_else(|| self.add_target(rank), Ok)
    }

    /// The same for an operation, which needs an epoch.
    #[inline(always)]
    pub fn admit(&mut self, rank: usize) -> Result<usize> {
        let number = self.touch(rank)?;
        if self.targets[number].gate == Gate::Closed {
            let lock = self.state.epoch.admit(rank)?.then_some(Lock::Shared);
            self.begin_epoch(number, lock);
        }
        Ok(number)
    }

    #[inline]
    pub fn begin_epoch(&mut self, number: usize, lock: Option<Lock>) {
        self.targets[number].begin_epoch(lock);
        self.state.active.push(number);
    }

    #[inline(always)]
    pub fn count_quick_call(&mut self) -> u32 {
        self.state.quick_calls = self.state.quick_calls.wrapping_add(1);
        self.state.quick_calls
    }

    #[cold]
    fn add_target(&mut self, rank: usize) -> Result<usize> {
        let (window, members) = (self.window, &mut self.state.members);
        let Some(&Member::Untouched(member)) = members.all.get(rank) else {
            return Error::Rank { rank: rank as isize, ranks: window.ranks }.raise();
        };
        let (engine, handle) = (&window.client.engine, members.handle(rank, member));
        let (peer, flags) = (engine.peer(member.name)?, u32::from(member.flags));
        // If a neighbour's part cannot be mapped, its service takes the same locks for us.
        let map = || {
            let arena = *window.client.arenas.lock().get(&member.name)?;
            let memory = Memory::map(&arena, handle.base, handle.len as usize);
            let trace = |cause: &_| {
                engine
                    .runtime()
                    .trace(format_args!("cannot map a window of {}: {cause}", peer.name))
            };
            memory.inspect_err(trace).ok().map(Arc::new)
        };
        let memory = match rank == window.rank {
            true => Some(window.own.memory.clone()),
            false => {
                (flags & Offer::MAPPABLE != 0 && engine.shares_memory(&peer)).then(map).flatten()
            }
        };
        let number = self.targets.vacant_key();
        let mut target = Target::new(number, rank, peer, handle, member.unit.get() as isize);
        (target.memory, target.has_native_atomics) = (memory, flags & Offer::NATIVE_ATOMICS != 0);
        members.all[rank] = Member::Touched(number);
        Ok(self.targets.insert(target))
    }
}
