//! Open MPI, as the engine's host.

use super::onesided::Completion;
use super::parcel::{Parcel, Pool};
use super::shim;
use super::types::*;
use super::{endpoint_of, engine};
use crate::engine::{Fault, Host, Peer, Phase};
use crate::wire::{Malformed, Name};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::io::Write;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::Relaxed};
use std::time::Duration;

/// Help messages travel to the launcher on another thread, which needs a moment before we exit.
const DELIVERY: Duration = Duration::from_millis(200);
const ERROR_FLAGS_FATAL: i32 = 1;

pub static MODULE: AtomicPtr<mca_btl_base_module_t> = AtomicPtr::new(ptr::null_mut());
pub static ERROR_CALLBACK: Mutex<ErrorCallback> = Mutex::new(None);
/// Set once the layers above us are gone, so that nothing may call up into them.
pub static CLOSING: AtomicBool = AtomicBool::new(false);

/// Set once other ranks may close their engines, although MPI is still running.
pub static PEERS_MAY_LEAVE: AtomicBool = AtomicBool::new(false);
/// The cards that did not come through the launcher.
pub static LATE_CARDS: Mutex<BTreeMap<Name, Vec<u8>>> = Mutex::new(BTreeMap::new());

pub const CARD: &CStr = c"btl.uct.card";

pub struct Ompi;

impl Ompi {
    /// A peer that the job cannot go on without.
    #[cold]
    pub fn reach(name: Name) -> Arc<Peer> {
        let unreachable = |why| Fault::Unreachable { peer: name, why };
        let peer = engine().peer(name).and_then(|peer| peer.map_err(unreachable));
        peer.unwrap_or_else(|fault| give_up(&fault))
    }
}

impl Host for Ompi {
    type Sent = *mut Parcel;
    type Done = Completion;
    type Local = Pool;

    #[inline(always)]
    fn deliver(&self, tag: u8, message: &[u8], from: Option<Name>) {
        if CLOSING.load(Relaxed) {
            return;
        }
        let endpoint = from.map_or(ptr::null_mut(), endpoint_named);
        // SAFETY: the message outlives the call, which is all that handlers ask.
        if !unsafe { shim::btl_uct_shim_deliver(tag, message.as_ptr(), message.len(), endpoint) } {
            self.fail(
                &Fault::Malformed { what: "message", from, why: Malformed::Field("tag") },
                true,
            );
        }
    }

    #[inline]
    fn sent(&self, pool: &Pool, parcel: *mut Parcel, lost: bool) {
        // SAFETY: the engine hands back, once, what `send` gave it.
        unsafe {
            if CLOSING.load(Relaxed) {
                (*parcel).fields.callback = None;
            }
            pool.complete(parcel, if lost { BTL_UCT_ERR_UNREACH } else { BTL_UCT_SUCCESS });
        }
    }

    #[inline]
    fn done(&self, operation: Completion) {
        if !CLOSING.load(Relaxed) {
            operation.call();
        }
    }

    fn card_of(&self, peer: Name) -> Option<Vec<u8>> {
        LATE_CARDS.lock().get(&peer).cloned().or_else(|| look_up(CARD, peer))
    }

    /// The host's callback ends the job, unless it tolerates failed ranks. It then has no way to
    /// fail a one-sided operation, so stranding one ends the process.
    #[cold]
    fn fail(&self, fault: &Fault, stranded: bool) {
        self.warn(fault);
        std::thread::sleep(DELIVERY);
        let callback = *ERROR_CALLBACK.lock();
        if let Some(callback) = callback {
            let process =
                fault.lost_peer().map_or(ptr::null_mut(), |peer| shim::btl_uct_shim_process(peer));
            // SAFETY: this is the host's callback, and it only reads the text.
            unsafe {
                callback(
                    MODULE.load(Relaxed),
                    ERROR_FLAGS_FATAL,
                    process,
                    c"btl/uct".as_ptr().cast_mut(),
                )
            };
        }
        if stranded || callback.is_none() {
            stop();
        }
    }

    fn warn(&self, fault: &Fault) {
        let text = CString::new(fault.to_string().replace('\0', " ")).expect("no NUL is left");
        // SAFETY: both are C strings.
        unsafe { shim::btl_uct_shim_show(fault.topic().as_ptr(), text.as_ptr()) }
    }

    fn trace(&self, line: std::fmt::Arguments) {
        if shim::btl_uct_shim_is_verbose() {
            say(format_args!("rank {}: {line}", super::lifetime::RANK.load(Relaxed)));
        }
    }

    fn phase(&self) -> Phase {
        match shim::btl_uct_shim_is_running() && !PEERS_MAY_LEAVE.load(Relaxed) {
            _ if CLOSING.load(Relaxed) => Phase::Closing,
            true => Phase::Running,
            false => Phase::Unknown,
        }
    }

    #[inline]
    fn yields(&self) -> bool {
        shim::btl_uct_shim_yields()
    }
}

#[cold]
fn endpoint_named(name: Name) -> *mut mca_btl_base_endpoint_t {
    engine().peer(name).ok().and_then(Result::ok).map_or(ptr::null_mut(), |peer| endpoint_of(&peer))
}

pub fn publish(key: &CStr, bytes: &[u8]) {
    // SAFETY: the shim copies both.
    let published =
        unsafe { shim::btl_uct_shim_publish(key.as_ptr(), bytes.as_ptr(), bytes.len()) };
    assert!(published, "the launcher refused this rank's addresses");
}

pub fn look_up(key: &CStr, peer: Name) -> Option<Vec<u8>> {
    let mut len = 0;
    // SAFETY: the shim returns null, or `len` bytes from malloc that are ours.
    unsafe {
        let card =
            ptr::NonNull::new(shim::btl_uct_shim_look_up(key.as_ptr(), peer, &mut len))?.as_ptr();
        let copy = std::slice::from_raw_parts(card, len).to_vec();
        libc::free(card.cast());
        Some(copy)
    }
}

/// Ends the job for a fault that nothing can recover from.
#[cold]
pub fn give_up(fault: &Fault) -> ! {
    Ompi.fail(fault, true);
    stop()
}

/// Writes a line in one piece, so that those of several ranks do not mix.
pub fn say(line: std::fmt::Arguments) {
    // There is nowhere to report a closed stderr.
    _ = std::io::stderr().write_all(format!("btl/uct: {line}\n").as_bytes());
}

/// Ends the process after a message has been shown.
pub fn stop() -> ! {
    std::thread::sleep(DELIVERY);
    // SAFETY: flushing all streams and exiting have no preconditions.
    unsafe {
        libc::fflush(ptr::null_mut());
        libc::_exit(1)
    }
}
