//! The symmetric segments, and where each PE keeps its copy of them.

use super::ShmemHost;
use crate::abi::host::{self, Ompi};
use crate::abi::{engine, lifetime, report};
use crate::engine::{Fault, Mapping, Operation, Peer, Purpose, Registration, Transfer};
use crate::uct::Span;
use crate::wire::{Name, SegmentKey};
use std::ffi::{c_int, c_void};
use std::sync::{Arc, OnceLock};

pub struct Space {
    segments: Vec<Segment>,
    peers: Box<[OnceLock<Arc<Peer>>]>,
    pub me: Name,
    pub host: ShmemHost,
}

struct Segment {
    span: Span,
    /// By PE.
    copies: Box<[Replica]>,
    packed_key: Vec<u8>,
    registration: Option<Box<Registration>>,
    _shared: Option<Mapping>,
}

#[derive(Default)]
struct Replica {
    /// Where it lies in this process, if it can be mapped.
    near: OnceLock<Option<(Span, Option<Mapping>)>>,
    key: OnceLock<Box<SegmentKey>>,
}

/// A symmetric range on one PE.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    segment: &'a Segment,
    offset: usize,
    len: usize,
    pub pe: usize,
}

impl Space {
    pub fn new(me: Name, pes: usize, host: ShmemHost) -> Self {
        Self { segments: Vec::new(), peers: (0..pes).map(|_| OnceLock::new()).collect(), me, host }
    }

    pub fn pes(&self) -> usize {
        self.peers.len()
    }

    /// Returns the segment's packed key. The first is the heap, which becomes shared memory.
    ///
    /// # Safety
    /// `span` stays valid until [`Self::withdraw`]. If it is the first, it is whole, unused pages.
    pub unsafe fn add(&mut self, span: Span) -> &[u8] {
        let is_shared = self.segments.is_empty() && engine().has_neighbours();
        // SAFETY: from the caller.
        let shared = is_shared.then(|| unsafe { Mapping::replace(span) }).and_then(|shared| {
            let say = |cause: &_| report::print(format_args!("the heap stays private: {cause}"));
            shared.inspect_err(say).ok()
        });
        let registration = engine().register(span, Purpose::Window).unwrap_or_else(|| host::stop());
        let share = shared.as_ref().and_then(Mapping::share);
        let key = SegmentKey { handle: registration.handle, share };
        let mut copies: Box<[Replica]> = (0..self.pes()).map(|_| Replica::default()).collect();
        copies[self.me.rank as usize] =
            Replica { near: Some((span, None)).into(), key: Box::new(key).into() };
        let (packed_key, registration) = (key.encode(), Some(registration));
        self.segments.push(Segment { span, copies, packed_key, registration, _shared: shared });
        &self.segments[self.segments.len() - 1].packed_key
    }

    /// The segment that starts at `start` is symmetric no more.
    pub fn withdraw(&mut self, start: u64) {
        for segment in self.segments.iter_mut().filter(|segment| segment.span.address() == start) {
            segment.span = Span::EMPTY;
            segment.registration.take().into_iter().for_each(|held| engine().deregister(held));
        }
    }

    pub fn learn(&self, segment: usize, pe: usize, packed_key: &[u8]) {
        let from = Some(self.name(pe));
        let key = SegmentKey::decode(packed_key).unwrap_or_else(|why| {
            host::give_up(&Fault::Malformed { what: "key of a symmetric segment", from, why })
        });
        self.segments[segment].copies[pe].key.get_or_init(|| key.into());
    }

    /// Stops the job unless the PE exists. `what` names the call if the stack does not.
    #[inline(always)]
    pub fn pe(&self, what: &str, pe: c_int) -> usize {
        if pe as usize >= self.pes() {
            self.refuse(
                what,
                format_args!("PE {pe} does not exist; the PEs are 0 to {}", self.pes() - 1),
            );
        }
        pe as usize
    }

    /// Stops the job unless the PE exists and the range is symmetric.
    #[inline(always)]
    pub fn place(&self, what: &str, address: *const c_void, len: usize, pe: c_int) -> Place<'_> {
        let pe = self.pe(what, pe);
        for segment in &self.segments {
            let offset = address.addr().wrapping_sub(segment.span.as_ptr().addr());
            if offset < segment.span.len() && len <= segment.span.len() - offset {
                return Place { segment, offset, len, pe };
            }
        }
        self.refuse(
            what,
            format_args!(
                "the {len} bytes at {address:p} are not symmetric.\n\
                 Use memory from shmem_malloc, or a global or static variable of the executable"
            ),
        )
    }

    #[cold]
    pub fn refuse(&self, what: &str, why: std::fmt::Arguments) -> ! {
        // SAFETY: the shim returns a C string or null.
        let call = unsafe { lifetime::text((self.host.name_call)()) };
        let call = if call.is_empty() { what.into() } else { call };
        host::give_up(&Fault::Call { call, why: why.to_string() })
    }

    /// The place's bytes, if they are mapped into this process.
    #[inline(always)]
    pub fn near(&self, place: Place) -> Option<Span> {
        let near = place.segment.copies[place.pe].near.get_or_init(|| self.map(place));
        let (whole, _) = near.as_ref()?;
        Some(whole.slice(place.offset, place.len))
    }

    #[cold]
    fn map(&self, place: Place) -> Option<(Span, Option<Mapping>)> {
        let share = self.key(place).share.filter(|share| {
            share.len == place.segment.span.len() as u64
                && engine().shares_memory(self.peer(place.pe))
        })?;
        let say = |cause: &_| {
            report::print(format_args!(
                "the heap of PE {} is reached by messages: {cause}",
                place.pe
            ))
        };
        Mapping::attach(&share).inspect_err(say).ok().map(|mapping| (mapping.span(), Some(mapping)))
    }

    #[inline]
    pub fn transfer<'a>(&self, place: Place<'a>, operation: Operation) -> Transfer<'a> {
        let handle = &self.key(place).handle;
        Transfer { operation, address: handle.base + place.offset as u64, handle }
    }

    /// The host may fetch keys only on demand.
    #[inline]
    fn key<'a>(&self, place: Place<'a>) -> &'a SegmentKey {
        let key = &place.segment.copies[place.pe].key;
        if key.get().is_none() {
            (self.host.fetch_key)(place.segment.span.as_ptr().cast(), place.pe as c_int);
        }
        key.get().unwrap_or_else(|| {
            self.refuse("OpenSHMEM", format_args!("PE {} sent no key for its memory", place.pe))
        })
    }

    #[inline]
    pub fn peer(&self, pe: usize) -> &Peer {
        self.peers[pe].get_or_init(|| Ompi::reach(self.name(pe)))
    }

    pub fn name(&self, pe: usize) -> Name {
        Name { job: self.me.job, rank: pe as u32 }
    }
}
