//! The only way to a GPU's memory.

use super::buffer::{Buffer, BufferMut, Device, ReadOnly};

/// Any thread may call it, the helper thread too.
pub trait Accelerator: Send + Sync {
    fn holds(&self, address: *const u8) -> bool;

    /// A number that tells the allocation at this address from all earlier ones. `None` for memory that
    /// a NIC must not register, because it migrates.
    fn allocation_at(&self, address: *const u8) -> Option<u64>;

    /// Returns once the bytes are there.
    ///
    /// # Safety
    /// Both are valid for this length, each in memory of either kind.
    unsafe fn copy_raw(&self, to: *mut u8, from: *const u8, len: usize);
}

impl dyn Accelerator {
    /// Copies between any two kinds of memory.
    pub fn copy<To, From>(&self, to: BufferMut<To>, from: Buffer<ReadOnly, From>) {
        assert_eq!(to.len(), from.len());
        if !to.is_empty() {
            // SAFETY: both are buffers of this length.
            unsafe { self.copy_raw(to.as_ptr(), from.as_ptr(), to.len()) }
        }
    }
}

impl<'a, A> Buffer<'a, A> {
    /// For an address that has turned out to be a GPU's. It only takes methods away.
    pub fn on_device(self) -> Buffer<'a, A, Device> {
        // SAFETY: the accelerator takes memory of either kind.
        unsafe { Buffer::new(self.as_ptr(), self.len()) }
    }
}
