//! Owning wrappers over UCT. One build serves every UCX from 1.13 on.
//!
//! Each wrapper keeps alive what it was made from, and checks the lengths that UCX may not.

/// The entry of an endpoint's table of operations, for one that its capabilities promise.
macro_rules! op {
    ($endpoint:expr, $name:ident) => {
        $endpoint.iface.ops.$name.expect("the transport has the operation")
    };
}

mod callback_queue;
mod caps;
mod config;
mod domain;
mod endpoint;
mod flow;
mod iface;
mod lane;
mod library;
mod memory;
mod pending;
mod poller;
mod rma;
mod shared;
mod short_send;
mod status;
mod version;
mod worker;

pub use config::ucp_variables;
pub use domain::Domain;
pub use endpoint::Endpoint;
pub use iface::{Iface, Setting};
pub use library::load;
pub use memory::{
    Access, MemoryHandle, RemoteKey, forward_unmap, take_over_unmap_events, watch_unmaps,
};
pub use poller::Poller;
pub use rma::Remote;
pub use shared::{SharedWords, free_shared_memory, posix_uses_proc};
pub use short_send::ShortSend;
pub use status::quietly;
pub use version::Version;
pub use worker::{Notify, Worker};

use crate::mem::{Buffer, BufferMut};
use std::ffi::{CStr, CString, c_char, c_void};
use ucx_sys as sys;
use zerocopy::IntoBytes;

/// A struct that UCX fills in, with room for the fields that later releases append.
#[repr(C)]
#[derive(Default)]
struct Extensible<T> {
    value: T,
    spare: [u64; 32],
}

impl<T> Extensible<T> {
    fn as_mut_ptr(&mut self) -> *mut T {
        (&raw mut *self).cast()
    }
}

/// The text in a fixed array of C characters.
fn text(array: &[c_char]) -> String {
    CStr::from_bytes_until_nul(array.as_bytes()).unwrap_or_default().to_string_lossy().into()
}

fn c_string(text: &str) -> CString {
    CString::new(text).expect("UCX's names hold no NUL")
}

/// UCT takes a peer's address or key without its length, so a short one must not end its buffer.
fn padded(address: &[u8]) -> Vec<u8> {
    [address, &[0; 256]].concat()
}

fn iov<A>(buffer: Buffer<A>, memh: sys::uct_mem_h) -> sys::uct_iov {
    sys::uct_iov { buffer: buffer.as_ptr().cast(), length: buffer.len(), memh, stride: 0, count: 1 }
}

/// Gives `post` a pack callback and its argument, for a bcopy operation of at least `len` bytes. UCT
/// runs the callback before `post` returns.
#[inline(always)]
fn pack(
    len: usize,
    fill: &mut dyn FnMut(BufferMut),
    post: impl FnOnce(sys::uct_pack_callback_t, *mut c_void) -> isize,
) -> isize {
    type Argument<'a> = (usize, &'a mut dyn FnMut(BufferMut));
    unsafe extern "C" fn callback(start: *mut c_void, argument: *mut c_void) -> usize {
        // SAFETY: the argument is on the stack of `pack`, and UCT's buffer has room for its length.
        unsafe {
            let (len, fill) = &mut *argument.cast::<Argument>();
            fill(BufferMut::new(start.cast(), *len));
            *len
        }
    }
    let mut argument: Argument = (len, fill);
    post(Some(callback), (&raw mut argument).cast())
}

/// `name` under each prefix that UCX reads for this transport, and under none.
fn spellings(transport: &str, name: &str) -> Vec<String> {
    let own = transport.to_uppercase();
    let family = own.split('_').next().unwrap_or_default();
    let inherited: &[&str] = match family {
        "POSIX" | "SYSV" | "XPMEM" => &["MM", "SM"],
        "CMA" | "KNEM" => &["SCOPY", "SM"],
        "DC" => &["RC", "IB"],
        "RC" | "UD" | "SRD" => &["IB"],
        _ => &[],
    };
    let prefixes = [&[own.as_str(), family], inherited].concat();
    prefixes.iter().map(|prefix| format!("{prefix}_{name}")).chain([name.into()]).collect()
}
