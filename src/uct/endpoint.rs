//! An endpoint, and the operations on it.

use super::backlog::Backlog;
use super::iface::padded;
use super::span::copy;
use super::status::{check, explained};
use super::{AtomicCode, Error, Iface, Pinned, RemoteKey, ReplyLine, RingWriter, Roomy, Span};
use std::cell::OnceCell;
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr;
use std::rc::Rc;
use ucx_sys::{self as sys, ucx};

/// The longest message that is put together on the stack and sent as a short one.
const STAGED: usize = 256;

/// True if UCT took the operation, and false if it lacks the resources until some progress is made.
pub type Posted = Result<bool, Error>;

/// A place in a peer's memory. Transports that reach any memory take no key.
#[derive(Clone, Copy)]
pub struct Remote<'a> {
    pub address: u64,
    pub key: Option<&'a RemoteKey>,
}

impl Remote<'_> {
    fn raw_key(self) -> sys::uct_rkey_t {
        self.key.map_or(0, RemoteKey::raw)
    }
}

pub struct Endpoint {
    pub(super) raw: sys::uct_ep_h,
    pub(super) iface: Rc<Iface>,
    /// How much longer than its 8-byte header a staged message may be; `None` without short sends.
    staged_limit: Option<u16>,
    /// Once set, all frames go this way.
    pub(super) ring: OnceCell<Box<RingWriter>>,
    backlog: OnceCell<Box<Backlog>>,
}

/// The entry of the interface's table for an operation that its capabilities promise.
macro_rules! op {
    ($endpoint:expr, $name:ident) => {
        $endpoint.iface.ops.$name.expect("the transport has the operation")
    };
}

impl Endpoint {
    /// With the addresses of a peer's device and interface it is connected to that interface.
    /// Without, it waits for [`Self::join`].
    pub fn new(iface: &Rc<Iface>, peer: Option<(&[u8], &[u8])>) -> Result<Self, Error> {
        let peer = peer.map(|(device, iface)| (padded(device), padded(iface)));
        let mut params = Roomy::<sys::uct_ep_params>::default();
        params.value.field_mask = sys::UCT_EP_PARAM_FIELD_IFACE.into();
        params.value.iface = iface.raw;
        if let Some((device, iface)) = &peer {
            params.value.field_mask |=
                u64::from(sys::UCT_EP_PARAM_FIELD_DEV_ADDR | sys::UCT_EP_PARAM_FIELD_IFACE_ADDR);
            params.value.dev_addr = device.as_ptr().cast();
            params.value.iface_addr = iface.as_ptr().cast();
        }
        let mut raw = ptr::null_mut();
        // SAFETY: the mask names the fields that are set, and they outlive the call.
        explained(|| unsafe { ucx().uct_ep_create(params.as_mut_ptr(), &mut raw) })?;
        let staged_limit = iface.caps.am_short.min(STAGED).checked_sub(8).map(|limit| limit as u16);
        Ok(Self {
            raw,
            iface: iface.clone(),
            staged_limit,
            ring: OnceCell::new(),
            backlog: OnceCell::new(),
        })
    }

    /// A ring that could carry this endpoint's frames, with its address and packed key.
    pub fn allocate_ring(
        &self,
        next: Option<ReplyLine>,
    ) -> Result<(RingWriter, (u64, Vec<u8>)), Error> {
        if self.iface.caps.am_bcopy > RingWriter::LONGEST {
            return Err(Error("the lane's frames are too long for a ring".into()));
        }
        RingWriter::allocate(&self.iface, next)
    }

    pub fn switch_to(&self, mut ring: Box<RingWriter>) {
        ring.stop_sharing();
        assert!(self.ring.set(ring).is_ok(), "an endpoint switches once");
    }

    /// If the reader of this endpoint's ring is asleep, sends it an empty frame through UCT's queue.
    #[inline]
    pub fn wake_reader(&self, id: u8) -> Posted {
        if !self.ring.get().is_some_and(|ring| ring.rouse()) {
            return Ok(true);
        }
        // SAFETY: a lane with rings has short sends, and this one has no payload.
        posted(unsafe { op!(self, ep_am_short)(self.raw, id, 0, ptr::dangling(), 0) })
    }

    pub fn id(&self) -> usize {
        self.raw.addr()
    }

