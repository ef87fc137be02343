//! A lock that costs nothing until a second thread exists.

use parking_lot::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Gives one thread at a time a shared reference to its value. Like a mutex, it is `Sync` if the value
/// is `Send`.
pub struct ElidedLock<T> {
    is_locking: AtomicBool,
    lock: Mutex<()>,
    value: T,
}

// SAFETY: one thread at a time uses the value: under the lock, or by the promise of `new`'s caller.
unsafe impl<T: Send> Sync for ElidedLock<T> {}

impl<T> ElidedLock<T> {
    /// # Safety
    /// Until it is locking, its callers take turns by means of their own.
    pub unsafe fn new(value: T, is_locking: bool) -> Self {
        Self { is_locking: is_locking.into(), lock: Mutex::new(()), value }
    }

    /// Takes the lock from now on.
    ///
    /// # Safety
    /// It is locking already, or no call of [`Self::with`] or [`Self::try_with`] is running.
    pub unsafe fn start_locking(&self) {
        self.is_locking.store(true, Relaxed);
    }

    #[inline(always)]
    pub fn with<R>(&self, work: impl FnOnce(&T) -> R) -> R {
        let _held = self.is_locking.load(Relaxed).then(|| self.lock.lock());
        work(&self.value)
    }

    #[inline(always)]
    pub fn try_with<R>(&self, work: impl FnOnce(&T) -> R) -> Option<R> {
        let _held = if self.is_locking.load(Relaxed) { Some(self.lock.try_lock()?) } else { None };
        Some(work(&self.value))
    }

    /// # Safety
    /// It is not locking, or this thread is inside [`Self::with`], for as long as the reference is used.
    #[inline(always)]
    pub unsafe fn assume_held(&self) -> &T {
        &self.value
    }
}
