//! Registration, put, get, atomics and flush.
//!
//! None of these returns 1: an operation that is accepted calls back, if it has a callback. Local
//! handles are only passed back, because the engine registers local buffers when it gains by it.

use super::host::MODULE;
use super::types::*;
use super::{device, engine, peer_of, relock, shim};
use crate::engine::{Operation, Purpose, Refused, Registration, Transfer, apply_atomic};
use crate::uct::Span;
use crate::wire::{Atomic, AtomicOp, Handle, Width};
use std::ffi::{c_int, c_uint, c_void};
use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, Release};

/// The handle of every buffer that no peer will touch.
static LOCAL_ONLY: Handle = Handle::NONE;

/// A callback with its arguments.
#[derive(Clone, Copy)]
pub struct Completion {
    pub(super) callback: RdmaCallback,
    pub(super) endpoint: *mut mca_btl_base_endpoint_t,
    pub(super) local: *mut c_void,
    pub(super) local_handle: *mut mca_btl_base_registration_handle_t,
    pub(super) context: *mut c_void,
    pub(super) data: *mut c_void,
}

impl Completion {
    /// # Safety
    /// `flag` stays in place until it has been set.
    pub unsafe fn raising(flag: &AtomicBool) -> Self {
        unsafe extern "C" fn raise(
            _: *mut mca_btl_base_module_t,
            _: *mut mca_btl_base_endpoint_t,
            _: *mut c_void,
            _: *mut mca_btl_base_registration_handle_t,
            flag: *mut c_void,
            _: *mut c_void,
            _: c_int,
        ) {
            // SAFETY: `raising`'s caller keeps the flag.
            unsafe { &*flag.cast::<AtomicBool>() }.store(true, Release);
        }
        let (endpoint, local, local_handle, data) = Default::default();
        let context = ptr::from_ref(flag).cast_mut().cast();
        Self { callback: Some(raise), endpoint, local, local_handle, context, data }
    }

    #[inline]
    pub fn call(self) {
        if let Some(callback) = self.callback {
            // SAFETY: the host gave us this callback with these arguments.
            unsafe {
                callback(
                    MODULE.load(Relaxed),
                    self.endpoint,
                    self.local,
                    self.local_handle,
                    self.context,
                    self.data,
                    BTL_UCT_SUCCESS,
                )
            }
        }
    }

    /// # Safety
    /// The endpoint is ours, and `handle` is a copy of a peer's or null.
    #[inline(always)]
    pub(super) unsafe fn start(
        self,
        operation: Operation,
        address: u64,
        handle: *mut mca_btl_base_registration_handle_t,
    ) -> c_int {
        if relock::grants(self.endpoint.addr(), address, &operation) {
            if let Operation::Atomic(_, into) = operation {
                into.write(&[0; 8][..into.len()]);
            }
            self.call();
            return BTL_UCT_SUCCESS;
        }
        // This comes first because it is a barrier: the compiler would forget the kind of `transfer`.
        let engine = engine();
        // SAFETY: from the caller. The host copies handles to places of any alignment.
        let (peer, handle) = unsafe {
            (
                peer_of(self.endpoint),
                &if handle.is_null() {
                    Handle::NONE
                } else {
                    handle.cast::<Handle>().read_unaligned()
                },
            )
        };
        let done = self.callback.and(Some(self));
        let transfer = Transfer { operation, address, handle };
        let started = engine.with_context(
            #[inline(always)]
            |context| context.start(peer, transfer, done),
        );
        match started {
            Ok(()) => BTL_UCT_SUCCESS,
            Err(Refused::Full) => BTL_UCT_ERR_OUT_OF_RESOURCE,
            Err(Refused::Failed) => BTL_UCT_ERROR,
        }
    }

