//! What the engine asks of the operating system.

use crate::proto::wire::Process;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::prctl::get_dumpable;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use nix::sys::signal::{SigSet, SigmaskHow, kill};
use nix::unistd::{Pid, SysconfVar, getegid, geteuid, sysconf};
use rustc_hash::FxBuildHasher;
use std::hash::{BuildHasher, Hasher};
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;
use std::{fs, io, mem};

pub fn this_process() -> Process {
    let mut machine = rustc_hash::FxHasher::default();
    machine.write(&fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default());
    let pid_namespace =
        fs::metadata("/proc/self/ns/pid").map_or(0, |namespace| namespace.ino() as u32);
    Process { machine: machine.finish(), pid_namespace, pid: std::process::id() }
}

/// Whether `other` is known to be gone. Only a process of the same PID namespace can be.
pub fn has_ended(ours: Process, other: Process) -> bool {
    (ours.machine, ours.pid_namespace) == (other.machine, other.pid_namespace)
        && ours.pid_namespace != 0
        && kill(Pid::from_raw(other.pid as i32), None) == Err(Errno::ESRCH)
}

pub fn random() -> u64 {
    getrandom::u64().expect("Linux has random numbers")
}

/// The node's cores, and not just those that this process is bound to.
pub fn cores() -> usize {
    sysconf(SysconfVar::_NPROCESSORS_ONLN).ok().flatten().unwrap_or(1) as usize
}

pub fn page_size() -> u64 {
    sysconf(SysconfVar::PAGE_SIZE).ok().flatten().expect("Linux has pages") as u64
}

pub fn locked_memory_limit() -> Option<u64> {
    let (soft, _) = getrlimit(Resource::RLIMIT_MEMLOCK).ok()?;
    (soft != RLIM_INFINITY).then_some(soft)
}

/// A mapping that has some of `pages`, and that the process may not write to.
pub fn read_only_mapping(pages: &Range<u64>) -> Option<Range<u64>> {
    let maps = fs::read("/proc/self/maps").ok()?;
    String::from_utf8_lossy(&maps).lines().find_map(|line| {
        let (start, rest) = line.split_once('-')?;
        let (end, permissions) = rest.split_once(' ')?;
        let range = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
        let has_some = range.start < pages.end && pages.start < range.end;
        (has_some && permissions.starts_with("r-")).then_some(range)
    })
}

/// Equal for the processes of a machine that may open each other's descriptors in `/proc`, as posix does.
pub fn posix_realm() -> u64 {
    const CAP_SYS_PTRACE: u64 = 1 << 19;
    if !crate::uct::posix_uses_proc() {
        return 0;
    }
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let capabilities = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
    let capabilities = capabilities.and_then(|bits| u64::from_str_radix(bits.trim(), 16).ok());
    let is_open = get_dumpable() != Ok(false) || capabilities.unwrap_or(0) & CAP_SYS_PTRACE != 0;
    let users = fs::metadata("/proc/self/ns/user").map_or(0, |namespace| namespace.ino());
    let alone = (!is_open).then(std::process::id);
    FxBuildHasher.hash_one((users, geteuid(), getegid(), alone))
}

/// Equal for the processes that share a loopback interface.
pub fn loopback_realm(process: Process) -> u64 {
    FxBuildHasher.hash_one((process.machine, crate::tcp::network_namespace()))
}

pub const HELPER_THREAD: &str = "btl-uct";

pub fn is_helper_thread() -> bool {
    std::thread::current().name() == Some(HELPER_THREAD)
}

/// Wakes a thread that sleeps on descriptors.
pub struct Waker(EventFd);

impl Waker {
    pub fn new() -> io::Result<Self> {
        Ok(Self(EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?))
    }

    /// Ends the current or the next [`Self::sleep`].
    pub fn wake(&self) {
        self.0.write(1).expect("the count is far from its limit");
    }

    /// Sleeps until it is woken, one of `others` is readable, or `limit` passes.
    pub fn sleep(&self, others: &[BorrowedFd], limit: Option<Duration>) {
        let all = [self.0.as_fd()].into_iter().chain(others.iter().copied());
        let mut all: Vec<_> = all.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        if ppoll(&mut all, limit.map(Into::into), None).is_ok() && all[0].any() == Some(true) {
            self.0.read().expect("it is readable");
        }
    }
}

/// Runs `spawn` with all signals blocked, so that the thread it starts takes none of the program's.
pub fn without_signals<T>(spawn: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let before = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let spawned = spawn();
    before.thread_set_mask()?;
    spawned
}

/// Asks for short time slices, which lets this thread's wake-ups interrupt a computing one sooner.
/// Kernels before 6.12 ignore it. Neither glibc nor nix wraps these two calls.
pub fn prefer_short_slices() {
    // SAFETY: the attributes are plain data of the size given, and concern only this thread.
    unsafe {
        let mut attributes: libc::sched_attr = mem::zeroed();
        let size = size_of_val(&attributes);
        if libc::syscall(libc::SYS_sched_getattr, 0, &mut attributes, size, 0) == 0
            && attributes.sched_policy == libc::SCHED_OTHER as u32
        {
            attributes.sched_runtime = 100_000;
            libc::syscall(libc::SYS_sched_setattr, 0, &attributes, 0);
        }
    }
}
