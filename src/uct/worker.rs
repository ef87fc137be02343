//! A UCT worker, and the callbacks through which UCT reports to it.

use super::callback_queue::QueueLayout;
use super::status::{self, explained};
use crate::lane::{CompletionHandler, Error, Event, Events, Handlers, Inflows, Outflow};
use rustc_hash::FxHashMap;
use std::cell::{Cell, RefCell, UnsafeCell};
use std::ffi::{c_uint, c_void};
use std::ptr;
use std::rc::{Rc, Weak};
use ucx_sys::{self as sys, ucx};

/// Says who hears of an operation's end, and under which key: see [`CompletionHandler`].
pub struct Notify(pub Weak<dyn CompletionHandler>, pub usize);

/// What UCT holds from the posting of an operation until its callback.
#[repr(C)]
pub(super) struct Request {
    pub completion: sys::uct_completion_t,
    /// Where an atomic puts the value that it fetched.
    pub value: u64,
    notify: Option<Notify>,
    worker: *const Worker,
}

pub struct Worker {
    pub(super) raw: sys::uct_worker_h,
    async_context: *mut sys::ucs_async_context_t,
    queue_layout: QueueLayout,
    /// Where frames go during a progress call, and null outside one.
    handlers: Cell<*const Handlers>,
    pub events: Rc<Events>,
    /// What a peer needs to open a flow to it.
    pub(super) token: u64,
    pub inflows: Inflows,
    /// By the address of their endpoints.
    pub(super) outflows: RefCell<FxHashMap<usize, Rc<Outflow>>>,
    #[expect(clippy::vec_box, reason = "UCT holds their addresses")]
    requests: RefCell<Vec<Box<UnsafeCell<Request>>>>,
    free_requests: RefCell<Vec<*mut Request>>,
}

impl Worker {
    /// If it `changes_threads`, a ConnectX pays a fence for each operation.
    pub fn new(token: u64, changes_threads: bool) -> Result<Rc<Self>, Error> {
        let (mut async_context, mut raw) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: each call gets valid outputs, and what is destroyed after an error has no user.
        let queue_layout = unsafe {
            let mode = sys::UCS_ASYNC_MODE_THREAD_MUTEX;
            explained(|| ucx().ucs_async_context_create(mode, &mut async_context))?;
            let mode = match changes_threads {
                true => sys::UCS_THREAD_MODE_SERIALIZED,
                false => sys::UCS_THREAD_MODE_SINGLE,
            };
            explained(|| ucx().uct_worker_create(async_context, mode, &mut raw))
                .and_then(|()| QueueLayout::of(raw).inspect_err(|_| ucx().uct_worker_destroy(raw)))
                .inspect_err(|_| ucx().ucs_async_context_destroy(async_context))?
        };
        let events = Rc::<Events>::default();
        Ok(Rc::new(Self {
            raw,
            async_context,
            queue_layout,
            handlers: Cell::new(ptr::null()),
            token,
            inflows: Inflows::new(token, events.clone()),
            outflows: RefCell::default(),
            events,
            requests: RefCell::default(),
            free_requests: RefCell::default(),
        }))
    }

    pub(super) fn is_polling(&self) -> bool {
        !self.handlers.get().is_null()
    }

    /// Runs one of UCT's progress functions, unless one is running: recursion would deliver twice.
    #[inline(always)]
    pub(super) fn poll(&self, handlers: &Handlers, progress: impl FnOnce() -> u32) -> u32 {
        if self.is_polling() {
            return 0;
        }
        self.handlers.set(handlers);
        let count = progress();
        self.handlers.set(ptr::null());
        count
    }

    /// Progresses every interface, and runs the callbacks that UCT has deferred.
    pub fn progress(&self, handlers: &Handlers) -> u32 {
        // SAFETY: the worker is alive, and `poll` rules out recursion.
        self.poll(handlers, || unsafe { self.queue_layout.dispatch(self.raw) })
    }

