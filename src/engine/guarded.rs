//! A lock that costs nothing until a second thread exists.

use parking_lot::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Gives one thread at a time a shared reference to a value that is neither `Send` nor `Sync`.
pub struct Guarded<T> {
    contended: AtomicBool,
    lock: Mutex<()>,
    value: T,
}

// SAFETY: `new`'s caller promises that the value can change threads whole, and it is only ever
// used by one of them at a time.
unsafe impl<T> Send for Guarded<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Guarded<T> {}

impl<T> Guarded<T> {
    /// # Safety
    /// Nothing outside `value` shares unsynchronised state with it, now or later. While it is not
    /// `contended`, callers take turns by means of their own.
    pub unsafe fn new(value: T, contended: bool) -> Self {
        Self { contended: contended.into(), lock: Mutex::new(()), value }
    }

    /// Starts locking. Call it before the second thread starts, and not from inside [`Self::with`].
    pub fn contend(&self) {
        self.contended.store(true, Relaxed);
    }

    #[inline(always)]
    pub fn with<R>(&self, work: impl FnOnce(&T) -> R) -> R {
        let _held = self.contended.load(Relaxed).then(|| self.lock.lock());
        work(&self.value)
    }

    #[inline(always)]
    pub fn try_with<R>(&self, work: impl FnOnce(&T) -> R) -> Option<R> {
        let _held = if self.contended.load(Relaxed) { Some(self.lock.try_lock()?) } else { None };
        Some(work(&self.value))
    }

    /// # Safety
    /// The value is not contended, or this thread is inside [`Self::with`].
    #[inline(always)]
    pub unsafe fn assume_held(&self) -> &T {
        &self.value
    }
}
