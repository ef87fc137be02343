//! What an interface can do, as plain data.

use ucx_sys as sys;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum AtomicCode {
    Add = sys::UCT_ATOMIC_OP_ADD,
    And = sys::UCT_ATOMIC_OP_AND,
    Or = sys::UCT_ATOMIC_OP_OR,
    Xor = sys::UCT_ATOMIC_OP_XOR,
    Swap = sys::UCT_ATOMIC_OP_SWAP,
    CompareSwap = sys::UCT_ATOMIC_OP_CSWAP,
}

/// The fetching atomics of one width, as a bit for each [`AtomicCode`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AtomicSet(pub u64);

impl AtomicSet {
    pub fn has(self, code: AtomicCode) -> bool {
        self.0 >> code as u32 & 1 == 1
    }
}

/// The lengths that a zero-copy operation takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sizes {
    pub min: usize,
    pub max: usize,
}

impl Sizes {
    pub fn admits(self, len: usize) -> bool {
        (self.min.max(1)..=self.max).contains(&len)
    }
}

/// A length of 0 means that the operation is missing.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Caps {
    pub am_short: usize,
    pub am_bcopy: usize,
    pub am_zcopy: Sizes,
    /// The longest header of a zero-copy message.
    pub am_header: usize,
    pub put_short: usize,
    pub put_bcopy: usize,
    pub put_zcopy: Sizes,
    pub get_bcopy: usize,
    pub get_zcopy: Sizes,
    pub atomics32: AtomicSet,
    pub atomics64: AtomicSet,
    pub connects_to_iface: bool,
    /// Put and get need registered memory, whose packed key is `key_len` bytes.
    pub needs_key: bool,
    pub key_len: usize,
    /// Seconds.
    pub latency: f64,
    /// Bytes a second.
    pub bandwidth: f64,
}

impl Caps {
    pub(super) fn new(iface: &sys::uct_iface_attr, domain: &sys::uct_md_attr) -> Self {
        let cap = &iface.cap;
        let when = |flag: u32, len: usize| if cap.flags & u64::from(flag) == 0 { 0 } else { len };
        Self {
            am_short: when(sys::UCT_IFACE_FLAG_AM_SHORT, cap.am.max_short),
            am_bcopy: when(sys::UCT_IFACE_FLAG_AM_BCOPY, cap.am.max_bcopy),
            am_zcopy: Sizes {
                min: cap.am.min_zcopy,
                max: when(sys::UCT_IFACE_FLAG_AM_ZCOPY, cap.am.max_zcopy),
            },
            am_header: cap.am.max_hdr,
            put_short: when(sys::UCT_IFACE_FLAG_PUT_SHORT, cap.put.max_short),
            put_bcopy: when(sys::UCT_IFACE_FLAG_PUT_BCOPY, cap.put.max_bcopy),
            put_zcopy: Sizes {
                min: cap.put.min_zcopy,
                max: when(sys::UCT_IFACE_FLAG_PUT_ZCOPY, cap.put.max_zcopy),
            },
            get_bcopy: when(sys::UCT_IFACE_FLAG_GET_BCOPY, cap.get.max_bcopy),
            get_zcopy: Sizes {
                min: cap.get.min_zcopy,
                max: when(sys::UCT_IFACE_FLAG_GET_ZCOPY, cap.get.max_zcopy),
            },
            atomics32: AtomicSet(cap.atomic32.fop_flags),
            atomics64: AtomicSet(cap.atomic64.fop_flags),
            connects_to_iface: cap.flags & sys::UCT_IFACE_FLAG_CONNECT_TO_IFACE != 0,
            // Older tcp domains ask for a key, which is empty and ignored.
            needs_key: domain.cap.flags & u64::from(sys::UCT_MD_FLAG_NEED_RKEY) != 0
                && domain.rkey_packed_size > 0,
            key_len: domain.rkey_packed_size,
            latency: iface.latency.c,
            bandwidth: iface.bandwidth.dedicated + iface.bandwidth.shared,
        }
    }
}
