//! The callback that ends an operation.

use super::error::Error;
use std::mem::{ManuallyDrop, MaybeUninit};

/// How an operation ended.
pub type Status<'a> = Result<(), &'a Error>;

/// Room for a callback of Open MPI and its five arguments.
type Captured = MaybeUninit<[usize; 6]>;

/// A closure that runs once, when an operation has ended. It is stored inline, so that starting an
/// operation allocates nothing.
///
/// The engine runs it on a thread of the program: during progress, or for an operation that the CPU does
/// at once, inside the call that starts it. It may call the engine.
pub struct Completion {
    /// Moves the closure out and calls it. Without a status it only drops it.
    consume: unsafe fn(&mut Captured, Option<Status>),
    captured: Captured,
}

impl Completion {
    #[inline(always)]
    pub fn new<F: FnOnce(Status) + Send + 'static>(callback: F) -> Self {
        unsafe fn consume<F: FnOnce(Status)>(captured: &mut Captured, status: Option<Status>) {
            // SAFETY: `new` wrote an `F` here, and the caller uses it no more.
            let callback = unsafe { captured.as_ptr().cast::<F>().read() };
            if let Some(status) = status {
                callback(status);
            }
        }
        const {
            assert!(size_of::<F>() <= size_of::<Captured>(), "box what the closure captures");
            assert!(align_of::<F>() <= align_of::<Captured>());
        }
        let mut captured = Captured::uninit();
        // SAFETY: the size and the alignment fit.
        unsafe { captured.as_mut_ptr().cast::<F>().write(callback) };
        Self { consume: consume::<F>, captured }
    }

    #[inline(always)]
    pub(super) fn run(self, status: Status) {
        let this = &mut *ManuallyDrop::new(self);
        // SAFETY: the function is the one for this closure, and no drop follows.
        unsafe { (this.consume)(&mut this.captured, Some(status)) }
    }
}

impl Drop for Completion {
    /// It works on a copy. If the address of the original escaped, every completion would be built in
    /// memory and then moved by wide loads, which wait for the narrow stores before them.
    #[inline(always)]
    fn drop(&mut self) {
        let mut captured = self.captured;
        // SAFETY: the function is the one for this closure, which has not been run.
        unsafe { (self.consume)(&mut captured, None) }
    }
}