    pub fn address(&self) -> Result<Vec<u8>, Error> {
        let mut address = vec![0; self.iface.attributes.ep_addr_len];
        // SAFETY: the buffer has the length that the interface asked for.
        check(unsafe { ucx().uct_ep_get_address(self.raw, address.as_mut_ptr().cast()) })?;
        Ok(address)
    }

    /// Connects to a peer's endpoint.
    pub fn join(&self, device: &[u8], endpoint: &[u8]) -> Result<(), Error> {
        let (device, endpoint) = (padded(device), padded(endpoint));
        // SAFETY: the buffers are longer than any address.
        explained(|| unsafe {
            ucx().uct_ep_connect_to_ep(self.raw, device.as_ptr().cast(), endpoint.as_ptr().cast())
        })
    }

    /// Sends `head` and `body` as one frame, which fits `am_bcopy`. Both are free again on return.
    #[inline(always)]
    pub fn send(&self, id: u8, head: &[u8], body: &[u8]) -> Posted {
        let rest = (head.len() + body.len()).wrapping_sub(8);
        if self.ring.get().is_some() || self.staged_limit.is_none_or(|limit| rest > limit.into()) {
            return self.send_long(id, head, body);
        }
        let mut staged = MaybeUninit::<[u64; STAGED / 8]>::uninit();
        let start = staged.as_mut_ptr().cast::<u8>();
        // SAFETY: the frame is 8 to STAGED bytes, within `am_short`, and all are written before use.
        posted(unsafe {
            copy(head, start);
            copy(body, start.add(head.len()));
            op!(self, ep_am_short)(
                self.raw,
                id,
                start.cast::<u64>().read(),
                start.add(8).cast(),
                rest as u32,
            )
        })
    }

    #[inline(never)]
    fn send_long(&self, id: u8, head: &[u8], body: &[u8]) -> Posted {
        if let Some(ring) = self.ring.get() {
            return Ok(ring.send_parts(id, head, body));
        }
        let len = head.len() + body.len();
        if self.iface.gathers && len <= self.iface.caps.am_short {
            let parts = [head, body].map(|part| iov(part.as_ptr().cast_mut(), part.len(), None));
            // SAFETY: the length is within `am_short`, and UCT copies what it cannot send at once.
            return posted(unsafe {
                op!(self, ep_am_short_iov)(self.raw, id, parts.as_ptr(), parts.len())
            });
        }
        self.send_packed(id, len, |frame| {
            frame.slice(0, head.len()).write(head);
            frame.slice(head.len(), body.len()).write(body);
        })
    }

    /// Sends a frame of `len` bytes that `fill` writes. It runs only if there is room for the frame.
    #[inline]
    pub fn send_packed<F: FnMut(Span)>(&self, id: u8, len: usize, fill: F) -> Posted {
        assert!(len <= self.iface.caps.am_bcopy);
        if let Some(ring) = self.ring.get() {
            return Ok(ring.send(id, len, fill));
        }
        let mut job = (len, fill);
        // SAFETY: the length is within `am_bcopy`, and `pack` runs before the call returns.
        packed(unsafe {
            op!(self, ep_am_bcopy)(self.raw, id, Some(pack::<F>), (&raw mut job).cast(), 0)
        })
    }

    /// Sends `body` from where it lies. It and `head` are in use until the event with `cookie`.
    pub fn send_in_place(
        &self,
        id: u8,
        head: Span,
        body: Span,
        memory: &Pinned,
        cookie: u64,
    ) -> Posted {
        let caps = &self.iface.caps;
        assert!(
            head.len() <= caps.am_header
                && caps.am_zcopy.admits(head.len() + body.len())
                && memory.holds(body)
        );
        let body = iov(body.as_ptr(), body.len(), Some(memory));
        // SAFETY: the lengths are within the limits, and the spans outlive the operation.
        self.ticketed(cookie, |done, _| unsafe {
            op!(self, ep_am_zcopy)(
                self.raw,
                id,
                head.as_ptr().cast(),
                head.len() as u32,
                &body,
                1,
                0,
                done,
            )
        })
    }

