//! The registration handle, which the host copies to peers byte for byte.

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The most RDMA devices that a process uses.
pub const MAX_RAILS: usize = 4;
/// The longest packed remote key.
pub const KEY_BYTES: usize = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Handle {
    pub base: u64,
    pub len: u64,
    /// Names the registration to its owner.
    pub region: u32,
    /// Bit `i` says that `keys[i]` is filled in.
    pub key_mask: u32,
    pub keys: [[u8; KEY_BYTES]; MAX_RAILS],
}

impl Handle {
    /// Leaves it to the owner to find the registration by its address.
    pub const UNKNOWN: Self =
        Self { base: 0, len: 0, region: 0, key_mask: 0, keys: [[0; KEY_BYTES]; MAX_RAILS] };

    /// Whether `len` bytes at `address` lie in the registration, rounded outward to 8 bytes as
    /// osc/rdma rounds its accesses.
    #[inline]
    pub fn covers(&self, address: u64, len: u64) -> bool {
        let end = self.base.saturating_add(self.len).saturating_add(7) & !7;
        address >= self.base & !7 && address.checked_add(len).is_some_and(|last| last <= end)
    }

    pub fn key(&self, slot: u8) -> Option<[u8; KEY_BYTES]> {
        self.keys.get(usize::from(slot)).copied().filter(|_| self.key_mask >> slot & 1 == 1)
    }
}
