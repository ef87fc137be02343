//! Puts and gets whose local buffer is in a GPU's memory, which the CPU must not touch.
//!
//! Open MPI 5.0 hands such buffers to any BTL: ob1 to get a message into, and osc/rdma as an origin
//! buffer. They are staged in host memory, and copied by Open MPI's accelerator.

use super::callback::Callback;
use crate::engine::{Completion, Operation};
use crate::mem::{Buffer, BufferMut, Device, Lent};
use crate::ompi::accelerator::copy;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// While this many bytes are staged for windows, further accesses are refused, and osc/rdma waits.
/// Messages are exempt, because ob1 would try again only once another of its own transfers ends.
const BUDGET: usize = 64 << 20;

static STAGED: AtomicUsize = AtomicUsize::new(0);

/// The copy in host memory.
struct Staged {
    bytes: Vec<u8>,
    /// How much of the budget it holds.
    charge: usize,
}

impl Drop for Staged {
    fn drop(&mut self) {
        STAGED.fetch_sub(self.charge, Relaxed);
    }
}

/// The operation on host memory that stands in for a put or a get of `len` bytes at `callback.local`,
/// with its completion. `None` if there is no room now.
///
/// # Safety
/// That buffer is a device's, and stays until the callback, or without one until a flush. The operation
/// is started with that completion, or dropped with it.
pub unsafe fn stage(
    callback: Callback,
    len: usize,
    is_get: bool,
    is_message: bool,
) -> Option<(Operation, Completion)> {
    let (mut bytes, charge) = (Vec::new(), if is_message { 0 } else { len });
    if (charge > 0 && STAGED.load(Relaxed) >= BUDGET) || bytes.try_reserve_exact(len).is_err() {
        return None;
    }
    bytes.resize(len, 0);
    STAGED.fetch_add(charge, Relaxed);
    let mut staged = Box::new((Staged { bytes, charge }, callback));
    // SAFETY: the completion owns the bytes, so they stay until it runs. The rest is from the caller.
    let operation = unsafe {
        let host = BufferMut::new(staged.0.bytes.as_mut_ptr(), len);
        if is_get {
            Operation::Get(Lent::new(host))
        } else {
            copy(host, Buffer::<_, Device>::new(callback.local.cast(), len));
            Operation::Put(Lent::new(host.read_only()))
        }
    };
    let completion = Completion::new(move |status| {
        let (staged, callback) = *staged;
        if is_get && status.is_ok() && super::open_module().is_some() {
            // SAFETY: from the caller.
            let device =
                unsafe { BufferMut::<Device>::new(callback.local.cast(), staged.bytes.len()) };
            copy(device, Buffer::from(&staged.bytes[..]));
        }
        drop(staged);
        callback.end(status, is_message);
    });
    Some((operation, completion))
}
