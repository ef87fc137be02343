//! An endpoint's puts, gets and atomics.

use super::endpoint::Endpoint;
use super::memory::{MemoryHandle, RemoteKey};
use super::status::{check, posted, posted_len};
use super::worker::Notify;
use super::{iov, pack};
use crate::lane::{Error, Posted};
use crate::mem::{Buffer, BufferMut, Width};
use crate::proto::select::AtomicCode;
use std::ffi::c_void;
use std::ptr;
use ucx_sys as sys;

/// A place in a peer's registered memory.
#[derive(Clone, Copy)]
pub struct Remote<'a> {
    pub address: u64,
    pub key: &'a RemoteKey,
}

impl Remote<'_> {
    fn rkey(self) -> sys::uct_rkey_t {
        self.key.raw()
    }
}

impl Endpoint {
    /// Puts up to `put_bcopy` bytes, which are free again on return. No event follows.
    pub fn put_bcopy(&self, from: Buffer, to: Remote) -> Posted {
        self.assert_checks_keys();
        if from.len() <= self.caps().put_short {
            let (start, len) = (from.as_ptr().cast(), from.len() as u32);
            // SAFETY: the length is within `put_short`.
            return posted(unsafe {
                op!(self, ep_put_short)(self.raw, start, len, to.address, to.rkey())
            });
        }
        assert!(from.len() <= self.caps().put_bcopy);
        // SAFETY: the length is within `put_bcopy`.
        posted_len(pack(
            from.len(),
            &mut |into| into.copy_from(from),
            |callback, argument| unsafe {
                op!(self, ep_put_bcopy)(self.raw, callback, argument, to.address, to.rkey())
            },
        ))
    }

    /// Puts without a copy. No event follows.
    ///
    /// # Safety
    /// `from` and `memory` stay valid until the caller learns otherwise that the bytes have arrived.
    pub unsafe fn put_zcopy(&self, from: Buffer, memory: &MemoryHandle, to: Remote) -> Posted {
        self.assert_checks_keys();
        assert!(self.caps().put_zcopy.admits(from.len()));
        let from = iov(from, memory.raw_for(from));
        // SAFETY: the length is within the limits. The rest is from the caller.
        posted(unsafe {
            op!(self, ep_put_zcopy)(self.raw, &from, 1, to.address, to.rkey(), ptr::null_mut())
        })
    }

    /// Gets without a copy if `into` is registered, and otherwise up to `get_bcopy` bytes.
    ///
    /// # Safety
    /// `into` and `memory` stay valid until the event, and the transport is a NIC's.
    pub unsafe fn get(
        &self,
        into: BufferMut,
        memory: Option<&MemoryHandle>,
        from: Remote,
        notify: Notify,
    ) -> Posted {
        let Some(memory) = memory else {
            assert!(into.len() <= self.caps().get_bcopy);
            // SAFETY: the length is within `get_bcopy`. The rest is from the caller.
            return self
                .with_request(notify, |done, _| unsafe { self.get_bcopy(into, from, done) });
        };
        assert!(self.caps().get_zcopy.admits(into.len()));
        let into = iov(into, memory.raw_for(into));
        // SAFETY: the length is within the limits. The rest is from the caller.
        self.with_request(notify, |done, _| unsafe {
            op!(self, ep_get_zcopy)(self.raw, &into, 1, from.address, from.rkey(), done)
        })
    }

    /// Reads one byte after all earlier puts, so that its event finds them in the target's memory.
    pub fn read_back(&self, from: Remote, notify: Notify) -> Posted {
        self.assert_checks_keys();
        // SAFETY: the endpoint is alive, and the byte lands in the request.
        self.with_request(notify, |done, value| unsafe {
            match if self.iface.reorders { op!(self, ep_fence)(self.raw, 0) } else { sys::UCS_OK } {
                sys::UCS_OK => self.get_bcopy(BufferMut::new(value.cast(), 1), from, done),
                refused => refused,
            }
        })
    }

