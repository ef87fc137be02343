//! What the collectives ask of Open MPI.

use crate::coll::{Envelope, Library, Messages, Token};
use crate::mem::{Buffer, BufferMut, Element, Operator};
use crate::ompi::{modex, shim};
use crate::proto::wire::Name;
use std::ffi::{c_int, c_void};
use std::ptr;
use std::task::Poll;

/// The shim's functions. A `communicator` is one that has a team.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct CollHost {
    pub name_of: unsafe extern "C" fn(communicator: *mut c_void, rank: c_int) -> Name,
    /// Starts a message of the pml's, and returns its request, or null.
    pub post: unsafe extern "C" fn(
        communicator: *mut c_void,
        rank: c_int,
        sequence: u64,
        bytes: *mut c_void,
        len: usize,
        is_receive: bool,
    ) -> *mut c_void,
    /// False if the request goes on. Otherwise it is freed, and `len` is what it received: 0 of a message that
    /// was too long, and `SIZE_MAX` if it failed.
    pub test: unsafe extern "C" fn(request: *mut c_void, len: &mut usize) -> bool,
    pub combine: unsafe extern "C" fn(
        operator: Operator,
        element: Element,
        size: usize,
        into: *mut c_void,
        from: *const c_void,
        len: usize,
    ),
}

/// Starts the shim's request.
#[repr(C)]
pub struct CollRequest {
    pub complete: unsafe extern "C" fn(*mut CollRequest),
}

pub struct Request(pub *mut CollRequest);

// SAFETY: the helper thread only moves it, and any thread of the program may complete it.
unsafe impl Send for Request {}

pub struct OpenMpi {
    pub our_job: u32,
    pub host: CollHost,
}

impl OpenMpi {
    /// # Safety
    /// The bytes stay valid until the request has ended.
    unsafe fn post(
        &self,
        Envelope { communicator, rank, sequence }: Envelope,
        bytes: Buffer,
        is_receive: bool,
    ) -> Token {
        let communicator = ptr::with_exposed_provenance_mut(communicator);
        // SAFETY: from the caller. A communicator outlives its collectives.
        unsafe {
            (self.host.post)(
                communicator,
                rank as c_int,
                sequence,
                bytes.as_ptr().cast(),
                bytes.len(),
                is_receive,
            )
        }
        .expose_provenance()
    }
}

impl Messages for OpenMpi {
    unsafe fn send(&self, to: Envelope, from: Buffer) -> Token {
        // SAFETY: from the caller.
        unsafe { self.post(to, from, false) }
    }

    unsafe fn receive(&self, from: Envelope, into: BufferMut) -> Token {
        // SAFETY: from the caller.
        unsafe { self.post(from, into.read_only(), true) }
    }

    fn test(&self, message: Token) -> Poll<Option<usize>> {
        let mut len = usize::MAX;
        // SAFETY: it is a request from `post` that has not yet been seen to end. Null is one that failed to start.
        let has_ended = message == 0
            || unsafe { (self.host.test)(ptr::with_exposed_provenance_mut(message), &mut len) };
        if has_ended {
            Poll::Ready(Some(len).filter(|&len| len != usize::MAX))
        } else {
            Poll::Pending
        }
    }
}

impl Library for OpenMpi {
    type Request = Request;

    fn name_of(&self, communicator: Token, rank: usize) -> Name {
        // SAFETY: a communicator outlives its team.
        unsafe {
            (self.host.name_of)(ptr::with_exposed_provenance_mut(communicator), rank as c_int)
        }
    }

    fn card_of(&self, peer: Name) -> Option<Vec<u8>> {
        modex::COLLECTIVE_CARD.look_up(peer, self.our_job)
    }

    #[inline]
    fn progress(&self) {
        shim::btl_uct_shim_progress();
    }

    fn complete(&self, Request(request): Request) {
        // SAFETY: the shim keeps the request until this call.
        unsafe { ((*request).complete)(request) }
    }
}
