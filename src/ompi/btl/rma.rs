//! The entry points for registration, put, get, atomics and flush.
//!
//! None of these returns 1: an operation that is accepted calls back, if it has a callback. Local
//! handles are only passed back, because the engine registers local buffers when it gains by it.

use super::callback::Callback;
use super::{Btl, with_btl};
use crate::engine::{
    Completion, Error, Exposed, Operation, Refused, Registration, Scope, SendMode, Transfer,
};
use crate::mem::{Atomic, AtomicOp, Buffer, BufferMut, Lent, Width};
use crate::ompi::accelerator;
use crate::ompi::compat::{osc_rdma, relock};
use crate::ompi::output;
use crate::ompi::types::*;
use crate::proto::wire::Handle;
use std::ffi::{c_int, c_uint, c_void};
use std::ptr;

/// The handle of every buffer that no peer will touch.
static LOCAL_ONLY: Handle = Handle::NONE;

/// Where an operation acts.
#[derive(Clone, Copy)]
struct Remote {
    address: u64,
    /// Null, or a copy of a peer's handle at a place of any alignment.
    handle: *mut mca_btl_base_registration_handle_t,
}

impl Remote {
    /// # Safety
    /// The handle is as its field says.
    #[inline(always)]
    unsafe fn handle(self) -> Handle {
        if self.handle.is_null() {
            Handle::NONE
        } else {
            // SAFETY: from the caller.
            unsafe { self.handle.cast::<Handle>().read_unaligned() }
        }
    }
}

#[inline(always)]
fn status_of(started: Result<(), Refused>) -> c_int {
    match started {
        Ok(()) => BTL_UCT_SUCCESS,
        Err(Refused::Full) => BTL_UCT_ERR_OUT_OF_RESOURCE,
        Err(Refused::Invalid(error)) => output::abort(&*error),
    }
}

impl Btl {
    #[inline(always)]
    fn scope_of(&self, handle: &Handle) -> &Scope {
        if handle.is_message != 0 { &self.messages } else { &self.windows }
    }

    /// Starts an operation that ends in Open MPI's callback.
    ///
    /// # Safety
    /// The callback's endpoint is ours, and `remote` is valid.
    #[inline(always)]
    unsafe fn start(&self, operation: Operation, remote: Remote, callback: Callback) -> c_int {
        if relock::grants(self.defects, callback.endpoint.addr(), remote.address, &operation) {
            if let Operation::Atomic(_, into) = operation {
                into.buffer().write_word(0);
            }
            callback.end(Ok(()), false);
            return BTL_UCT_SUCCESS;
        }
        // SAFETY: from the caller.
        unsafe {
            let handle = &remote.handle();
            let completion = move || callback.into_completion(handle.is_message != 0);
            self.submit(
                callback.endpoint,
                Transfer { operation, address: remote.address, handle },
                completion,
            )
        }
    }

    /// In software, puts and gets share frames until the next progress. An atomic leaves at once and takes
    /// them along, because osc/rdma releases a lock with one and returns without making progress.
    ///
    /// # Safety
    /// The endpoint is ours.
    #[inline(always)]
    unsafe fn submit(
        &self,
        endpoint: *mut mca_btl_base_endpoint_t,
        transfer: Transfer,
        completion: impl FnOnce() -> Option<Completion>,
    ) -> c_int {
        // SAFETY: from the caller.
        let peer = unsafe { self.peer(endpoint) };
        let scope = self.scope_of(transfer.handle);
        let is_atomic = matches!(transfer.operation, Operation::Atomic(..));
        let mode = if is_atomic { SendMode::Now } else { SendMode::Aggregate };
        let started = self.engine.with_context(
            #[inline(always)]
            move |context| context.rma.start(peer, transfer, scope, completion(), mode),
        );
        status_of(started)
    }

    /// Starts a put or a get of `len` bytes at `callback.local`.
    ///
    /// # Safety
    /// As for [`Self::start`], and that buffer stays until the callback, or without one until a flush.
    #[inline(always)]
    unsafe fn transfer(
        &self,
        is_get: bool,
        len: usize,
        remote: Remote,
        callback: Callback,
    ) -> c_int {
        let local = callback.local.cast::<u8>();
        // SAFETY: from the caller.
        unsafe {
            if accelerator::is_on_device(callback.local) {
                self.transfer_on_device(is_get, len, remote, callback.copy())
            } else if is_get {
                self.start(Operation::Get(Lent::new(BufferMut::new(local, len))), remote, callback)
            } else {
                self.start(Operation::Put(Lent::new(Buffer::new(local, len))), remote, callback)
            }
        }
    }

    /// # Safety
    /// As for [`Self::transfer`], and the buffer is a device's.
    #[cold]
    #[inline(never)]
    unsafe fn transfer_on_device(
        &self,
        is_get: bool,
        len: usize,
        remote: Remote,
        callback: Callback,
    ) -> c_int {
        // SAFETY: from the caller, and the engine knows that the buffer is a GPU's.
        let (peer, handle, operation) = unsafe {
            let local = BufferMut::new(callback.local.cast(), len);
            let operation = if is_get {
                Operation::Get(Lent::new(local))
            } else {
                Operation::Put(Lent::new(local.read_only()))
            };
            (self.peer(callback.endpoint), &remote.handle(), operation)
        };
        let transfer = Transfer { operation, address: remote.address, handle };
        let completion = callback.into_completion(handle.is_message != 0);
        status_of(self.engine.with_context(|context| {
            context.rma.start_on_device(peer, transfer, self.scope_of(handle), completion)
        }))
    }

