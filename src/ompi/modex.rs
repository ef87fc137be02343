//! What a rank publishes through its launcher.
//!
//! With MPI sessions a process can open a component several times, and PMIx keeps the first value that
//! it saw for a key. So each opening publishes under a key of its own, which ends in its number.

use super::shim;
use crate::proto::wire::Name;
use std::ffi::CString;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

// The keys are the same in every release, so that ranks of two releases can tell that they differ.
pub static WORKER_ADDRESS: Key = Key::new("btl.uct.card");
pub static DEDICATED_ADDRESS: Key = Key::new("pml.uct.card");
pub static COLLECTIVE_CARD: Key = Key::new("coll.uct.card");

pub struct Key {
    name: &'static str,
    published: AtomicU32,
}

impl Key {
    const fn new(name: &'static str) -> Self {
        Self { name, published: AtomicU32::new(0) }
    }

    pub fn publish(&self, bytes: &[u8]) {
        let key = self.numbered(self.published.fetch_add(1, Relaxed));
        // SAFETY: the shim copies both.
        let published =
            unsafe { shim::btl_uct_shim_publish(key.as_ptr(), bytes.as_ptr(), bytes.len()) };
        assert!(published, "the launcher refused this rank's addresses");
    }

    /// The ranks of a job open their components together. Of a peer in another job we take the latest
    /// value, which the launcher has sent along with its first.
    pub fn look_up(&self, peer: Name, our_job: u32) -> Option<Vec<u8>> {
        if peer.job == our_job {
            return self.fetch(self.published.load(Relaxed).saturating_sub(1), peer, true);
        }
        (0..).map_while(|number| self.fetch(number, peer, number == 0)).last()
    }

    fn fetch(&self, number: u32, peer: Name, may_wait: bool) -> Option<Vec<u8>> {
        let (key, mut len) = (self.numbered(number), 0);
        // SAFETY: the shim returns null, or `len` bytes from malloc that are ours.
        unsafe {
            let value =
                NonNull::new(shim::btl_uct_shim_look_up(key.as_ptr(), peer, may_wait, &mut len))?;
            let copy = std::slice::from_raw_parts(value.as_ptr(), len).to_vec();
            libc::free(value.as_ptr().cast());
            Some(copy)
        }
    }

    /// The first key has no number.
    fn numbered(&self, number: u32) -> CString {
        let key = if number == 0 { self.name.into() } else { format!("{}.{number}", self.name) };
        CString::new(key).expect("the name has no NUL")
    }
}