    /// Puts up to `put_bcopy` bytes, which are free again on return. No event follows.
    pub fn put_buffered(&self, bytes: &[u8], to: Remote) -> Posted {
        if bytes.len() <= self.iface.caps.put_short {
            // SAFETY: the length is within `put_short`.
            return posted(unsafe {
                op!(self, ep_put_short)(
                    self.raw,
                    bytes.as_ptr().cast(),
                    bytes.len() as u32,
                    to.address,
                    to.raw_key(),
                )
            });
        }
        assert!(bytes.len() <= self.iface.caps.put_bcopy);
        fn post<F: FnMut(Span)>(endpoint: &Endpoint, mut job: (usize, F), to: Remote) -> isize {
            // SAFETY: the length is within `put_bcopy`, and `pack` runs before the call returns.
            unsafe {
                op!(endpoint, ep_put_bcopy)(
                    endpoint.raw,
                    Some(pack::<F>),
                    (&raw mut job).cast(),
                    to.address,
                    to.raw_key(),
                )
            }
        }
        packed(post(self, (bytes.len(), |buffer: Span| buffer.write(bytes)), to))
    }

    /// Puts without a copy. No event follows: the caller learns otherwise when `from` is free.
    pub fn put(&self, from: Span, memory: Option<&Pinned>, to: Remote) -> Posted {
        assert!(
            self.iface.caps.put_zcopy.admits(from.len())
                && memory.is_none_or(|memory| memory.holds(from))
        );
        let from = iov(from.as_ptr(), from.len(), memory);
        // SAFETY: the length is within the limits, and the span outlives the operation.
        posted(unsafe {
            op!(self, ep_put_zcopy)(self.raw, &from, 1, to.address, to.raw_key(), ptr::null_mut())
        })
    }

    /// Gets without a copy.
    pub fn get(&self, into: Span, memory: &Pinned, from: Remote, cookie: u64) -> Posted {
        assert!(self.iface.caps.get_zcopy.admits(into.len()) && memory.holds(into));
        let into = iov(into.as_ptr(), into.len(), Some(memory));
        // SAFETY: the length is within the limits, and the span outlives the operation.
        self.ticketed(cookie, |done, _| unsafe {
            op!(self, ep_get_zcopy)(self.raw, &into, 1, from.address, from.raw_key(), done)
        })
    }

    /// Puts or gets on a transport that copies during its own progress, and waits for the end.
    pub fn copy_now(&self, local: Span, address: u64, is_put: bool) -> Result<(), Error> {
        unsafe extern "C" fn nothing(_: *mut sys::uct_completion_t) {}
        let caps = &self.iface.caps;
        assert!(
            if is_put { caps.put_zcopy } else { caps.get_zcopy }.admits(local.len())
                && !self.iface.worker.is_polling()
        );
        let start = if is_put { op!(self, ep_put_zcopy) } else { op!(self, ep_get_zcopy) };
        let mut completion =
            sys::uct_completion_t { func: Some(nothing), count: 1, status: sys::UCS_OK };
        let (completion, local) = (&raw mut completion, iov(local.as_ptr(), local.len(), None));
        // SAFETY: the length is within the limits, and we stay until UCT lets go of the completion.
        check(unsafe {
            match start(self.raw, &local, 1, address, 0, completion) {
                sys::UCS_INPROGRESS => {
                    while completion.read().count > 0 {
                        self.iface.progress();
                    }
                    (*completion).status
                }
                status => status,
            }
        })
    }

    /// Gets up to `get_bcopy` bytes into memory that need not be registered.
    pub fn get_buffered(&self, into: Span, from: Remote, cookie: u64) -> Posted {
        assert!(into.len() <= self.iface.caps.get_bcopy);
        // SAFETY: the length is within `get_bcopy`, and the span outlives the operation.
        self.ticketed(cookie, |done, _| unsafe {
            op!(self, ep_get_bcopy)(
                self.raw,
                Some(unpack),
                into.as_ptr().cast(),
                into.len(),
                from.address,
                from.raw_key(),
                done,
            )
        })
    }

    /// Reads one byte behind all earlier puts, so that its event finds them in the target's memory.
    pub fn read_back(&self, from: Remote, cookie: u64) -> Posted {
        // SAFETY: the endpoint is alive, and the byte lands in the ticket.
        self.ticketed(cookie, |done, value| unsafe {
            match if self.iface.reorders { op!(self, ep_fence)(self.raw, 0) } else { sys::UCS_OK } {
                sys::UCS_OK => op!(self, ep_get_bcopy)(
                    self.raw,
                    Some(unpack),
                    value.cast(),
                    1,
                    from.address,
                    from.raw_key(),
                    done,
                ),
                refused => refused,
            }
        })
    }

