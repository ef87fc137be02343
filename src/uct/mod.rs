//! Safe, owning wrappers over UCT. One build serves every UCX from 1.13 on.
//!
//! Each wrapper keeps alive what it was made from, and checks the lengths that UCX may not.

mod backlog;
mod caps;
mod domain;
mod endpoint;
mod express;
mod iface;
mod library;
mod mapping;
mod memory;
mod prefetch;
mod ring;
mod shared;
mod shared_ring;
mod span;
mod status;
mod version;
mod worker;

pub use caps::{AtomicCode, AtomicSet, Caps, Sizes};
pub use domain::{Domain, DomainName, Resource};
pub use endpoint::{Endpoint, Posted, Remote};
pub use express::Express;
pub use iface::{Iface, Receiver, Setting};
pub use library::load;
pub use mapping::Mapping;
pub use memory::{Pinned, RemoteKey, forward_unmap, take_over_unmap_events, watch_unmaps};
pub use prefetch::{Prefetch, prefetch_for_writing};
pub use shared::{SharedWords, free_shared_memory};
pub use shared_ring::{ReplyLine, RingReader, RingWriter};
pub use span::Span;
pub use status::{Error, quietly};
pub use version::Version;
pub use worker::{Event, Worker};

/// A struct that UCX fills in, with room for the fields that later releases append.
#[repr(C)]
#[derive(Default)]
struct Roomy<T> {
    value: T,
    spare: [u64; 32],
}

impl<T> Roomy<T> {
    fn as_mut_ptr(&mut self) -> *mut T {
        (&raw mut *self).cast()
    }
}

/// The text in a fixed array of C characters.
fn text(array: &[std::ffi::c_char]) -> String {
    array.iter().take_while(|&&c| c != 0).map(|&c| char::from(c as u8)).collect()
}

fn c_string(text: &str) -> std::ffi::CString {
    std::ffi::CString::new(text).expect("UCX's names hold no NUL")
}