    /// # Safety
    /// As for [`Self::start`]. `local` is null, or has room for the old value.
    #[inline(always)]
    unsafe fn start_atomic(
        self,
        op: Option<AtomicOp>,
        operand: u64,
        flags: c_int,
        address: u64,
        handle: *mut mca_btl_base_registration_handle_t,
    ) -> c_int {
        // Only this error makes osc/rdma fall back to get and put.
        let Some(op) = op.filter(|_| flags & BTL_UCT_ATOMIC_FLAG_FLOAT == 0) else {
            return BTL_UCT_ERR_NOT_SUPPORTED;
        };
        let width =
            if flags & BTL_UCT_ATOMIC_FLAG_32BIT == 0 { Width::Bits64 } else { Width::Bits32 };
        let atomic = Atomic { op, width, operand };
        // SAFETY: from the caller.
        let into = unsafe {
            Span::new(self.local.cast(), if self.local.is_null() { 0 } else { width.bytes() })
        };
        let operation = Operation::Atomic(atomic, into);
        // SAFETY: from the caller.
        unsafe {
            if handle.is_null() {
                self.start_without_handle(atomic, into, address)
            } else {
                self.start(operation, address, handle)
            }
        }
    }

    /// osc/rdma of 4.1.4 passes no handle for a word that is mapped in this very process. With an
    /// endpoint, the word is in a window that other ranks reach through us, perhaps by a NIC.
    ///
    /// # Safety
    /// The endpoint is ours or null, and the word is valid.
    #[cold]
    unsafe fn start_without_handle(self, atomic: Atomic, into: Span, address: u64) -> c_int {
        // SAFETY: from the caller.
        let peer = (!self.endpoint.is_null()).then(|| unsafe { peer_of(self.endpoint) });
        if let Some(mut handle) =
            peer.and_then(|peer| engine().native_handle(peer, address, atomic.width))
        {
            // SAFETY: the endpoint is ours, and the handle its peer's.
            return unsafe {
                self.start(Operation::Atomic(atomic, into), address, (&raw mut handle).cast())
            };
        }
        // SAFETY: from the caller.
        let word = unsafe {
            Span::new(ptr::with_exposed_provenance_mut(address as usize), atomic.width.bytes())
        };
        into.write(&apply_atomic(atomic, word).to_le_bytes()[..into.len()]);
        self.call();
        BTL_UCT_SUCCESS
    }
}

/// Minimum and maximum are missing because the host does not say whether the word is signed.
fn atomic_op(op: c_uint) -> Option<AtomicOp> {
    match op {
        BTL_UCT_ATOMIC_ADD => Some(AtomicOp::Add),
        BTL_UCT_ATOMIC_AND => Some(AtomicOp::And),
        BTL_UCT_ATOMIC_OR => Some(AtomicOp::Or),
        BTL_UCT_ATOMIC_XOR => Some(AtomicOp::Xor),
        BTL_UCT_ATOMIC_SWAP => Some(AtomicOp::Swap),
        _ => None,
    }
}