    /// Posts an operation with a fresh request. Unless `post` refuses or fails, an event follows.
    pub(super) fn with_request(
        &self,
        notify: Notify,
        post: impl FnOnce(*mut Request) -> sys::ucs_status_t,
    ) -> sys::ucs_status_t {
        let completion =
            sys::uct_completion_t { func: Some(completed), count: 1, status: sys::UCS_OK };
        let fresh = Request { completion, value: 0, notify: Some(notify), worker: self };
        let free = self.free_requests.borrow_mut().pop();
        let request = match free {
            Some(request) => {
                // SAFETY: a free request is one of `requests` that UCT has given back.
                unsafe { *request = fresh };
                request
            }
            None => {
                let mut requests = self.requests.borrow_mut();
                requests.push(Box::new(UnsafeCell::new(fresh)));
                requests[requests.len() - 1].get()
            }
        };
        let status = post(request);
        match status {
            sys::UCS_INPROGRESS => {}
            // SAFETY: UCT calls back only after `UCS_INPROGRESS`, so the request is ours.
            sys::UCS_OK => unsafe { completed(request.cast()) },
            _ => self.free_requests.borrow_mut().push(request),
        }
        status
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // SAFETY: every interface holds an `Rc` of its worker, so all of them are closed.
        unsafe {
            ucx().uct_worker_destroy(self.raw);
            ucx().ucs_async_context_destroy(self.async_context);
        }
    }
}

/// UCT's active-message callback for the frame id `ID`.
///
/// # Safety
/// `worker` is the [`Worker`] of the interface, and `data` has `len` bytes.
pub(super) unsafe extern "C" fn received<const ID: u8>(
    worker: *mut c_void,
    data: *mut c_void,
    len: usize,
    _flags: c_uint,
) -> sys::ucs_status_t {
    // SAFETY: from the caller. The handlers are borrowed for as long as the pointer is set.
    let (handlers, frame) = unsafe {
        let handlers = (*worker.cast::<Worker>()).handlers.get().as_ref();
        (handlers, std::slice::from_raw_parts(data.cast(), len))
    };
    handlers.expect("UCT delivers frames only during progress").deliver(ID, frame);
    sys::UCS_OK
}

/// The same for a NIC, whose frames start with the tag of their flow.
///
/// # Safety
/// As for [`received`].
pub(super) unsafe extern "C" fn received_in_flow<const ID: u8>(
    worker: *mut c_void,
    data: *mut c_void,
    len: usize,
    flags: c_uint,
) -> sys::ucs_status_t {
    // SAFETY: from the caller.
    let (inflows, frame) = unsafe {
        (&(*worker.cast::<Worker>()).inflows, std::slice::from_raw_parts(data.cast(), len))
    };
    match frame.split_first_chunk() {
        Some((tag, rest)) if inflows.admit(ID, u64::from_le_bytes(*tag), rest.len()) => {
            // SAFETY: from the caller, and the rest lies in the data.
            return unsafe {
                received::<ID>(worker, rest.as_ptr().cast_mut().cast(), rest.len(), flags)
            };
        }
        Some(_) => {}
        None => inflows.note_foreign_frame(),
    }
    sys::UCS_OK
}

/// # Safety
/// `completion` is that of a request which UCT has finished with.
unsafe extern "C" fn completed(completion: *mut sys::uct_completion_t) {
    let request = completion.cast::<Request>();
    // SAFETY: the completion is the request's first field, and the worker owns the request.
    let (worker, Request { completion, value, notify, .. }) =
        unsafe { (&*(*request).worker, &mut *request) };
    let Notify(handler, key) = notify.take().expect("a request completes once");
    let result = status::check(completion.status).map(|()| *value);
    worker.events.push(Event::Completed { handler, key, result });
    worker.free_requests.borrow_mut().push(request);
}

/// UCT's error handler.
///
/// # Safety
/// `worker` is the [`Worker`] of the interface that failed.
pub(super) unsafe extern "C" fn broken(
    worker: *mut c_void,
    endpoint: sys::uct_ep_h,
    status: sys::ucs_status_t,
) -> sys::ucs_status_t {
    // SAFETY: the interface keeps its worker alive, and calls this on the thread that is using it.
    let worker = unsafe { &*worker.cast::<Worker>() };
    worker.outflows.borrow().get(&endpoint.addr()).inspect(|flow| flow.stop());
    // UCT reports a connection that timed out as one that was reset.
    let cause = format!("the connection was closed or timed out ({})", status::describe(status));
    worker.events.push(Event::Broken { connection: endpoint.addr(), cause: Error(cause) });
    sys::UCS_OK
}
