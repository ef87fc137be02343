//! The fences between a process's own accesses to memory that others have mapped. On x86-64 only [`complete`]
//! is an instruction.

use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::fence;

/// Earlier accesses take effect before later stores.
#[inline(always)]
pub fn publish() {
    fence(Release);
}

/// Later accesses see all that the writers of what has been read had published.
#[inline(always)]
pub fn observe() {
    fence(Acquire);
}

/// Earlier accesses take effect before all later ones.
#[inline(always)]
pub fn complete() {
    fence(SeqCst);
}

/// The same, where on x86-64 a lock or an answer that comes with it is enough.
#[inline(always)]
pub fn complete_if_weak() {
    if cfg!(not(target_arch = "x86_64")) {
        complete();
    }
}
