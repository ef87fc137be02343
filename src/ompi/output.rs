//! Messages to the user, and ending the job after one.

use super::error::Shown;
use super::shim;
use super::types::{ErrorCallback, mca_btl_base_module_t};
use crate::proto::wire::Name;
use parking_lot::Mutex;
use std::ffi::CString;
use std::fmt::Arguments;
use std::io::Write;
use std::ptr;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

/// Help messages travel to the launcher on another thread, which needs a moment before we exit.
const DELIVERY: Duration = Duration::from_millis(200);
/// How long other ranks wait for rank 0 to report an error that all of them have.
const RANK_0_FIRST: Duration = Duration::from_secs(3);
const ERROR_FLAGS_FATAL: i32 = 1;

static RANK: AtomicU32 = AtomicU32::new(0);
/// The callback that the pml has registered with the BTL, and the address of the BTL's module.
static ERROR_CALLBACK: Mutex<(ErrorCallback, usize)> = Mutex::new((None, 0));

/// The report's lines, while they wait for its first.
static HELD: Mutex<Option<Vec<String>>> = Mutex::new(Some(Vec::new()));

pub fn set_rank(rank: u32) {
    RANK.store(rank, Relaxed);
}

pub fn rank() -> u32 {
    RANK.load(Relaxed)
}

pub fn set_error_callback(callback: ErrorCallback, module: *mut mca_btl_base_module_t) {
    *ERROR_CALLBACK.lock() = (callback, module.expose_provenance());
}

/// Writes a line in one piece, so that those of several ranks do not mix.
pub fn say(line: Arguments) {
    // There is nowhere to report a closed stderr.
    _ = std::io::stderr().write_all(format!("btl/uct: {line}\n").as_bytes());
}

/// Says a line once [`release_held`] has been called.
pub fn say_or_hold(line: Arguments) {
    match &mut *HELD.lock() {
        Some(held) => held.push(line.to_string()),
        None => say(line),
    }
}

pub fn release_held() {
    HELD.lock().take().iter().flatten().for_each(|line| say(format_args!("{line}")));
}

/// A line for `btl_base_verbose`.
pub fn trace(line: Arguments) {
    if shim::btl_uct_shim_is_verbose() {
        say(format_args!("rank {}: {line}", rank()));
    }
}

/// Shows an error that does not end the job. `how` ends the sentence "The job goes on".
pub fn warn(error: &dyn Shown, how: &str) {
    // It has a topic of its own, so that it hides no later error.
    let topic = format!("{}-warning", error.topic());
    show(topic, format!("Warning: {error}\nThe job goes on {how}."), false);
}

/// Tells Open MPI that a rank has failed, in a job that goes on without it.
#[cold]
pub fn survive(error: &dyn Shown) {
    warn(error, "without that rank");
    if !call_error_callback(error.lost_peer()) {
        exit();
    }
}

/// Ends the job.
#[cold]
pub fn abort(error: &dyn Shown) -> ! {
    show(error.topic().into(), error.to_string(), true);
    std::thread::sleep(DELIVERY);
    call_error_callback(error.lost_peer());
    exit()
}

/// Ends the job at its start, for an error that every rank is likely to have.
pub fn refuse(error: &dyn Shown) -> ! {
    if rank() != 0 {
        std::thread::sleep(RANK_0_FIRST);
    }
    show(error.topic().into(), error.to_string(), true);
    exit()
}

/// False if there is none. It returns only if the job tolerates failed ranks.
fn call_error_callback(lost: Option<Name>) -> bool {
    let (Some(callback), module) = *ERROR_CALLBACK.lock() else { return false };
    let process = lost.map_or(ptr::null_mut(), |peer| shim::btl_uct_shim_process(peer));
    let (module, name) = (ptr::with_exposed_provenance_mut(module), c"btl/uct".as_ptr().cast_mut());
    // SAFETY: this is the pml's callback, and it only reads the name.
    unsafe { callback(module, ERROR_FLAGS_FATAL, process, name) };
    true
}

fn show(topic: String, text: String, ends_job: bool) {
    if ends_job {
        release_held();
    }
    let [topic, text] =
        [topic, text].map(|words| CString::new(words.replace('\0', " ")).expect("no NUL is left"));
    // SAFETY: both are C strings.
    unsafe { shim::btl_uct_shim_show(topic.as_ptr(), text.as_ptr(), ends_job) }
}

fn exit() -> ! {
    std::thread::sleep(DELIVERY);
    // SAFETY: flushing all streams and exiting have no preconditions.
    unsafe {
        libc::fflush(ptr::null_mut());
        libc::_exit(1)
    }
}