    /// A fetching atomic, on 32 bits if `narrow`. Only compare-and-swap reads `expected`.
    pub fn atomic(
        &self,
        code: AtomicCode,
        narrow: bool,
        operand: u64,
        expected: u64,
        on: Remote,
        cookie: u64,
    ) -> Posted {
        assert!(
            if narrow { self.iface.caps.atomics32 } else { self.iface.caps.atomics64 }.has(code)
        );
        let (address, key, raw) = (on.address, on.raw_key(), self.raw);
        // SAFETY: the transport has the operation, and its result lands in the ticket.
        self.ticketed(cookie, |done, old| unsafe {
            match (code, narrow) {
                (AtomicCode::CompareSwap, true) => op!(self, ep_atomic_cswap32)(
                    raw,
                    expected as u32,
                    operand as u32,
                    address,
                    key,
                    old.cast(),
                    done,
                ),
                (AtomicCode::CompareSwap, false) => {
                    op!(self, ep_atomic_cswap64)(raw, expected, operand, address, key, old, done)
                }
                (_, true) => op!(self, ep_atomic32_fetch)(
                    raw,
                    code as u32,
                    operand as u32,
                    old.cast(),
                    address,
                    key,
                    done,
                ),
                (_, false) => {
                    op!(self, ep_atomic64_fetch)(raw, code as u32, operand, old, address, key, done)
                }
            }
        })
    }

    /// Whether part of a frame that was taken will not leave until the interface is progressed.
    #[inline]
    pub fn has_backlog(&self) -> bool {
        // SAFETY: the endpoint is alive, and the box stays until its drop.
        self.iface.gathers
            && unsafe { self.backlog.get_or_init(Box::default).exists(&self.iface.ops, self.raw) }
    }

    /// Whether the transport has finished with everything sent so far.
    pub fn is_flushed(&self) -> bool {
        // SAFETY: the endpoint is alive, and no completion is asked for.
        unsafe { op!(self, ep_flush)(self.raw, 0, ptr::null_mut()) == sys::UCS_OK }
    }

    /// `post` gets a completion, and a word that stays in place until then.
    fn ticketed(
        &self,
        cookie: u64,
        post: impl FnOnce(*mut sys::uct_completion_t, *mut u64) -> sys::ucs_status_t,
    ) -> Posted {
        // SAFETY: the ticket is valid, and only addresses are taken.
        posted(self.iface.worker.with_ticket(cookie, |ticket| unsafe {
            post(&raw mut (*ticket).completion, &raw mut (*ticket).value)
        }))
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        if let Some(backlog) = self.backlog.get() {
            // SAFETY: the endpoint is alive until the next statement.
            unsafe { backlog.forget(&self.iface.ops, self.raw) }
        }
        // SAFETY: the interface is still open, and no request of ours is pending.
        unsafe { ucx().uct_ep_destroy(self.raw) }
    }
}

#[inline(always)]
fn posted(status: sys::ucs_status_t) -> Posted {
    match status {
        0.. => Ok(true),
        sys::UCS_ERR_NO_RESOURCE => Ok(false),
        _ => Err(Error::from_status(status)),
    }
}

#[inline(always)]
fn packed(len_or_status: isize) -> Posted {
    posted(len_or_status.min(0) as sys::ucs_status_t)
}

fn iov(start: *mut u8, length: usize, memory: Option<&Pinned>) -> sys::uct_iov {
    sys::uct_iov {
        buffer: start.cast(),
        length,
        memh: memory.map_or(ptr::null_mut(), Pinned::raw),
        stride: 0,
        count: 1,
    }
}

unsafe extern "C" fn pack<F: FnMut(Span)>(buffer: *mut c_void, job: *mut c_void) -> usize {
    // SAFETY: `job` is on the stack of the call that is running us, which checked that its length
    // fits UCT's buffer.
    let (len, fill, buffer) = unsafe {
        let (len, fill) = &mut *job.cast::<(usize, F)>();
        (*len, fill, Span::new(buffer.cast(), *len))
    };
    fill(buffer);
    len
}

unsafe extern "C" fn unpack(into: *mut c_void, data: *const c_void, len: usize) {
    // SAFETY: `into` is the span of a get of this length.
    unsafe { ptr::copy_nonoverlapping(data.cast::<u8>(), into.cast(), len) }
}
