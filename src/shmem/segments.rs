//! The symmetric segments, and where each PE keeps its copy of them.

use super::{Library, Shmem};
use crate::engine::{Error, Exposed, Operation, Registration, Transfer};
use crate::mem::{BufferMut, LentMut, Mapping};
use crate::proto::wire::SegmentKey;
use std::ffi::c_int;
use std::sync::OnceLock;

pub(super) struct Segment {
    /// Our own copy; empty once it has been removed.
    memory: LentMut,
    /// By PE.
    copies: Box<[PeerCopy]>,
    packed_key: Vec<u8>,
    registration: Option<Box<Registration>>,
    /// Keeps the heap's file open for the other PEs of the node.
    _shared: Option<Mapping>,
}

// SAFETY: its loans are symmetric memory, on which the program orders its own accesses.
unsafe impl Sync for Segment {}

#[derive(Default)]
struct PeerCopy {
    /// Where it lies in this process, if it can be mapped.
    mapped: OnceLock<Option<(LentMut, Option<Mapping>)>>,
    key: OnceLock<Box<SegmentKey>>,
}

/// A symmetric range on one PE.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    segment: &'a Segment,
    offset: usize,
    len: usize,
    pub pe: usize,
}

impl<L: Library> Shmem<L> {
    /// Returns the key to give to other PEs. The first segment is the heap, which becomes shared memory.
    ///
    /// # Safety
    /// `memory` stays valid until [`Self::remove_segment`], and no PE accesses it afterwards. If it is
    /// the first segment, it is whole pages that hold nothing yet.
    pub unsafe fn add_segment(&mut self, memory: BufferMut) -> &[u8] {
        let is_shared = self.segments.is_empty() && self.engine.has_neighbours();
        let report =
            |cause: &_| self.library.report(format_args!("the heap stays private: {cause}"));
        // SAFETY: from the caller.
        let (shared, registration, [memory, our_copy]) = unsafe {
            let shared =
                is_shared.then(|| Mapping::replace(memory).inspect_err(report).ok()).flatten();
            (
                shared,
                self.engine.register(Exposed::Window(memory)),
                [memory; 2].map(|m| LentMut::new(m)),
            )
        };
        let registration = self.or_abort(registration).expect("a window is always registered");
        let share = shared.as_ref().and_then(Mapping::share);
        let key = SegmentKey { handle: registration.handle(), share };
        let mut copies: Box<[_]> = (0..self.pes()).map(|_| PeerCopy::default()).collect();
        copies[self.my_pe()] =
            PeerCopy { mapped: Some((our_copy, None)).into(), key: Box::new(key).into() };
        let (packed_key, registration) = (key.encode(), Some(registration));
        self.segments.push(Segment { memory, copies, packed_key, registration, _shared: shared });
        &self.segments[self.segments.len() - 1].packed_key
    }

    pub fn has_removed_a_segment(&self) -> bool {
        self.segments.iter().any(|segment| segment.registration.is_none())
    }

    /// The segment that starts at `start` is symmetric no more.
    pub fn remove_segment(&mut self, start: u64) {
        let starts_there = |segment: &&mut Segment| segment.memory.buffer().address() == start;
        for segment in self.segments.iter_mut().filter(starts_there) {
            segment.memory = LentMut::EMPTY;
            if let Some(registration) = segment.registration.take() {
                self.engine.deregister(registration);
            }
        }
    }

    /// Segments count from 0, in the order in which they were added.
    pub fn learn_key(&self, segment: usize, pe: usize, packed_key: &[u8]) {
        let (what, from) = ("key of a symmetric segment", Some(self.name_of(pe)));
        let key =
            SegmentKey::decode(packed_key).map_err(|why| Error::Malformed { what, from, why });
        self.segments[segment].copies[pe].key.get_or_init(|| self.or_abort(key).into());
    }

    /// Ends the job unless the PE exists.
    #[inline(always)]
    pub(super) fn check_pe(&self, routine: &str, pe: c_int) -> usize {
        if pe as usize >= self.pes() {
            let last = self.pes() - 1;
            self.library
                .refuse(routine, format_args!("PE {pe} does not exist; the PEs are 0 to {last}"));
        }
        pe as usize
    }

    /// Ends the job unless the PE exists and the range is symmetric.
    #[inline(always)]
    pub(super) fn place(&self, routine: &str, address: usize, len: usize, pe: c_int) -> Place<'_> {
        let pe = self.check_pe(routine, pe);
        for segment in &self.segments {
            if let Some(offset) = segment.offset_of(address)
                && len <= segment.memory.len() - offset
            {
                return Place { segment, offset, len, pe };
            }
        }
        self.refuse_range(routine, address, len)
    }

    #[cold]
    fn refuse_range(&self, routine: &str, address: usize, len: usize) -> ! {
        if self.segments.iter().any(|segment| segment.offset_of(address).is_some()) {
            let why = format!("{len} bytes at {address:#x} run past the end of symmetric memory");
            self.library.refuse(routine, format_args!("{why}"))
        }
        let remedy =
            "Use memory from shmem_malloc, or a global or static variable of the executable";
        self.library
            .refuse(routine, format_args!("the address {address:#x} is not symmetric.\n{remedy}"))
    }

    /// The place's bytes, if they are mapped into this process.
    #[inline(always)]
    pub(super) fn mapped<'a>(&self, place: Place<'a>) -> Option<BufferMut<'a>> {
        let Place { segment, offset, len, pe } = place;
        let mapped = segment.copies[pe].mapped.get().unwrap_or_else(|| self.map(segment, pe));
        mapped.as_ref().map(|(whole, _)| whole.buffer().slice(offset, len))
    }

    #[cold]
    fn map<'a>(&self, segment: &'a Segment, pe: usize) -> &'a Option<(LentMut, Option<Mapping>)> {
        let share = self.key(segment, pe).share.filter(|share| {
            share.len == segment.memory.len() as u64 && self.engine.shares_memory(self.peer(pe))
        });
        let report = |cause: &_| {
            self.library.report(format_args!("the heap of PE {pe} is reached by messages: {cause}"))
        };
        segment.copies[pe].mapped.get_or_init(|| {
            let mapping = Mapping::attach(&share?).inspect_err(report).ok()?;
            // SAFETY: the loan is kept beside its mapping.
            Some((unsafe { LentMut::new(mapping.buffer()) }, Some(mapping)))
        })
    }

    #[inline]
    pub(super) fn transfer<'a>(&self, place: Place<'a>, operation: Operation) -> Transfer<'a> {
        let handle = &self.key(place.segment, place.pe).handle;
        Transfer { operation, address: handle.base + place.offset as u64, handle }
    }

    /// The library may fetch keys only on demand.
    #[inline]
    fn key<'a>(&self, segment: &'a Segment, pe: usize) -> &'a SegmentKey {
        let key = &segment.copies[pe].key;
        if key.get().is_none() {
            // The library would tell a second thread that the key is there while the first waits for it.
            let _alone = self.fetching.lock();
            self.library.fetch_key(segment.memory.buffer().address(), pe);
        }
        key.get().unwrap_or_else(|| {
            self.library.refuse("OpenSHMEM", format_args!("PE {pe} sent no key for its memory"))
        })
    }
}

impl Segment {
    #[inline(always)]
    fn offset_of(&self, address: usize) -> Option<usize> {
        let memory = self.memory.buffer();
        Some(address.wrapping_sub(memory.as_ptr().addr())).filter(|&offset| offset < memory.len())
    }
}
