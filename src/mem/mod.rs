//! Memory: buffers, their layouts, shared mappings, and copying and reducing.

mod accelerator;
mod arena;
mod atomic;
mod buffer;
mod copy;
mod layout;
mod lent;
mod mapping;
pub mod ordering;
mod prefetch;
mod reduce;
mod typemap;

pub use accelerator::Accelerator;
pub use arena::{Arena, Pages};
pub use atomic::{Atomic, AtomicOp, Width};
pub use buffer::{Buffer, BufferMut, Device, Host, ReadOnly, Writable, extend};
pub use copy::{SMALL_COPY, is_streamed};
pub use layout::{Layout, Strided};
pub use lent::{Lent, LentMut};
pub use mapping::{Mapping, SharedFile};
pub use prefetch::{Prefetch, prefetch, prefetch_for_writing};
pub use reduce::{Combine, Element, Operator, combine, is_wide_float};
pub use typemap::Typemap;
