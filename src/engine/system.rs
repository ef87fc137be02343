//! What the engine asks of the operating system.

use crate::wire::{Process, Subnet};
use std::ffi::CStr;
use std::hash::Hasher;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;
use std::{fs, io, mem, ptr};

/// The time since boot, to the kernel's last tick. It costs no system call.
#[inline]
pub fn coarse_time() -> Duration {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the output is valid.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC_COARSE, &mut now) };
    Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
}

pub fn this_process() -> Process {
    let mut machine = rustc_hash::FxHasher::default();
    machine.write(&fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default());
    let pid_namespace =
        fs::metadata("/proc/self/ns/pid").map_or(0, |namespace| namespace.ino() as u32);
    Process { machine: machine.finish(), pid_namespace, pid: std::process::id() }
}

/// Whether `other` exists, if `ours` can see it.
pub fn exists(ours: Process, other: Process) -> Option<bool> {
    let visible = ours.machine == other.machine
        && ours.pid_namespace == other.pid_namespace
        && ours.pid_namespace != 0;
    // SAFETY: signal 0 sends nothing.
    let probe = || unsafe { libc::kill(other.pid as libc::pid_t, 0) } == 0 || io::Error::last_os_error().raw_os_error() != Some(libc::ESRCH);
    visible.then(probe)
}

pub fn cores() -> usize {
    // SAFETY: sysconf has no preconditions.
    unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }.max(1) as usize
}

pub fn page_size() -> u64 {
    // SAFETY: sysconf has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}

pub fn locked_memory_limit() -> Option<u64> {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: the output is valid.
    unsafe { libc::getrlimit(libc::RLIMIT_MEMLOCK, &mut limit) };
    Some(limit.rlim_cur).filter(|&bytes| bytes != libc::RLIM_INFINITY)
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

/// The address of a network interface, IPv4 if it has one, as UCT's tcp chooses.
pub fn subnet_of(interface: &str) -> Option<Subnet> {
    let (mut list, mut found) = (ptr::null_mut(), Vec::new());
    // SAFETY: the list is walked as getifaddrs built it, each address is read as its family says,
    // and nothing refers to the list once it is freed.
    unsafe {
        let ip = |address: *mut libc::sockaddr| match i32::from(address.as_ref()?.sa_family) {
            libc::AF_INET => Some(
                !0 << 32
                    | u128::from(u32::from_be(
                        (*address.cast::<libc::sockaddr_in>()).sin_addr.s_addr,
                    )),
            ),
            libc::AF_INET6 => {
                Some(u128::from_be_bytes((*address.cast::<libc::sockaddr_in6>()).sin6_addr.s6_addr))
            }
            _ => None,
        };
        if libc::getifaddrs(&mut list) != 0 {
            return None;
        }
        for entry in std::iter::successors(list.as_ref(), |entry| entry.ifa_next.as_ref()) {
            if CStr::from_ptr(entry.ifa_name).to_bytes() == interface.as_bytes() {
                found.extend(
                    ip(entry.ifa_addr)
                        .zip(ip(entry.ifa_netmask))
                        .map(|(ip, mask)| Subnet { ip, mask }),
                );
            }
        }
        libc::freeifaddrs(list);
    }
    found.into_iter().min_by_key(|subnet| subnet.ip >> 32 != !0 >> 32)
}

/// A descriptor that is readable from a ring until the end of the next wait.
pub struct Bell(OwnedFd);

impl Bell {
    pub fn new() -> io::Result<Self> {
        // SAFETY: a result other than -1 is a new descriptor that nothing else owns.
        unsafe {
            match libc::eventfd(0, libc::EFD_CLOEXEC) {
                -1 => Err(io::Error::last_os_error()),
                fd => Ok(Self(OwnedFd::from_raw_fd(fd))),
            }
        }
    }

    pub fn ring(&self) {
        // SAFETY: the descriptor is ours.
        unsafe { libc::eventfd_write(self.0.as_raw_fd(), 1) };
    }

    /// Sleeps until the bell rings, one of `others` is readable, or `limit` passes.
    pub fn wait(&self, others: &[RawFd], limit: Option<Duration>) {
        let all = [self.0.as_raw_fd()].into_iter().chain(others.iter().copied());
        let mut all: Vec<_> =
            all.map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 }).collect();
        let limit = limit.map(|limit| libc::timespec {
            tv_sec: limit.as_secs() as _,
            tv_nsec: limit.subsec_nanos().into(),
        });
        // SAFETY: the array and the time outlive the call.
        unsafe {
            libc::ppoll(
                all.as_mut_ptr(),
                all.len() as _,
                limit.as_ref().map_or(ptr::null(), ptr::from_ref),
                ptr::null(),
            )
        };
        if all[0].revents != 0 {
            // SAFETY: the descriptor is ours and readable, and the output is valid.
            unsafe { libc::eventfd_read(self.0.as_raw_fd(), &mut 0) };
        }
    }
}

/// Runs `spawn` with all signals blocked, so that the thread it starts takes none of the program's.
pub fn without_signals<T>(spawn: impl FnOnce() -> T) -> T {
    // SAFETY: the sets are plain data, filled in before they are read.
    unsafe {
        let (mut all, mut before) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let spawned = spawn();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
        spawned
    }
}

/// Asks for short time slices, which lets this thread's wake-ups interrupt a computing one sooner.
/// Kernels before 6.12 ignore it.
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
