//! A transport's names and capabilities, as plain data.

use crate::mem::{Atomic, AtomicOp, Width};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DomainName {
    /// `ib`, `posix`.
    pub component: String,
    /// `mlx5_0`, `posix`.
    pub name: String,
}

impl DomainName {
    /// The components, other than those of RDMA devices, whose domains hold host memory.
    /// cbindgen:ignore
    pub(super) const OF_A_NODE: &[&str] = &["posix", "sysv", "xpmem", "cma", "knem", "tcp", "self"];

    pub fn is_rdma(&self) -> bool {
        matches!(self.component.as_str(), "ib" | "ugni")
    }

    /// Whether a job goes on without it if it cannot be opened.
    pub fn is_optional(&self) -> bool {
        self.is_rdma() || matches!(self.component.as_str(), "xpmem" | "knem")
    }
}

/// A transport on a device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resource {
    pub transport: String,
    pub device: String,
    /// Whether it works through a node's memory rather than a network.
    pub on_node: bool,
}

/// UCT's atomic operations, with its numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum AtomicCode {
    Add,
    And,
    Or,
    Xor,
    Swap,
    CompareSwap,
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
    /// At its first error srd cancels all operations, although the NIC may go on with them.
    pub is_srd: bool,
    /// Whether a frame can bring a long payload, which is read straight into its place.
    pub places_payloads: bool,
    /// Put and get need registered memory, whose packed key is `key_len` bytes.
    pub needs_key: bool,
    pub key_len: usize,
    /// Whether its domain registers the memory of some kind of GPU.
    pub reaches_gpus: bool,
    /// Seconds.
    pub latency: f64,
    /// Bytes a second.
    pub bandwidth: f64,
    /// Whether the device is attached to other cores than those that this process may run on.
    pub is_far: bool,
}

impl Caps {
    /// The NIC's own operation, if it has one. Any other is a loop of compare-and-swap.
    #[inline]
    pub fn code_for(&self, atomic: Atomic) -> Option<AtomicCode> {
        let code = match atomic.op {
            AtomicOp::Add => AtomicCode::Add,
            AtomicOp::And => AtomicCode::And,
            AtomicOp::Or => AtomicCode::Or,
            AtomicOp::Xor => AtomicCode::Xor,
            AtomicOp::Swap => AtomicCode::Swap,
            AtomicOp::CompareSwap(_) => AtomicCode::CompareSwap,
        };
        self.atomics(atomic.width).has(code).then_some(code)
    }

    pub fn atomics(&self, width: Width) -> AtomicSet {
        if width == Width::Bits32 { self.atomics32 } else { self.atomics64 }
    }
}
