//! Sends a payload without copying it: its pages pass through a pipe to the socket.
//!
//! The kernel reads those pages until the peer has them, which is long after the call returns.

use super::socket::Socket;
use super::syscalls::moved;
use crate::mem::Buffer;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use once_cell::sync::Lazy;
use parking_lot::Mutex;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::{io, ptr};

const PIPE_SIZE: usize = 256 << 10;
/// The most times that one call fills the pipe, so that other sockets get their turn.
const FILLS: usize = 16;

/// The reading and the writing end.
type Ends = (OwnedFd, OwnedFd);
type Home = Arc<Mutex<Option<Ends>>>;

/// The process's one pipe, which is made on first use. A payload that finds it taken is copied.
pub struct SparePipe(Lazy<Home>);

impl SparePipe {
    pub fn new() -> Self {
        Self(Lazy::new(|| Arc::new(new_ends().into())))
    }

    pub fn take(&self) -> Option<Pipe> {
        let ends = self.0.lock().take()?;
        Some(Pipe { ends: Some(ends), held: 0, home: self.0.clone() })
    }
}

fn new_ends() -> Option<Ends> {
    let ends = nix::unistd::pipe2(OFlag::O_CLOEXEC | OFlag::O_NONBLOCK).ok()?;
    fcntl(&ends.0, FcntlArg::F_SETPIPE_SZ(PIPE_SIZE as _)).ok().map(|_| ends)
}

pub struct Pipe {
    /// `None` only during the drop.
    ends: Option<Ends>,
    /// The bytes that are in the pipe.
    held: usize,
    home: Home,
}

impl Pipe {
    /// Returns how many bytes of `rest` the socket took, or `None` if the kernel will not take these
    /// pages. The next call offers what is left of `rest`.
    pub fn send(&mut self, mut rest: Buffer, socket: &Socket) -> io::Result<Option<usize>> {
        let (from, into) = self.ends.as_ref().expect("it has not been dropped");
        let (from, into, whole) = (from.as_raw_fd(), into.as_raw_fd(), rest.len());
        without_sigpipe(|| {
            for _ in 0..FILLS {
                if self.held == 0 && !rest.is_empty() {
                    let pages = libc::iovec { iov_base: rest.as_ptr().cast(), iov_len: rest.len() };
                    // SAFETY: the kernel only reads the pages, and pins them for as long as it needs them.
                    match unsafe { libc::vmsplice(into, &pages, 1, libc::SPLICE_F_NONBLOCK) } {
                        len @ 1.. => self.held = len as usize,
                        _ if rest.len() == whole => return Ok(None),
                        _ => break,
                    }
                }
                let more = if self.held < rest.len() { libc::SPLICE_F_MORE } else { 0 };
                let (flags, no_offset) = (libc::SPLICE_F_NONBLOCK | more, ptr::null_mut());
                let splice = || {
                    // SAFETY: it touches no memory of ours.
                    moved(unsafe {
                        libc::splice(from, no_offset, socket.fd(), no_offset, self.held, flags)
                    })
                };
                let sent = socket.write(&[rest], true, splice)?;
                self.held -= rest.take(sent).len();
                if self.held > 0 || rest.is_empty() {
                    break;
                }
            }
            Ok(Some(whole - rest.len()))
        })?
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        *self.home.lock() = self.ends.take().filter(|_| self.held == 0).or_else(new_ends);
    }
}

/// `splice` has no flag like `MSG_NOSIGNAL`, so its signal is blocked and then taken.
fn without_sigpipe<T>(work: impl FnOnce() -> T) -> io::Result<T> {
    let sigpipe = SigSet::from(Signal::SIGPIPE);
    let before = sigpipe.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let result = work();
    let at_once = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: both pointers are valid, and no information is asked for.
    unsafe { libc::sigtimedwait(sigpipe.as_ref(), ptr::null_mut(), &at_once) };
    before.thread_set_mask()?;
    Ok(result)
}
