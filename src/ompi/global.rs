//! The state of a component. Open MPI passes no pointer that leads to it, so it is a static.

use std::cell::UnsafeCell;

/// A value that exists while its component is open. It is lent only for the length of a closure, so no
/// reference outlives the component.
pub struct Global<T>(UnsafeCell<Option<T>>);

// SAFETY: threads share the value, and whoever changes it promises to be alone.
unsafe impl<T: Send + Sync> Sync for Global<T> {}

impl<T> Global<T> {
    pub const fn new() -> Self {
        Self(UnsafeCell::new(None))
    }

    /// `None` if the component is not open.
    #[inline(always)]
    pub fn try_with<R>(&self, work: impl FnOnce(&T) -> R) -> Option<R> {
        // SAFETY: it changes only in `change`, which does not run meanwhile.
        unsafe { &*self.0.get() }.as_ref().map(work)
    }

    #[inline(always)]
    pub fn with<R>(&self, work: impl FnOnce(&T) -> R) -> R {
        self.try_with(work).expect("Open MPI calls a component only while it is open")
    }

    /// # Safety
    /// No other method of this value is running on any thread, and `work` calls none. That holds while
    /// Open MPI opens or closes a component, because it makes no other call then.
    pub unsafe fn change<R>(&self, work: impl FnOnce(&mut Option<T>) -> R) -> R {
        // SAFETY: from the caller.
        work(unsafe { &mut *self.0.get() })
    }
}
