//! Open MPI, as the engine's host.

use super::onesided::Completion;
use super::parcel::{Parcel, Pool};
use super::shim;
use super::types::*;
use super::{endpoint_of, engine, modex};
use crate::engine::{Fault, Host, Peer, Phase};
use crate::wire::{Malformed, Name};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::ffi::CString;
use std::io::Write;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::Relaxed};
use std::time::Duration;
use zerocopy::IntoBytes;

/// Help messages travel to the launcher on another thread, which needs a moment before we exit.
const DELIVERY: Duration = Duration::from_millis(200);
const ERROR_FLAGS_FATAL: i32 = 1;
/// No header of the host's is longer.
const LONGEST_HEADER: usize = 128;

pub static MODULE: AtomicPtr<mca_btl_base_module_t> = AtomicPtr::new(ptr::null_mut());
pub static ERROR_CALLBACK: Mutex<ErrorCallback> = Mutex::new(None);
/// Set once the layers above us are gone, so that nothing may call up into them.
pub static CLOSING: AtomicBool = AtomicBool::new(false);

/// Set once other ranks may close their engines, although MPI is still running.
pub static PEERS_MAY_LEAVE: AtomicBool = AtomicBool::new(false);
/// The cards that did not come through the launcher.
pub static LATE_CARDS: Mutex<BTreeMap<Name, Vec<u8>>> = Mutex::new(BTreeMap::new());

pub struct Ompi;

impl Ompi {
    /// A peer that the job cannot go on without.
    #[cold]
    pub fn reach(name: Name) -> Arc<Peer> {
        let unreachable = |why| Fault::Unreachable { peer: name, why };
        let peer = engine().peer(name).and_then(|peer| peer.map_err(unreachable));
        peer.unwrap_or_else(|fault| give_up(&fault))
    }

    /// Shows a fault that ends the job.
    pub fn complain(fault: &Fault) {
        show(fault.topic().into(), fault.to_string(), true);
    }

    /// Shows one that does not. `how` ends the sentence "The job goes on".
    pub fn advise(fault: &Fault, how: &str) {
        // Its topic is its own, so that it hides no later error.
        let topic = format!("{}-warning", fault.topic());
        show(topic, format!("Warning: {fault}\nThe job goes on {how}."), false);
    }

    #[inline(always)]
    fn hand_over(&self, tag: u8, message: *const [u8], from: Option<Name>) {
        let endpoint = from.map_or(ptr::null_mut(), endpoint_named);
        // SAFETY: the message outlives the call, which is all that handlers ask.
        if !unsafe { shim::btl_uct_shim_deliver(tag, message.cast(), message.len(), endpoint) } {
            self.fail(
                &Fault::Malformed { what: "message", from, why: Malformed::Field("tag") },
                true,
            );
        }
    }

    /// A handler takes its message for the union of all headers, and may write to fields past its end,
    /// where every lane has the next message. ob1 does so to its 32-byte reply about a context id.
    #[inline(never)]
    fn hand_over_with_room(&self, tag: u8, message: &[u8], from: Option<Name>) {
        let mut room = [0u64; LONGEST_HEADER / 8];
        let start = room.as_mut_bytes();
        start[..message.len()].copy_from_slice(message);
        self.hand_over(tag, ptr::slice_from_raw_parts(start.as_mut_ptr(), message.len()), from);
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
        // ob1's MATCH handler, which must be fast, writes nothing to its message.
        if tag == BTL_UCT_TAG_MATCH || message.len() >= LONGEST_HEADER {
            self.hand_over(tag, message, from)
        } else {
            self.hand_over_with_room(tag, message, from)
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
        LATE_CARDS.lock().get(&peer).cloned().or_else(|| modex::CARD.look_up(peer))
    }

    /// The host's callback ends the job, unless it tolerates failed ranks. It then has no way to
    /// fail a one-sided operation, so stranding one ends the process.
    #[cold]
    fn fail(&self, fault: &Fault, stranded: bool) {
        if !stranded && shim::btl_uct_shim_tolerates_failures() {
            Self::advise(fault, "without that rank");
        } else {
            Self::complain(fault);
            std::thread::sleep(DELIVERY);
        }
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
        let is_copied = matches!(fault, Fault::Registration { .. });
        Self::advise(fault, if is_copied { "and copies the data instead" } else { "without it" });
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

fn show(topic: String, text: String, ends_job: bool) {
    let [topic, text] =
        [topic, text].map(|words| CString::new(words.replace('\0', " ")).expect("no NUL is left"));
    // SAFETY: both are C strings.
    unsafe { shim::btl_uct_shim_show(topic.as_ptr(), text.as_ptr(), ends_job) }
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
