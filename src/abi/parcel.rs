//! The host's descriptors, and each context's pool of them.

use super::host::MODULE;
use super::shim::btl_uct_shim_fields_offset;
use super::types::*;
use std::cell::{Cell, RefCell};
use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

/// Room for the list item at the start of a descriptor, in any build. The host never touches it.
pub const BTL_UCT_DESCRIPTOR_PREFIX: usize = 128;
/// Buffers come in powers of two, from this size.
const SMALLEST: usize = 128;
const SIZES: usize = 18;
/// The memory that a pool keeps for each size.
const KEPT: usize = 1 << 20;

#[repr(C)]
pub struct Parcel {
    prefix: [u8; BTL_UCT_DESCRIPTOR_PREFIX],
    pub fields: DescriptorFields,
    pub segments: [Segment; 2],
    pub endpoint: *mut mca_btl_base_endpoint_t,
    buffer: Vec<u8>,
}

impl Parcel {
    #[inline]
    pub fn descriptor(this: *mut Self) -> *mut mca_btl_base_descriptor_t {
        this.wrapping_byte_add(BTL_UCT_DESCRIPTOR_PREFIX - btl_uct_shim_fields_offset).cast()
    }

    #[inline]
    pub fn of(descriptor: *mut mca_btl_base_descriptor_t) -> *mut Self {
        descriptor.wrapping_byte_sub(BTL_UCT_DESCRIPTOR_PREFIX - btl_uct_shim_fields_offset).cast()
    }

    #[inline]
    pub fn weight(&self) -> usize {
        size_of::<Self>() + self.buffer.capacity()
    }
}

#[derive(Default)]
pub struct Pool {
    #[expect(clippy::vec_box, reason = "the host holds their addresses")]
    spare: RefCell<[Vec<Box<Parcel>>; SIZES]>,
    /// Whether a send's callback is running.
    pub completing: Cell<bool>,
}

impl Pool {
    /// A parcel with one segment of `len` bytes, which is the host's until [`Self::give_back`].
    /// Null past the longest message.
    #[inline]
    pub fn take(&self, len: usize, flags: u32) -> *mut Parcel {
        let spare = &mut *self.spare.borrow_mut();
        let Some(list) = spare.get_mut(size_class(len)) else { return ptr::null_mut() };
        let parcel =
            Box::into_raw(list.pop().unwrap_or_else(|| new_parcel(SMALLEST << size_class(len))));
        // SAFETY: the parcel is ours, and stays in place until it is given back.
        unsafe {
            (*parcel).segments[0] =
                Segment { address: (*parcel).buffer.as_mut_ptr(), len: len as u64 };
            (*parcel).fields = fields((&raw mut (*parcel).segments).cast(), flags);
        }
        parcel
    }

    /// # Safety
    /// `parcel` came from a pool, and nobody uses it again.
    #[inline]
    pub unsafe fn give_back(&self, parcel: *mut Parcel) {
        // SAFETY: `take` made the pointer from a box.
        let parcel = unsafe { Box::from_raw(parcel) };
        let list = &mut self.spare.borrow_mut()[size_class(parcel.buffer.capacity())];
        if list.len() * parcel.weight() < KEPT {
            list.push(parcel);
        }
    }

    /// Runs the callback of a parcel that was sent, and frees it if the host left that to us.
    ///
    /// # Safety
    /// `parcel` came from a pool, and its message has left or is lost.
    #[inline]
    pub unsafe fn complete(&self, parcel: *mut Parcel, status: c_int) {
        // SAFETY: the parcel is valid until the callback, which may free one that the host owns.
        unsafe {
            let DescriptorFields { callback, flags, .. } = (*parcel).fields;
            if let Some(callback) = callback {
                let outer = self.completing.replace(true);
                callback(
                    MODULE.load(Relaxed),
                    (*parcel).endpoint,
                    Parcel::descriptor(parcel),
                    status,
                );
                self.completing.set(outer);
            }
            if flags & BTL_UCT_DES_FLAGS_BTL_OWNERSHIP != 0 {
                self.give_back(parcel);
            }
        }
    }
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
fn new_parcel(capacity: usize) -> Box<Parcel> {
    Box::new(Parcel {
        prefix: [0; BTL_UCT_DESCRIPTOR_PREFIX],
        fields: fields(ptr::null_mut(), 0),
        segments: [Segment { address: ptr::null_mut(), len: 0 }; 2],
        endpoint: ptr::null_mut(),
        buffer: Vec::with_capacity(capacity),
    })
}
