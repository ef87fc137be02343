//! What a process keeps of a window as an origin: its epoch, and its ranks.

use super::epoch::Epoch;
use super::error::{Error, Result};
use super::target::Target;
use crate::proto::wire::window::Offer;
use crate::proto::wire::{Handle, KEY_BYTES, MAX_RAILS, Name};
use std::num::NonZero;
use std::ops::{Index, IndexMut};
use zerocopy::FromZeros;

#[derive(Default)]
pub struct State {
    pub epoch: Epoch,
    pub targets: Members,
    /// The ranks whose gates are not closed.
    pub active: Vec<usize>,
    /// The origins that have yet to complete the exposure epoch, and the loss of one that never will.
    pub posted: Vec<usize>,
    pub lost_origin: Option<Box<Error>>,
    pub barriers: u64,
    /// Counts the calls that had nothing to wait for.
    pub quick_calls: u32,
}

/// The window's ranks. Each takes 32 bytes, and 8 more for each RDMA device.
#[derive(Default)]
pub struct Members {
    all: Vec<Member>,
    /// The remote keys of each rank in turn. All ranks have the same number of places.
    keys: Vec<[u8; KEY_BYTES]>,
}

enum Member {
    Untouched(Untouched),
    Touched(Box<Target>),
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

const _: () = assert!(size_of::<Member>() == 32 && MAX_RAILS <= u8::BITS as usize);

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

    /// `None` if it has not been touched.
    #[inline(always)]
    pub fn get_mut(&mut self, rank: usize) -> Option<&mut Target> {
        match self.all.get_mut(rank) {
            Some(Member::Touched(target)) => Some(target),
            _ => None,
        }
    }

    /// What an untouched rank has offered, as far as it is kept.
    pub fn offer(&self, rank: usize) -> Option<Offer> {
        let &Member::Untouched(Untouched { name, base, len, flags, key_mask, region, unit }) =
            self.all.get(rank)?
        else {
            return None;
        };
        let (slots, mut wide) = (self.keys.len() / self.all.len(), [0; 8]);
        wide[..len.len()].copy_from_slice(&len);
        let (len, key_mask) = (u64::from_le_bytes(wide), key_mask.into());
        let mut handle = Handle { base, len, region, key_mask, ..Handle::NONE };
        handle.keys[..slots].copy_from_slice(&self.keys[rank * slots..][..slots]);
        let (Name { job, rank }, unit, flags) = (name, unit.get(), flags.into());
        Some(Offer { job, rank, handle, unit, flags, ..Offer::new_zeroed() })
    }

    pub fn names(&self) -> impl Iterator<Item = Name> {
        self.all.iter().map(|member| match member {
            Member::Untouched(member) => member.name,
            Member::Touched(target) => target.peer.name,
        })
    }

    pub fn insert(&mut self, target: Target) {
        let rank = target.rank;
        self.all[rank] = Member::Touched(target.into());
    }

    pub fn into_targets(self) -> impl Iterator<Item = Box<Target>> {
        self.all.into_iter().filter_map(|member| match member {
            Member::Touched(target) => Some(target),
            Member::Untouched(_) => None,
        })
    }
}

/// For a rank that has been touched.
impl Index<usize> for Members {
    type Output = Target;

    #[inline(always)]
    fn index(&self, rank: usize) -> &Target {
        let Member::Touched(target) = &self.all[rank] else { unreachable!("it was touched") };
        target
    }
}

impl IndexMut<usize> for Members {
    #[inline(always)]
    fn index_mut(&mut self, rank: usize) -> &mut Target {
        self.get_mut(rank).expect("it was touched")
    }
}
