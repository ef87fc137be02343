//! An operation as the program describes it.

use super::error::{Error, Result};
use super::kernel::Kernel;
use super::target::Target;
use crate::mem::{Layout, Lent, LentMut};

pub struct Access {
    pub kernel: Kernel,
    pub rank: usize,
    /// In the target's units. In a dynamic window it is an address.
    pub displacement: isize,
    /// The packed bytes of the target that it touches.
    pub size: usize,
    /// Each is empty unless the kernel needs it. Only a put's source is kept after the call.
    pub from: Lent,
    pub into: LentMut,
    /// Whether either is a GPU's, although its type says otherwise.
    pub is_on_device: bool,
}

/// Where the bytes of an access lie. Each that it needs has at least its size.
pub struct Layouts {
    pub from: Layout,
    pub into: Layout,
    pub target: Layout,
    /// The bytes from the displacement to the start of `target`.
    pub lower: isize,
}

impl Target {
    /// The offset of `extent` bytes that start `lower` bytes after a displacement. Only its owner can
    /// check that in a dynamic window.
    #[inline(always)]
    pub fn locate(
        &self,
        (displacement, lower): (isize, isize),
        extent: usize,
        is_dynamic: bool,
    ) -> Result<u64> {
        let (offset, size) =
            (displacement as i128 * self.unit as i128 + lower as i128, self.handle.len);
        if is_dynamic || (offset >= 0 && offset + extent as i128 <= size.into()) {
            Ok(offset as u64)
        } else {
            Error::Range { rank: self.rank, offset, len: extent, size }.raise()
        }
    }
}