    /// # Safety
    /// As for [`Self::start`]. `callback.local` is null, or has room for the old value until the callback.
    #[inline(always)]
    unsafe fn atomic(
        &self,
        (op, operand, flags): (Option<AtomicOp>, u64, c_int),
        remote: Remote,
        callback: Callback,
    ) -> c_int {
        // Only this error makes osc/rdma fall back to get and put.
        let Some(op) = op.filter(|_| flags & BTL_UCT_ATOMIC_FLAG_FLOAT == 0) else {
            return BTL_UCT_ERR_NOT_SUPPORTED;
        };
        let width =
            if flags & BTL_UCT_ATOMIC_FLAG_32BIT == 0 { Width::Bits64 } else { Width::Bits32 };
        let (atomic, local) = (Atomic { op, width, operand }, callback.local.cast::<u8>());
        // SAFETY: from the caller.
        unsafe {
            let into = BufferMut::new(local, if local.is_null() { 0 } else { width.bytes() });
            if remote.handle.is_null() {
                self.atomic_without_handle(atomic, into, remote.address, callback.copy())
            } else {
                self.start(Operation::Atomic(atomic, Lent::new(into)), remote, callback)
            }
        }
    }

    /// # Safety
    /// As for [`Self::atomic`], but the endpoint may be null. The word is mapped in this process.
    #[cold]
    unsafe fn atomic_without_handle(
        &self,
        atomic: Atomic,
        into: BufferMut,
        address: u64,
        callback: Callback,
    ) -> c_int {
        // SAFETY: from the caller. A handle that is returned is that of the endpoint's peer.
        unsafe {
            let peer = (!callback.endpoint.is_null()).then(|| self.peer(callback.endpoint));
            match osc_rdma::local_atomic(&self.engine, peer, address, atomic) {
                Ok(old) => {
                    into.write_word(old);
                    callback.end(Ok(()), false);
                    BTL_UCT_SUCCESS
                }
                Err(mut handle) => {
                    let remote = Remote { address, handle: (&raw mut handle).cast() };
                    self.start(Operation::Atomic(atomic, Lent::new(into)), remote, callback)
                }
            }
        }
    }
}

/// Minimum and maximum are missing because Open MPI does not say whether the word is signed.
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
    // SAFETY: the endpoint is ours or "any". Open MPI keeps the memory until it deregisters it, which it
    // does once its peers are done with it.
    with_btl(|btl| unsafe {
        let exposed = match flags & !BTL_UCT_REG_FLAG_GPU {
            _ if is_for_any => osc_rdma::exposed(BufferMut::new(base.cast(), size)),
            BTL_UCT_REG_FLAG_REMOTE_READ => {
                Exposed::SendBuffer(Buffer::new(base.cast(), size), btl.peer(endpoint))
            }
            BTL_UCT_REG_FLAG_REMOTE_WRITE => {
                Exposed::ReceiveBuffer(BufferMut::new(base.cast(), size), btl.peer(endpoint))
            }
            _ => return ptr::from_ref(&LOCAL_ONLY).cast_mut().cast(),
        };
        let registration =
            btl.engine.register(exposed).unwrap_or_else(|error| output::abort(&error));
        registration.map_or(ptr::null_mut(), |registration| Box::into_raw(registration).cast())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_btl_uct_dereg_mem(
    _module: *mut mca_btl_base_module_t,
    handle: *mut mca_btl_base_registration_handle_t,
) -> c_int {
    if !ptr::eq(handle.cast(), &LOCAL_ONLY) {
        // SAFETY: Open MPI gives up a handle that we made from a box.
        let registration = unsafe { Box::from_raw(handle.cast::<Registration>()) };
        with_btl(|btl| btl.engine.deregister(registration));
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
    let callback = Callback { function: callback, endpoint, local, local_handle, context, data };
    // SAFETY: Open MPI keeps the buffer until the callback, or without one until a flush.
    with_btl(
        #[inline(always)]
        move |btl| unsafe { btl.transfer(false, size, Remote { address, handle }, callback) },
    )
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
    let callback = Callback { function: callback, endpoint, local, local_handle, context, data };
    // SAFETY: Open MPI keeps the buffer until the callback, or without one until a flush.
    with_btl(
        #[inline(always)]
        move |btl| unsafe { btl.transfer(true, size, Remote { address, handle }, callback) },
    )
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
    let callback = Callback { function: callback, endpoint, local, local_handle, context, data };
    let atomic = (atomic_op(op), operand, flags);
    // SAFETY: Open MPI keeps the place for the old value until the callback.
    with_btl(
        #[inline(always)]
        move |btl| unsafe { btl.atomic(atomic, Remote { address, handle }, callback) },
    )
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
    let callback = Callback { function: callback, endpoint, local, local_handle, context, data };
    let atomic = (Some(AtomicOp::CompareSwap(compare)), value, flags);
    // SAFETY: Open MPI keeps the place for the old value until the callback.
    with_btl(
        #[inline(always)]
        move |btl| unsafe { btl.atomic(atomic, Remote { address, handle }, callback) },
    )
}

/// Waits for the operations on windows, of every thread and to every peer.
#[unsafe(no_mangle)]
pub extern "C" fn mca_btl_uct_flush(
    _module: *mut mca_btl_base_module_t,
    _endpoint: *mut mca_btl_base_endpoint_t,
) -> c_int {
    match with_btl(|btl| btl.engine.flush(&btl.windows)).as_ref().map_err(|error| &**error) {
        Ok(()) => BTL_UCT_SUCCESS,
        Err(Error::FlushInCallback) => BTL_UCT_ERR_NOT_SUPPORTED,
        // osc/rdma ignores the result, so a lost access has to end the job.
        Err(error) => output::abort(error),
    }
}
