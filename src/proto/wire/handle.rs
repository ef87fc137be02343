//! The registration handle: a region's bounds and its packed remote keys. Open MPI copies it to peers
//! byte for byte.

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The most RDMA devices that a process uses.
pub const MAX_RAILS: usize = 8;
/// The longest packed remote key.
pub const KEY_BYTES: usize = 8;

/// cbindgen:ignore
pub type PackedKey = [u8; KEY_BYTES];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Handle {
    pub base: u64,
    pub len: u64,
    /// Names the registration to its owner. It has [`Self::ATTACHED`] and [`Self::ON_DEVICE`] where they apply.
    pub region: u32,
    /// Bit `i` says that `keys[i]` is filled in.
    pub key_mask: u16,
    /// 1 for the buffer of a message, and 0 for a window.
    pub is_message: u16,
    pub keys: [[u8; KEY_BYTES]; MAX_RAILS],
}

impl Handle {
    /// Reaches nothing.
    pub const NONE: Self = Self {
        base: 0,
        len: 0,
        region: 0,
        key_mask: 0,
        is_message: 0,
        keys: [[0; KEY_BYTES]; MAX_RAILS],
    };

    /// Marks the number of a region that osc/rdma has attached to a dynamic window. Such a number
    /// reaches any attached region, by address, because osc/rdma may pass the wrong one: that of a buffer
    /// which shares a page and is then detached, or, within a node, one that it read while the owner was
    /// moving its list.
    pub const ATTACHED: u32 = 1 << 31;

    /// Marks the number of a region in a GPU's memory, which no payload can be read into or sent from.
    pub const ON_DEVICE: u32 = 1 << 30;

    /// Leaves it to the owner to find an attached region by its address.
    pub const ANY_ATTACHED: Self = Self { region: Self::ATTACHED, ..Self::NONE };

    #[inline]
    pub fn is_attached(&self) -> bool {
        self.region & Self::ATTACHED != 0
    }

    /// Whether `len` bytes at `address` lie in the registration, rounded outward to 8 bytes as
    /// osc/rdma rounds its accesses.
    #[inline]
    pub fn covers(&self, address: u64, len: u64) -> bool {
        let end = self.base.saturating_add(self.len).saturating_add(7) & !7;
        address >= self.base & !7 && address.checked_add(len).is_some_and(|last| last <= end)
    }

    pub fn key(&self, slot: u8) -> Option<PackedKey> {
        self.keys.get(usize::from(slot)).copied().filter(|_| self.key_mask >> slot & 1 == 1)
    }
}
