//! The symmetric segments, and where each PE keeps its copy of them.

use super::ShmemHost;
use crate::abi::host::{self, Ompi};
use crate::abi::{engine, lifetime, report};
use crate::engine::{Fault, Operation, Peer, Purpose, Registration, Transfer};
use crate::uct::Mapping;
use crate::uct::Span;
use crate::wire::{Name, SegmentKey};
use parking_lot::Mutex;
use std::ffi::{c_int, c_void};
use std::sync::{Arc, OnceLock};

pub struct Space {
    segments: Vec<Segment>,
    peers: Box<[OnceLock<Arc<Peer>>]>,
    fetching: Mutex<()>,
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

/// Where a copy lies in this process, if it can be mapped.
type Near = Option<(Span, Option<Mapping>)>;

#[derive(Default)]
struct Replica {
    near: OnceLock<Near>,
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
        Self {
            segments: Vec::new(),
            peers: (0..pes).map(|_| OnceLock::new()).collect(),
            fetching: Mutex::new(()),
            me,
            host,
        }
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

    /// Whether no segment has been withdrawn.
    pub fn is_whole(&self) -> bool {
        self.segments.iter().all(|segment| segment.registration.is_some())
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
        self.refuse_range(what, address, len)
    }

    #[cold]
    fn refuse_range(&self, what: &str, address: *const c_void, len: usize) -> ! {
        let holds = |span: Span| address.addr().wrapping_sub(span.as_ptr().addr()) < span.len();
        if self.segments.iter().any(|segment| holds(segment.span)) {
            self.refuse(
                what,
                format_args!("{len} bytes at {address:p} run past the end of symmetric memory"),
            )
        }
        let remedy =
            "Use memory from shmem_malloc, or a global or static variable of the executable";
        self.refuse(what, format_args!("the address {address:p} is not symmetric.\n{remedy}"))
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
        let Place { segment, offset, len, pe } = place;
        let near = segment.copies[pe].near.get().unwrap_or_else(|| self.map(segment, pe));
        near.as_ref().map(|(whole, _)| whole.slice(offset, len))
    }

    #[cold]
    fn map<'a>(&self, segment: &'a Segment, pe: usize) -> &'a Near {
        let share = self.key(segment, pe).share.filter(|share| {
            share.len == segment.span.len() as u64 && engine().shares_memory(self.peer(pe))
        });
        let say = |cause: &_| {
            report::print(format_args!("the heap of PE {pe} is reached by messages: {cause}"))
        };
        segment.copies[pe].near.get_or_init(|| {
            let mapping = Mapping::attach(&share?).inspect_err(say).ok()?;
            Some((mapping.span(), Some(mapping)))
        })
    }

    #[inline]
    pub fn transfer<'a>(&self, place: Place<'a>, operation: Operation) -> Transfer<'a> {
        let handle = &self.key(place.segment, place.pe).handle;
        Transfer { operation, address: handle.base + place.offset as u64, handle }
    }

    /// The host may fetch keys only on demand.
    #[inline]
    fn key<'a>(&self, segment: &'a Segment, pe: usize) -> &'a SegmentKey {
        let key = &segment.copies[pe].key;
        if key.get().is_none() {
            // The host would tell a second thread that the key is there while the first waits for it.
            let _alone = self.fetching.lock();
            (self.host.fetch_key)(segment.span.as_ptr().cast(), pe as c_int);
        }
        key.get().unwrap_or_else(|| {
            self.refuse("OpenSHMEM", format_args!("PE {pe} sent no key for its memory"))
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
