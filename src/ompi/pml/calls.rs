//! Sends, receives, probes and progress. A communicator is named by its index.

use super::request::{Handle, PmlRequest};
use super::{PML, with_matching};
use crate::matching::{Address, Outcome, Pattern};
use crate::mem::Buffer;
use crate::ompi::runtime;
use std::ffi::c_int;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;

/// While the engine's other workers are quiet, they are polled once in this many calls.
const ENGINE_EVERY: u32 = 64;

fn address(communicator: u32, rank: c_int, tag: c_int) -> Address {
    Address { communicator: communicator as usize, rank: rank as u32 as usize, tag }
}

/// Sends a short message whole. False if it needs a request.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_pml_uct_send_now(
    bytes: *const u8,
    len: usize,
    communicator: u32,
    rank: c_int,
    tag: c_int,
    is_blocking: bool,
) -> bool {
    // SAFETY: the shim passes a buffer of the program's, in host memory.
    let bytes = unsafe { Buffer::new(bytes, len) };
    with_matching(
        #[inline(always)]
        |pml| pml.send_now(address(communicator, rank, tag), bytes, is_blocking),
    )
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_pml_uct_send(
    request: NonNull<PmlRequest>,
    communicator: u32,
    rank: c_int,
    tag: c_int,
    is_synchronous: bool,
) -> bool {
    // SAFETY: the shim starts the request.
    let request = unsafe { Handle::new(request) };
    with_matching(|pml| pml.send(address(communicator, rank, tag), request, is_synchronous))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_pml_uct_receive(
    request: NonNull<PmlRequest>,
    communicator: u32,
    source: c_int,
    tag: c_int,
) -> bool {
    // SAFETY: the shim starts the request.
    let (request, from) = (unsafe { Handle::new(request) }, Pattern::new(source, tag));
    with_matching(
        #[inline(always)]
        |pml| pml.receive((communicator as usize, from), request),
    )
}

#[repr(C)]
pub struct PmlReceived {
    pub source: c_int,
    pub tag: c_int,
    /// -1 if the receive needs a request.
    pub len: isize,
}

/// Receives a short message whole. If it `may_spin`, it waits a moment for one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_pml_uct_receive_now(
    bytes: *mut u8,
    room: usize,
    communicator: u32,
    source: c_int,
    tag: c_int,
    may_spin: bool,
) -> PmlReceived {
    // SAFETY: the shim passes a buffer of the program's, in host memory.
    let (into, from) = (unsafe { Buffer::new(bytes, room) }, Pattern::new(source, tag));
    match with_matching(
        #[inline(always)]
        |pml| pml.receive_now((communicator as usize, from), into, may_spin),
    ) {
        Some(Outcome { envelope, len, .. }) => {
            PmlReceived { source: envelope.source(), tag: envelope.tag(), len: len as isize }
        }
        None => PmlReceived { source, tag, len: -1 },
    }
}

/// The other arguments are those that the receive was started with.
#[unsafe(no_mangle)]
pub extern "C" fn mca_pml_uct_cancel_receive(
    request: *const PmlRequest,
    communicator: u32,
    source: c_int,
    tag: c_int,
) -> bool {
    let from = (communicator as usize, Pattern::new(source, tag));
    with_matching(|pml| pml.cancel_receive(from, request.addr()))
}

#[unsafe(no_mangle)]
pub extern "C" fn mca_pml_uct_cancel_send(request: *const PmlRequest) -> bool {
    with_matching(|pml| pml.cancel_send(request.addr()))
}

#[repr(C)]
pub struct PmlProbe {
    pub communicator: u32,
    /// What to look for, and then what was found.
    pub source: c_int,
    pub tag: c_int,
    /// Whether it takes the message away from other receives.
    pub matches: bool,
    pub len: usize,
    /// For `mca_pml_uct_receive_probed`.
    pub message: usize,
}

/// True if it has found a message. It makes no progress.
#[unsafe(no_mangle)]
pub extern "C" fn mca_pml_uct_probe(probe: &mut PmlProbe) -> bool {
    let from = (probe.communicator as usize, Pattern::new(probe.source, probe.tag));
    let found = with_matching(|pml| pml.probe(from, probe.matches));
    if let Some(found) = found {
        (probe.source, probe.tag) = (found.envelope.source(), found.envelope.tag());
        (probe.len, probe.message) = (found.len, found.message);
    }
    found.is_some()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_pml_uct_receive_probed(
    request: NonNull<PmlRequest>,
    message: usize,
) -> bool {
    // SAFETY: the shim starts the request.
    with_matching(|pml| pml.receive_probed(message, unsafe { Handle::new(request) }))
}

/// For Open MPI to call whenever it makes progress. It has the shim complete what has ended.
#[unsafe(no_mangle)]
pub extern "C" fn mca_pml_uct_progress() -> c_int {
    runtime::follow_threads();
    PML.try_with(
        #[inline(always)]
        |pml| {
            let (mut count, finished) = pml.matching.progress();
            if !finished.0.is_null() {
                // SAFETY: it is the shim's function, and these have ended.
                unsafe { (pml.complete)(finished.0) };
                return count + 1;
            }
            let polls = pml.polls.load(Relaxed).wrapping_add(1);
            pml.polls.store(polls, Relaxed);
            if polls.is_multiple_of(ENGINE_EVERY) || pml.matching.engine().is_serving() {
                count += runtime::mca_btl_uct_component_progress() as u32;
            }
            count
        },
    )
    .unwrap_or(0) as c_int
}
