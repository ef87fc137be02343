//! How the program and the helper thread take turns on a value, at no cost while the helper has no part.
//!
//! The program *lends* the value on leaving it, and takes a lock from then on. It takes the value back
//! under that lock. The helper touches the value only under the lock, and only while it is lent.

use parking_lot::Mutex;
use std::cell::UnsafeCell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

pub struct Turns<T> {
    /// Only the program writes it.
    is_lent: AtomicBool,
    /// Holds whether the program has come since the helper last did.
    lock: Mutex<bool>,
    /// `None` once it has been [taken](Self::take).
    value: UnsafeCell<Option<T>>,
}

// SAFETY: one thread at a time uses the value: under the lock, or by the promise of a caller.
unsafe impl<T: Send> Sync for Turns<T> {}

/// What the helper finds.
pub enum Visit<R> {
    NotLent,
    /// The program is calling.
    Attended,
    Did(R),
}

impl<T> Turns<T> {
    pub fn new(value: T) -> Self {
        Self { is_lent: false.into(), lock: Mutex::new(false), value: Some(value).into() }
    }

    /// The value, unless it has to be [locked](Self::locked).
    ///
    /// # Safety
    /// No other thread of the program calls a method until the reference is last used, and this one
    /// neither lends nor takes the value before that.
    #[inline(always)]
    pub unsafe fn unlocked(&self) -> Option<&T> {
        // SAFETY: it is not lent, so the helper keeps off. The rest is from the caller.
        (!self.is_lent.load(Relaxed)).then(|| unsafe { (*self.value.get()).as_ref() }).flatten()
    }

    /// Ends a use of [`Self::unlocked`].
    pub fn lend(&self) {
        self.is_lent.store(true, Release);
    }

    /// `work` also says whether the value is lent afterwards. Unless it `waits`, it gives up if another
    /// thread is inside.
    pub fn locked<R>(&self, waits: bool, work: impl FnOnce(&T) -> (R, bool)) -> Option<R> {
        let mut has_come = if waits { self.lock.lock() } else { self.lock.try_lock()? };
        *has_come = true;
        // SAFETY: we hold the lock, and no reference from `unlocked` is in use.
        let (result, is_lent) = work(unsafe { (*self.value.get()).as_ref() }?);
        self.is_lent.store(is_lent, Release);
        Some(result)
    }

    /// For the helper.
    pub fn visit<R>(&self, work: impl FnOnce(&T) -> R) -> Visit<R> {
        let Some(mut has_come) = self.lock.try_lock() else { return Visit::Attended };
        match self.is_lent.load(Acquire) {
            false => Visit::NotLent,
            true if std::mem::take(&mut *has_come) => Visit::Attended,
            // SAFETY: it is lent, so the program uses it only under the lock, which we hold.
            true => unsafe { (*self.value.get()).as_ref() }
                .map_or(Visit::NotLent, |v| Visit::Did(work(v))),
        }
    }

    /// So that the program drops the value, although the helper may be the last to hold `self`.
    pub fn take(&self) -> Option<T> {
        let _held = self.lock.lock();
        self.is_lent.store(false, Relaxed);
        // SAFETY: as in `locked`.
        unsafe { (*self.value.get()).take() }
    }
}