/// Only pml/ob1 asks for exactly `REMOTE_READ`, for a long message. Null then makes it send frames.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_btl_uct_reg_mem(
    _module: *mut mca_btl_base_module_t,
    endpoint: *mut mca_btl_base_endpoint_t,
    base: *mut c_void,
    size: usize,
    flags: u32,
) -> *mut mca_btl_base_registration_handle_t {
    let is_for_any = endpoint.is_null() || endpoint.addr() == usize::MAX;
    // SAFETY: the endpoint is ours or "any", and the memory stays until it is deregistered.
    let (purpose, span) = unsafe {
        let purpose = match flags {
            _ if is_for_any && shim::btl_uct_shim_is_attaching() => Purpose::Attached,
            _ if is_for_any => Purpose::Window,
            BTL_UCT_REG_FLAG_REMOTE_READ => Purpose::Message(peer_of(endpoint)),
            BTL_UCT_REG_FLAG_REMOTE_WRITE => Purpose::Buffer(peer_of(endpoint)),
            _ => return ptr::from_ref(&LOCAL_ONLY).cast_mut().cast(),
        };
        (purpose, Span::new(base.cast(), size))
    };
    engine()
        .register(span, purpose)
        .map_or(ptr::null_mut(), |registration| Box::into_raw(registration).cast())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_btl_uct_dereg_mem(
    _module: *mut mca_btl_base_module_t,
    handle: *mut mca_btl_base_registration_handle_t,
) -> c_int {
    if !ptr::eq(handle.cast(), &LOCAL_ONLY) {
        // SAFETY: the host gives up a handle that we made from a box.
        engine().deregister(unsafe { Box::from_raw(handle.cast::<Registration>()) });
    }
    BTL_UCT_SUCCESS
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_btl_uct_put(
    _module: *mut mca_btl_base_module_t,
    endpoint: *mut mca_btl_base_endpoint_t,
    local: *mut c_void,
    address: u64,
    local_handle: *mut mca_btl_base_registration_handle_t,
    handle: *mut mca_btl_base_registration_handle_t,
    size: usize,
    _flags: c_int,
    _order: c_int,
    callback: RdmaCallback,
    context: *mut c_void,
    data: *mut c_void,
) -> c_int {
    let completion = || Completion { callback, endpoint, local, local_handle, context, data };
    // SAFETY: the host keeps the buffer until the callback, or without one until a flush.
    unsafe {
        if device::is_present() {
            return device::start(completion(), false, size, address, handle);
        }
        completion().start(Operation::Put(Span::new(local.cast(), size)), address, handle)
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_btl_uct_get(
    _module: *mut mca_btl_base_module_t,
    endpoint: *mut mca_btl_base_endpoint_t,
    local: *mut c_void,
    address: u64,
    local_handle: *mut mca_btl_base_registration_handle_t,
    handle: *mut mca_btl_base_registration_handle_t,
    size: usize,
    _flags: c_int,
    _order: c_int,
    callback: RdmaCallback,
    context: *mut c_void,
    data: *mut c_void,
) -> c_int {
    let completion = || Completion { callback, endpoint, local, local_handle, context, data };
    // SAFETY: the host keeps the buffer until the callback, or without one until a flush.
    unsafe {
        if device::is_present() {
            return device::start(completion(), true, size, address, handle);
        }
        completion().start(Operation::Get(Span::new(local.cast(), size)), address, handle)
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_btl_uct_aop(
    module: *mut mca_btl_base_module_t,
    endpoint: *mut mca_btl_base_endpoint_t,
    address: u64,
    handle: *mut mca_btl_base_registration_handle_t,
    op: c_uint,
    operand: u64,
    flags: c_int,
    order: c_int,
    callback: RdmaCallback,
    context: *mut c_void,
    data: *mut c_void,
) -> c_int {
    // SAFETY: the same call, with no place for the old value.
    unsafe {
        mca_btl_uct_afop(
            module,
            endpoint,
            ptr::null_mut(),
            address,
            ptr::null_mut(),
            handle,
            op,
            operand,
            flags,
            order,
            callback,
            context,
            data,
        )
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_btl_uct_afop(
    _module: *mut mca_btl_base_module_t,
    endpoint: *mut mca_btl_base_endpoint_t,
    local: *mut c_void,
    address: u64,
    local_handle: *mut mca_btl_base_registration_handle_t,
    handle: *mut mca_btl_base_registration_handle_t,
    op: c_uint,
    operand: u64,
    flags: c_int,
    _order: c_int,
    callback: RdmaCallback,
    context: *mut c_void,
    data: *mut c_void,
) -> c_int {
    let completion = Completion { callback, endpoint, local, local_handle, context, data };
    // SAFETY: the host keeps the place for the old value until the callback.
    unsafe { completion.start_atomic(atomic_op(op), operand, flags, address, handle) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_btl_uct_acswap(
    _module: *mut mca_btl_base_module_t,
    endpoint: *mut mca_btl_base_endpoint_t,
    local: *mut c_void,
    address: u64,
    local_handle: *mut mca_btl_base_registration_handle_t,
    handle: *mut mca_btl_base_registration_handle_t,
    compare: u64,
    value: u64,
    flags: c_int,
    _order: c_int,
    callback: RdmaCallback,
    context: *mut c_void,
    data: *mut c_void,
) -> c_int {
    let completion = Completion { callback, endpoint, local, local_handle, context, data };
    // SAFETY: the host keeps the place for the old value until the callback.
    unsafe {
        completion.start_atomic(Some(AtomicOp::CompareSwap(compare)), value, flags, address, handle)
    }
}

/// Waits for the operations of every thread, to every peer.
#[unsafe(no_mangle)]
pub extern "C" fn mca_btl_uct_flush(
    _module: *mut mca_btl_base_module_t,
    _endpoint: *mut mca_btl_base_endpoint_t,
) -> c_int {
    if engine().flush() { BTL_UCT_SUCCESS } else { BTL_UCT_ERR_NOT_SUPPORTED }
}
