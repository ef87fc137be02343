//! Runs a worker's queue of progress callbacks, as `uct_worker_progress` does.
//!
//! That function is inline in UCX's headers, so no library has it, and it depends on the size of the
//! queue's entries: 3 words before UCX 1.16, then 2. One binary has to serve both, and whatever comes
//! next. So we fill a scratch queue through UCX's own calls and look where the entries land. A UCX
//! whose queue does not look as expected is refused, and nothing is ever called on a guess.

use crate::lane::Error;
use libloading::os::unix::Library;
use std::ffi::{c_int, c_uint, c_void};
use std::ptr;
use std::sync::LazyLock;
use ucx_sys as sys;

/// Longer than the queue of any release, which has at most 25 words.
const WORDS: usize = 256;
const LONGEST_ENTRY: usize = 8;
/// Before UCX 1.16, this flag puts a callback in the array. Later releases take no flags.
const FAST: c_uint = 1;

type Queue = [usize; WORDS];

/// How the loaded UCX lays out its callback queues.
#[derive(Clone, Copy)]
pub(super) struct QueueLayout {
    /// The words in one entry, of which the first two are a callback and its argument.
    stride: usize,
}

impl QueueLayout {
    /// # Safety
    /// `worker` is new, so that its queue is empty.
    pub unsafe fn of(worker: sys::uct_worker_h) -> Result<Self, Error> {
        static PROBED: LazyLock<Option<Probed>> = LazyLock::new(probe);
        let starts_with_queue = |Probed { stride, empty, address }: &&Probed| {
            // SAFETY: a worker holds a queue, and so at least two entries.
            let start = unsafe { std::slice::from_raw_parts(worker.cast::<usize>(), 2 * stride) };
            // A free entry points back to its queue.
            let expected =
                empty.iter().map(|word| if word == address { worker.addr() } else { *word });
            start.iter().copied().eq(expected.take(start.len()))
        };
        let unknown = "this UCX lays out its callback queue in a way that the plugin does not know";
        let probed = PROBED.as_ref().filter(starts_with_queue).ok_or(Error(unknown.into()))?;
        Ok(Self { stride: probed.stride })
    }

    /// Returns how many things happened.
    ///
    /// # Safety
    /// `worker` is alive, and is not being progressed.
    pub unsafe fn dispatch(self, worker: sys::uct_worker_h) -> u32 {
        let (mut entry, mut count) = (worker.cast::<usize>(), 0);
        // SAFETY: the worker starts with its queue, whose entries end at a null callback.
        unsafe {
            while let Some(callback) = *entry.cast::<sys::ucs_callback_t>() {
                count += callback(*entry.add(1).cast());
                entry = entry.add(self.stride);
            }
        }
        count
    }
}

struct Probed {
    stride: usize,
    /// The words of an empty queue that lay at `address`.
    empty: Queue,
    address: usize,
}

fn probe() -> Option<Probed> {
    type Callback = extern "C" fn(*mut c_void) -> c_uint;
    type Init = unsafe extern "C" fn(*mut Queue) -> sys::ucs_status_t;
    type Add = unsafe extern "C" fn(*mut Queue, Callback, *mut c_void, c_uint) -> c_int;
    type Remove = unsafe extern "C" fn(*mut Queue, c_int);
    type Cleanup = unsafe extern "C" fn(*mut Queue);
    extern "C" fn nothing(_: *mut c_void) -> c_uint {
        0
    }
    let (ucx, callback) = (Library::this(), nothing as Callback);
    let (mut queue, arguments) = ([0; WORDS], [0x1000, 0x2000]);
    // SAFETY: UCX is loaded, and these functions have these types, but for the flags that later
    // releases ignore. The scratch queue has room, and is emptied before it is cleaned up.
    let (empty, filled) = unsafe {
        let init = ucx.get::<Init>(b"ucs_callbackq_init").ok()?;
        let add = ucx.get::<Add>(b"ucs_callbackq_add").ok()?;
        let remove = ucx.get::<Remove>(b"ucs_callbackq_remove").ok()?;
        let cleanup = ucx.get::<Cleanup>(b"ucs_callbackq_cleanup").ok()?;
        let queue = &raw mut queue;
        let empty = (init(queue) == sys::UCS_OK).then(|| *queue)?;
        let ids =
            arguments.map(|word| add(queue, callback, ptr::without_provenance_mut(word), FAST));
        let filled = *queue;
        ids.into_iter().for_each(|id| remove(queue, id));
        cleanup(queue);
        (empty, filled)
    };
    let [first, second] = arguments.map(|word| [callback as usize, word]);
    let fits = |&stride: &usize| {
        filled[..2] == first && filled[stride..][..2] == second && filled[2 * stride] == 0
    };
    (2..=LONGEST_ENTRY).find(fits).map(|stride| Probed {
        stride,
        empty,
        address: queue.as_ptr().addr(),
    })
}