    /// A fetching atomic. Only compare-and-swap reads `expected`.
    pub fn atomic(
        &self,
        (code, width): (AtomicCode, Width),
        (operand, expected): (u64, u64),
        on: Remote,
        notify: Notify,
    ) -> Posted {
        self.assert_checks_keys();
        assert!(self.caps().atomics(width).has(code));
        let (address, key, raw) = (on.address, on.rkey(), self.raw);
        // SAFETY: the transport has the operation, and its result lands in the request.
        self.with_request(notify, |done, old| unsafe {
            match (code, width) {
                (AtomicCode::CompareSwap, Width::Bits32) => {
                    let swap = op!(self, ep_atomic_cswap32);
                    swap(raw, expected as u32, operand as u32, address, key, old.cast(), done)
                }
                (AtomicCode::CompareSwap, Width::Bits64) => {
                    op!(self, ep_atomic_cswap64)(raw, expected, operand, address, key, old, done)
                }
                (_, Width::Bits32) => {
                    let fetch = op!(self, ep_atomic32_fetch);
                    fetch(raw, code as u32, operand as u32, old.cast(), address, key, done)
                }
                (_, Width::Bits64) => {
                    op!(self, ep_atomic64_fetch)(raw, code as u32, operand, old, address, key, done)
                }
            }
        })
    }

    /// Puts by cma, and waits for the end. The kernel writes wherever it is told, so only the engine may
    /// call this, after it has checked the range.
    pub(crate) fn cma_write(&self, from: Buffer, to: u64) -> Result<(), Error> {
        assert!(self.caps().put_zcopy.admits(from.len()));
        self.cma(op!(self, ep_put_zcopy), iov(from, ptr::null_mut()), to)
    }

    /// Gets by cma, and waits for the end.
    pub(crate) fn cma_read(&self, into: BufferMut, from: u64) -> Result<(), Error> {
        assert!(self.caps().get_zcopy.admits(into.len()));
        self.cma(op!(self, ep_get_zcopy), iov(into, ptr::null_mut()), from)
    }

    /// cma copies during its own progress, which delivers no frames.
    fn cma(&self, start: Zcopy, local: sys::uct_iov, address: u64) -> Result<(), Error> {
        unsafe extern "C" fn nothing(_: *mut sys::uct_completion_t) {}
        assert!(self.caps().am_bcopy == 0 && !self.iface.worker.is_polling());
        let mut completion =
            sys::uct_completion_t { func: Some(nothing), count: 1, status: sys::UCS_OK };
        let completion = &raw mut completion;
        // SAFETY: the length is within the limits, and we stay until UCT lets go of the completion.
        check(unsafe {
            match start(self.raw, &local, 1, address, 0, completion) {
                sys::UCS_INPROGRESS => {
                    while completion.read().count > 0 {
                        (self.iface.progress)(self.iface.raw);
                    }
                    (*completion).status
                }
                status => status,
            }
        })
    }

    /// # Safety
    /// `into` is within `get_bcopy`. It and `done` stay valid until UCT completes `done`.
    unsafe fn get_bcopy(
        &self,
        into: BufferMut,
        from: Remote,
        done: *mut sys::uct_completion_t,
    ) -> sys::ucs_status_t {
        unsafe extern "C" fn unpack(into: *mut c_void, data: *const c_void, len: usize) {
            // SAFETY: `into` is the buffer of a get of this length.
            unsafe { ptr::copy_nonoverlapping(data.cast::<u8>(), into.cast(), len) }
        }
        let (get, start) = (op!(self, ep_get_bcopy), into.as_ptr().cast());
        // SAFETY: from the caller.
        unsafe { get(self.raw, Some(unpack), start, into.len(), from.address, from.rkey(), done) }
    }

    /// A NIC checks an address against its key. A transport within the node would access any address.
    fn assert_checks_keys(&self) {
        assert!(self.iface.is_nic);
    }

    /// `post` gets a completion, and a word that stays in place until UCT completes it.
    pub(super) fn with_request(
        &self,
        notify: Notify,
        post: impl FnOnce(*mut sys::uct_completion_t, *mut u64) -> sys::ucs_status_t,
    ) -> Posted {
        // SAFETY: the request is valid, and only addresses are taken.
        posted(self.iface.worker.with_request(notify, |request| unsafe {
            post(&raw mut (*request).completion, &raw mut (*request).value)
        }))
    }
}

type Zcopy = unsafe extern "C" fn(
    sys::uct_ep_h,
    *const sys::uct_iov,
    usize,
    u64,
    sys::uct_rkey_t,
    *mut sys::uct_completion_t,
) -> sys::ucs_status_t;
