//! The calls on a connected socket that Rust's libraries lack for our buffers. None waits or raises a signal.

use crate::mem::{Buffer, BufferMut};
use nix::errno::Errno;
use std::io::{self, ErrorKind};
use std::mem;
use std::os::fd::{AsRawFd, RawFd};

/// How many bytes a call moved, which is 0 if it would have had to wait.
#[inline]
pub fn moved(result: isize) -> io::Result<usize> {
    usize::try_from(result).or_else(|_| match io::Error::last_os_error() {
        error if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => Ok(0),
        error => Err(error),
    })
}

/// Returns how many bytes the kernel took.
#[inline]
pub fn send(socket: RawFd, bytes: Buffer) -> io::Result<usize> {
    // SAFETY: the kernel reads the buffer, during the call.
    moved(unsafe { libc::send(socket, bytes.as_ptr().cast(), bytes.len(), libc::MSG_NOSIGNAL) })
}

pub fn send_parts(socket: RawFd, parts: &mut [libc::iovec]) -> io::Result<usize> {
    // SAFETY: the header may start as zeros. The kernel only reads the parts, and refuses an unmapped one.
    moved(unsafe {
        let mut header: libc::msghdr = mem::zeroed();
        (header.msg_iov, header.msg_iovlen) = (parts.as_mut_ptr(), parts.len() as _);
        libc::sendmsg(socket, &header, libc::MSG_NOSIGNAL)
    })
}

/// Returns how many bytes came. `into` is not empty. The end of the stream is an error.
#[inline]
pub fn receive(socket: RawFd, into: BufferMut) -> io::Result<usize> {
    // SAFETY: the kernel writes within the buffer, during the call.
    match unsafe { libc::recv(socket, into.as_ptr().cast(), into.len(), 0) } {
        0 => Err(io::Error::new(ErrorKind::UnexpectedEof, "the connection was closed")),
        result => moved(result),
    }
}

/// The last so many bytes that were sent have not been acknowledged by the peer's kernel.
pub fn unacknowledged(socket: RawFd) -> usize {
    let mut queued: libc::c_int = 0;
    // SAFETY: this request writes one int, and leaves it alone if it fails.
    unsafe { libc::ioctl(socket, libc::TIOCOUTQ, &mut queued) };
    queued as usize
}

pub fn info(socket: RawFd) -> io::Result<libc::tcp_info> {
    // SAFETY: the struct may start as zeros, and the kernel writes at most `len` bytes of it.
    unsafe {
        let mut info: libc::tcp_info = mem::zeroed();
        let (start, mut len) = ((&raw mut info).cast(), size_of_val(&info) as libc::socklen_t);
        moved(libc::getsockopt(socket, libc::IPPROTO_TCP, libc::TCP_INFO, start, &mut len) as _)
            .map(|_| info)
    }
}

/// Has the descriptor of `socket` stand for the connection of `new`.
pub fn replace(socket: &socket2::Socket, new: &socket2::Socket) -> io::Result<()> {
    // SAFETY: the descriptor stays open, and its owner's.
    Ok(Errno::result(unsafe { libc::dup3(new.as_raw_fd(), socket.as_raw_fd(), libc::O_CLOEXEC) })
        .map(drop)?)
}
