//! A worker, and the events that its callbacks leave for later.
//!
//! UCT may report a failure or a completion from inside any call. Those callbacks only queue an
//! [`Event`], so they never meet the state of the code that made the call.

use super::Error;
use super::status::explained;
use std::cell::{Cell, RefCell, UnsafeCell};
use std::collections::VecDeque;
use std::ffi::c_void;
use std::ptr;
use std::rc::Rc;
use ucx_sys::{self as sys, ucx};

#[derive(Debug)]
pub enum Event {
    /// The operation that was posted with `cookie` ended. `value` is what an atomic fetched.
    Finished { cookie: u64, value: u64, result: Result<(), Error> },
    /// The endpoint with this [`id`](super::Endpoint::id) failed.
    Broken { endpoint: usize, cause: Error },
}

/// A completion, which UCT holds from the posting of an operation until its callback.
#[repr(C)]
pub(super) struct Ticket {
    pub completion: sys::uct_completion_t,
    pub value: u64,
    cookie: u64,
    worker: *const Worker,
}

pub struct Worker {
    pub(super) raw: sys::uct_worker_h,
    background: *mut sys::ucs_async_context_t,
    /// The words in one entry of the worker's callback queue: 3 before UCX 1.16, then 2.
    queue_stride: usize,
    polling: Cell<bool>,
    events: RefCell<VecDeque<Event>>,
    has_events: Cell<bool>,
    #[expect(clippy::vec_box, reason = "UCT holds their addresses")]
    tickets: RefCell<Vec<Box<UnsafeCell<Ticket>>>>,
    spare_tickets: RefCell<Vec<*mut Ticket>>,
}

impl Worker {
    pub fn new() -> Result<Rc<Self>, Error> {
        let (mut background, mut raw) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: each call gets valid outputs, and the context is destroyed only if it has no user.
        // The queue is at least 8 entries long. In an empty one the third word is the second entry's
        // null callback in the short layout, and the first entry's id of -1 in the long one.
        let queue_stride = unsafe {
            explained(|| {
                ucx().ucs_async_context_create(sys::UCS_ASYNC_MODE_THREAD_MUTEX, &mut background)
            })?;
            explained(|| {
                ucx().uct_worker_create(background, sys::UCS_THREAD_MODE_SERIALIZED, &mut raw)
            })
            .inspect_err(|_| ucx().ucs_async_context_destroy(background))?;
            if *raw.cast::<usize>().add(2) == 0 { 2 } else { 3 }
        };
        Ok(Rc::new(Self {
            raw,
            background,
            queue_stride,
            polling: Cell::new(false),
            events: RefCell::default(),
            has_events: Cell::new(false),
            tickets: RefCell::default(),
            spare_tickets: RefCell::default(),
        }))
    }

    /// Whether a progress call of this worker is on the stack.
    #[inline]
    pub fn is_polling(&self) -> bool {
        self.polling.get()
    }

    /// Runs one of UCT's progress functions, unless one is running: recursion would deliver twice.
    #[inline(always)]
    pub fn poll(&self, progress: impl FnOnce() -> u32) -> u32 {
        if self.polling.replace(true) {
            return 0;
        }
        let count = progress();
        self.polling.set(false);
        count
    }

    /// Progresses every interface, and whatever UCT has put off.
    pub fn progress(&self) -> u32 {
        self.poll(|| {
            let (mut entry, mut count) = (self.raw.cast::<usize>(), 0);
            // SAFETY: the worker starts with its queue, each entry of which starts with a callback
            // and its argument. A null callback ends it.
            unsafe {
                while let Some(callback) = *entry.cast::<sys::ucs_callback_t>() {
                    count += callback(*entry.add(1).cast());
                    entry = entry.add(self.queue_stride);
                }
            }
            count
        })
    }

    #[inline]
    pub fn has_events(&self) -> bool {
        self.has_events.get()
    }

    pub fn next_event(&self) -> Option<Event> {
        let mut events = self.events.borrow_mut();
        let event = events.pop_front();
        self.has_events.set(!events.is_empty());
        event
    }

    fn push(&self, event: Event) {
        self.events.borrow_mut().push_back(event);
        self.has_events.set(true);
    }

    /// Posts an operation with a fresh ticket. Unless `post` refuses or fails, an
    /// [`Event::Finished`] with `cookie` follows.
    pub(super) fn with_ticket(
        &self,
        cookie: u64,
        post: impl FnOnce(*mut Ticket) -> sys::ucs_status_t,
    ) -> sys::ucs_status_t {
        let completion =
            sys::uct_completion_t { func: Some(completed), count: 1, status: sys::UCS_OK };
        let fresh = Ticket { completion, value: 0, cookie, worker: self };
        let spare = self.spare_tickets.borrow_mut().pop();
        let ticket = match spare {
            Some(ticket) => {
                // SAFETY: a spare ticket is one of `tickets` that UCT has given back.
                unsafe { ticket.write(fresh) };
                ticket
            }
            None => {
                let mut tickets = self.tickets.borrow_mut();
                tickets.push(Box::new(UnsafeCell::new(fresh)));
                tickets[tickets.len() - 1].get()
            }
        };
        let status = post(ticket);
        match status {
            sys::UCS_INPROGRESS => {}
            // SAFETY: UCT calls back only after `UCS_INPROGRESS`, so the ticket is ours.
            sys::UCS_OK => unsafe { completed(ticket.cast()) },
            _ => self.spare_tickets.borrow_mut().push(ticket),
        }
        status
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // SAFETY: every interface holds an `Rc` of its worker, so all of them are closed.
        unsafe {
            ucx().uct_worker_destroy(self.raw);
            ucx().ucs_async_context_destroy(self.background);
        }
    }
}

/// # Safety
/// `completion` is that of a ticket which UCT has finished with.
unsafe extern "C" fn completed(completion: *mut sys::uct_completion_t) {
    let ticket = completion.cast::<Ticket>();
    // SAFETY: the completion is the ticket's first field, and the worker owns the ticket.
    let (Ticket { completion, value, cookie, .. }, worker) =
        unsafe { (&*ticket, &*(*ticket).worker) };
    worker.push(Event::Finished {
        cookie: *cookie,
        value: *value,
        result: super::status::check(completion.status),
    });
    worker.spare_tickets.borrow_mut().push(ticket);
}

/// # Safety
/// `worker` is the [`Worker`] of the interface that failed.
pub(super) unsafe extern "C" fn broken(
    worker: *mut c_void,
    endpoint: sys::uct_ep_h,
    status: sys::ucs_status_t,
) -> sys::ucs_status_t {
    // SAFETY: the interface keeps its worker alive, and calls this on the thread that is using it.
    let worker = unsafe { &*worker.cast::<Worker>() };
    worker.push(Event::Broken { endpoint: endpoint.addr(), cause: Error::from_status(status) });
    sys::UCS_OK
}
