//! Our part of Open MPI's request: where its bytes are, and how it ended.

use crate::matching::{Ending, LONG, Outcome, Request};
use crate::mem::{Buffer, BufferMut, Strided};
use crate::ompi::shim;
use crate::ompi::types::opal_convertor_t;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicBool, Ordering::Release};

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
#[allow(dead_code, reason = "the shim makes them")]
pub enum PmlShape {
    Contiguous,
    /// `count` blocks of `block` bytes, `stride` apart.
    Strided,
    /// Only Open MPI's convertor knows where the bytes are, or may touch them.
    Converted,
}

/// The shim fills in the fields up to `is_bare`, and keeps the struct in place until the request has ended.
#[repr(C)]
pub struct PmlRequest {
    /// The first byte, or the convertor.
    pub start: *mut u8,
    pub size: usize,
    pub count: usize,
    /// With a convertor, the address of the bytes if they are contiguous in a GPU's memory, and otherwise 0.
    pub block: usize,
    pub stride: usize,
    pub shape: PmlShape,
    /// Whether its caller waits for it.
    pub is_blocking: bool,
    /// Whether it lies in no request of Open MPI. It is then not listed when it ends.
    pub is_bare: bool,
    /// Set in a bare one, once the fields below are.
    pub has_ended: bool,
    pub is_truncated: bool,
    pub is_cancelled: bool,
    pub source: i32,
    pub tag: i32,
    pub len: usize,
    /// The next that has ended.
    pub next: *mut PmlRequest,
}

/// A request that has been started, and has not ended.
pub struct Handle(NonNull<PmlRequest>);

/// A list of requests that have ended, the latest first.
pub struct Finished(pub *mut PmlRequest);

/// Completes the requests of such a list.
pub type PmlComplete = unsafe extern "C" fn(*mut PmlRequest);

impl Default for Finished {
    #[inline(always)]
    fn default() -> Self {
        Self(ptr::null_mut())
    }
}

impl Handle {
    /// # Safety
    /// The shim has filled the request in. It, its memory and its convertor stay until it has ended, and
    /// are used for nothing else.
    #[inline(always)]
    pub unsafe fn new(request: NonNull<PmlRequest>) -> Self {
        Self(request)
    }

    #[inline(always)]
    fn shape(&self) -> PmlShape {
        // SAFETY: the request is alive, and the field does not change.
        unsafe { (*self.0.as_ptr()).shape }
    }

    /// The `len` bytes from its start.
    ///
    /// # Safety
    /// They are its data's, and allow the access `A`.
    #[inline(always)]
    unsafe fn bytes<A>(&self, len: usize) -> Buffer<'_, A> {
        // SAFETY: from the caller.
        unsafe { Buffer::new((*self.0.as_ptr()).start, len) }
    }

    #[inline(always)]
    fn blocks(&self) -> Strided {
        let request = self.0.as_ptr();
        // SAFETY: as in `shape`.
        let blocks = unsafe { Strided::new((*request).count, (*request).block, (*request).stride) };
        blocks.expect("a datatype fits in the address space")
    }

    fn convertor(&self) -> *mut opal_convertor_t {
        // SAFETY: as in `shape`.
        unsafe { (*self.0.as_ptr()).start.cast() }
    }

    #[inline(never)]
    fn unpack_blocks(&self, offset: usize, from: Buffer) {
        // SAFETY: the blocks are a receive's, and its convertor takes the bytes that come next.
        unsafe {
            if self.shape() == PmlShape::Strided {
                let blocks = self.blocks();
                blocks.unpack(self.bytes(blocks.extent()), offset, from)
            } else if !from.is_empty() {
                shim::btl_uct_shim_unpack(self.convertor(), from.as_ptr(), from.len())
            }
        }
    }
}

// SAFETY: from the caller of `new`. Only a convertor is Open MPI's.
unsafe impl Request for Handle {
    type Finished = Finished;

    #[inline(always)]
    fn id(&self) -> usize {
        self.0.addr().get()
    }

    #[inline(always)]
    fn take_if_last(finished: &mut Finished, id: usize) -> bool {
        let is_it = finished.0.addr() == id;
        if is_it {
            // SAFETY: a listed request is alive until the shim has it.
            finished.0 = unsafe { (*finished.0).next };
        }
        is_it
    }

    #[inline(always)]
    fn size(&self) -> usize {
        // SAFETY: as in `shape`.
        unsafe { (*self.0.as_ptr()).size }
    }

    fn on_device(&self) -> Option<BufferMut<'_>> {
        // SAFETY: as in `shape`, and the program keeps its buffer until the request has ended.
        unsafe {
            let PmlRequest { shape, block, size, .. } = *self.0.as_ptr();
            (matches!(shape, PmlShape::Converted) && block != 0)
                .then(|| BufferMut::new(ptr::with_exposed_provenance(block), size))
        }
    }

    #[inline(always)]
    fn source(&self) -> Option<Buffer<'_>> {
        // SAFETY: they are contiguous.
        (self.shape() == PmlShape::Contiguous).then(|| unsafe { self.bytes(self.size()) })
    }

    #[inline(always)]
    fn destination(&self) -> Option<BufferMut<'_>> {
        // SAFETY: they are contiguous, and only a receive is asked.
        (self.shape() == PmlShape::Contiguous).then(|| unsafe { self.bytes(self.size()) })
    }

    fn pack(&self, offset: usize, into: BufferMut) -> usize {
        match self.source() {
            Some(all) => into.copy_from(all.slice(offset, into.len())),
            None if self.shape() == PmlShape::Strided => {
                let blocks = self.blocks();
                // SAFETY: the blocks are its data.
                let all: Buffer = unsafe { self.bytes(blocks.extent()) };
                blocks.pack(all, offset, into)
            }
            None => {
                // SAFETY: the convertor gives the bytes that come next, and at most that many.
                return unsafe {
                    shim::btl_uct_shim_pack(self.convertor(), into.as_ptr(), into.len())
                };
            }
        }
        into.len()
    }

    #[inline(always)]
    fn unpack(&self, offset: usize, from: Buffer) {
        match self.destination() {
            Some(all) => all.slice(offset, from.len()).copy_from(from),
            None => self.unpack_blocks(offset, from),
        }
    }

    #[inline(always)]
    fn needs_program(&self) -> bool {
        self.shape() == PmlShape::Converted
    }

    #[inline(always)]
    fn is_unattended(&self) -> bool {
        // SAFETY: as in `shape`.
        self.size() >= LONG && !self.needs_program() && !unsafe { (*self.0.as_ptr()).is_blocking }
    }

    #[inline(always)]
    fn finish(self, Outcome { envelope, len, ending }: Outcome, finished: &mut Finished) {
        let request = self.0.as_ptr();
        // SAFETY: the shim reads these fields only once it has the list, or has seen `has_ended`.
        unsafe {
            ((*request).source, (*request).tag) = (envelope.source(), envelope.tag());
            (*request).len = len;
            (*request).is_truncated = ending == Ending::Truncated;
            (*request).is_cancelled = ending == Ending::Cancelled;
            if (*request).is_bare {
                AtomicBool::from_ptr(&raw mut (*request).has_ended).store(true, Release);
            } else {
                (*request).next = std::mem::replace(&mut finished.0, request);
            }
        }
    }
}
