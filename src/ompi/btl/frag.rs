//! Frags, which Open MPI knows as descriptors, and each thread's pool of them.

use super::open_module;
use crate::engine::{Completion, Status};
use crate::mem::{Buffer, Lent};
use crate::ompi::shim::btl_uct_shim_fields_offset;
use crate::ompi::types::*;
use std::cell::{Cell, RefCell};
use std::ptr::{self, NonNull};

/// Room for the list item at the start of a descriptor, in any build. Open MPI never touches it.
pub const BTL_UCT_DESCRIPTOR_PREFIX: usize = 128;
/// Buffers come in powers of two, from this size.
const SMALLEST: usize = 128;
const SIZES: usize = 18;
/// The memory that a pool keeps for each size.
const KEPT: usize = 1 << 20;

#[repr(C)]
struct Storage {
    prefix: [u8; BTL_UCT_DESCRIPTOR_PREFIX],
    fields: DescriptorFields,
    segments: [Segment; 2],
    endpoint: *mut mca_btl_base_endpoint_t,
    buffer: Vec<u8>,
}

#[derive(Default)]
struct Pool {
    #[expect(clippy::vec_box, reason = "Open MPI holds their addresses")]
    free: RefCell<[Vec<Box<Storage>>; SIZES]>,
    /// Whether this thread is inside a send's callback.
    is_in_callback: Cell<bool>,
}

thread_local! {
    /// A program may finalize MPI from an exit handler, after this is gone. So every use has a fallback.
    static POOL: Pool = Pool::default();
}

/// A frag that is ours for now. It is given away by [`Self::into_descriptor`], [`Self::free`] or
/// [`Self::complete`], and leaks if it is dropped.
pub struct Frag(NonNull<Storage>);

// SAFETY: Open MPI lets any thread that makes progress complete a descriptor.
unsafe impl Send for Frag {}

impl Frag {
    /// A frag with one segment of `len` bytes. `None` past the longest message.
    #[inline]
    pub fn new(len: usize, flags: u32) -> Option<Self> {
        let class = Some(size_class(len)).filter(|&class| class < SIZES)?;
        let reused = POOL.try_with(|pool| pool.free.borrow_mut()[class].pop()).ok().flatten();
        let storage = Box::into_raw(reused.unwrap_or_else(|| new_storage(SMALLEST << class)));
        // SAFETY: the pointer came from a box, which stays in place until `free`.
        unsafe {
            (*storage).segments[0] =
                Segment { address: (*storage).buffer.as_mut_ptr(), len: len as u64 };
            (*storage).fields = fields((&raw mut (*storage).segments).cast(), flags);
            Some(Self(NonNull::new_unchecked(storage)))
        }
    }

    #[inline]
    pub fn into_descriptor(self) -> *mut mca_btl_base_descriptor_t {
        self.0.as_ptr().wrapping_byte_add(descriptor_offset()).cast()
    }

    /// # Safety
    /// `descriptor` came from [`Self::into_descriptor`], and Open MPI leaves it alone while it is ours.
    #[inline]
    pub unsafe fn from_descriptor(descriptor: *mut mca_btl_base_descriptor_t) -> Self {
        // SAFETY: from the caller.
        Self(unsafe { NonNull::new_unchecked(descriptor.byte_sub(descriptor_offset()).cast()) })
    }

    #[inline]
    fn storage(&self) -> &Storage {
        // SAFETY: the frag is ours.
        unsafe { self.0.as_ref() }
    }

    /// The start of the first segment.
    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.storage().segments[0].address
    }

    #[inline]
    pub fn flags(&self) -> u32 {
        self.storage().fields.flags
    }

    /// The memory that it takes.
    #[inline]
    pub fn weight(&self) -> usize {
        self.storage().weight()
    }

    /// Shortens the first segment.
    #[inline]
    pub fn truncate(&mut self, len: usize) {
        // SAFETY: the frag is ours.
        let first = unsafe { &mut (*self.0.as_ptr()).segments[0] };
        first.len = first.len.min(len as u64);
    }

    /// Adds the program's own memory as a second segment.
    #[inline]
    pub fn append_in_place(&mut self, address: *mut u8, len: usize) {
        // SAFETY: the frag is ours.
        unsafe {
            (*self.0.as_ptr()).segments[1] = Segment { address, len: len as u64 };
            (*self.0.as_ptr()).fields.segment_count = 2;
        }
    }

    /// Notes where the frag goes, and lends out its two segments.
    ///
    /// # Safety
    /// The segments are valid, and the frag is kept until the send that gets them has completed.
    #[inline]
    pub unsafe fn lend_to(&mut self, endpoint: *mut mca_btl_base_endpoint_t) -> [Lent; 2] {
        // SAFETY: from the caller, and the frag is ours.
        unsafe {
            (*self.0.as_ptr()).endpoint = endpoint;
            let Storage { fields, segments, .. } = self.storage();
            let lend = |Segment { address, len }| Lent::new(Buffer::new(address, len as usize));
            [
                lend(segments[0]),
                if fields.segment_count > 1 { lend(segments[1]) } else { Lent::EMPTY },
            ]
        }
    }

    #[inline]
    pub fn free(self) {
        // SAFETY: `new` made the pointer from a box, and the frag is ours.
        let storage = unsafe { Box::from_raw(self.0.as_ptr()) };
        _ = POOL.try_with(|pool| {
            let list = &mut pool.free.borrow_mut()[size_class(storage.buffer.capacity())];
            if list.len() * storage.weight() < KEPT {
                list.push(storage);
            }
        });
    }

    #[inline]
    pub fn into_completion(self) -> Completion {
        Completion::new(move |status| self.complete(status))
    }

    /// Runs the callback of a frag that was sent, and frees it if Open MPI left that to us.
    #[inline]
    pub fn complete(self, status: Status) {
        let Storage { fields: DescriptorFields { callback, flags, .. }, endpoint, .. } =
            *self.storage();
        if let Some((callback, module)) = callback.zip(open_module()) {
            let status = if status.is_ok() { BTL_UCT_SUCCESS } else { BTL_UCT_ERR_UNREACH };
            let was_in_callback = POOL.try_with(|pool| pool.is_in_callback.replace(true));
            // SAFETY: this is the descriptor's callback. It may free a descriptor that Open MPI owns, which
            // is not touched again.
            unsafe { callback(module, endpoint, Self(self.0).into_descriptor(), status) };
            _ = was_in_callback.map(|was| POOL.with(|pool| pool.is_in_callback.set(was)));
        }
        if flags & BTL_UCT_DES_FLAGS_BTL_OWNERSHIP != 0 {
            self.free();
        }
    }
}

/// Whether this thread is inside a send's callback.
#[inline]
pub fn is_in_callback() -> bool {
    POOL.try_with(|pool| pool.is_in_callback.get()).unwrap_or(true)
}

impl Storage {
    #[inline]
    fn weight(&self) -> usize {
        size_of::<Self>() + self.buffer.capacity()
    }
}

/// Where the descriptor starts, so that its fields fall on ours.
#[inline]
fn descriptor_offset() -> usize {
    BTL_UCT_DESCRIPTOR_PREFIX - btl_uct_shim_fields_offset
}

#[inline]
fn size_class(len: usize) -> usize {
    (usize::BITS - (len.saturating_sub(1) / SMALLEST).leading_zeros()) as usize
}

fn fields(segments: *mut Segment, flags: u32) -> DescriptorFields {
    DescriptorFields {
        segments,
        segment_count: 1,
        callback: None,
        callback_data: ptr::null_mut(),
        context: ptr::null_mut(),
        flags,
        order: u8::MAX,
    }
}

#[cold]
fn new_storage(capacity: usize) -> Box<Storage> {
    Box::new(Storage {
        prefix: [0; BTL_UCT_DESCRIPTOR_PREFIX],
        fields: fields(ptr::null_mut(), 0),
        segments: [Segment { address: ptr::null_mut(), len: 0 }; 2],
        endpoint: ptr::null_mut(),
        buffer: Vec::with_capacity(capacity),
    })
}
