//! A connected socket. No call waits, raises a signal or survives an exec.

use crate::mem::{Buffer, BufferMut};
use crate::proto::liveness::{Liveness, Sample};
use parking_lot::Mutex;
use socket2::{Domain, TcpKeepalive, Type};
use std::io::{self, ErrorKind};
use std::mem::{self, MaybeUninit};
use std::net::{IpAddr, Shutdown, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::time::Duration;

/// The kernel probes an idle connection this often in each timeout, and gives up after two probes more.
const PROBES_IN_TIME: u32 = 4;
/// The most reads that discard what a peer still sends to a closing socket.
const DRAINING_READS: usize = 1024;

pub struct Socket {
    inner: socket2::Socket,
    /// The lane of our interface.
    pub lane: u8,
    liveness: Mutex<Liveness>,
}

/// A socket that is neither bound nor connected.
pub fn unbound(address: IpAddr) -> io::Result<socket2::Socket> {
    let domain = if address.is_ipv4() { Domain::IPV4 } else { Domain::IPV6 };
    let socket = socket2::Socket::new(domain, Type::STREAM.nonblocking(), None)?;
    if address.is_loopback() {
        // Loopback has nothing to congest, and the pacing of BBR would slow it by a third. Every kernel
        // has reno, and a site that forbids it keeps its own choice.
        _ = socket.set_tcp_congestion(b"reno");
    }
    Ok(socket)
}

pub fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

/// How many bytes a call moved, which is 0 if it would have had to wait.
#[inline]
pub fn moved(result: isize) -> io::Result<usize> {
    usize::try_from(result).or_else(|_| match io::Error::last_os_error() {
        error if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => Ok(0),
        error => Err(error),
    })
}

impl Socket {
    /// `inner` does not block.
    pub fn new(inner: socket2::Socket, lane: u8, timeout: Duration) -> io::Result<Self> {
        let interval = Duration::from_secs(timeout.as_secs().div_ceil(PROBES_IN_TIME.into()));
        let probes = TcpKeepalive::new().with_time(interval).with_interval(interval);
        inner.set_tcp_keepalive(&probes.with_retries(PROBES_IN_TIME + 2))?;
        inner.set_tcp_nodelay(true)?;
        Ok(Self { inner, lane, liveness: Mutex::default() })
    }

    /// Starts to connect. The socket becomes writable once that has ended.
    pub fn dial(from: IpAddr, to: SocketAddr, lane: u8, timeout: Duration) -> io::Result<Self> {
        let inner = unbound(from)?;
        // Otherwise each connection would need a port of its own.
        nix::sys::socket::setsockopt(
            &inner,
            nix::sys::socket::sockopt::IpBindAddressNoPort,
            &true,
        )?;
        inner.bind(&SocketAddr::new(from, 0).into())?;
        match inner.connect(&to.into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
            _ => Self::new(inner, lane, timeout),
        }
    }

    /// False while a dial has had no answer.
    pub fn is_connected(&self) -> io::Result<bool> {
        self.inner.take_error()?.map_or(Ok(self.inner.peer_addr().is_ok()), Err)
    }

    /// Returns how many bytes the kernel took.
    #[inline]
    pub fn send(&self, bytes: Buffer) -> io::Result<usize> {
        // SAFETY: the kernel reads the buffer, during the call.
        moved(unsafe {
            libc::send(self.fd(), bytes.as_ptr().cast(), bytes.len(), libc::MSG_NOSIGNAL)
        })
    }

    pub fn send_parts<const N: usize>(&self, parts: [Buffer; N]) -> io::Result<usize> {
        let mut parts =
            parts.map(|part| libc::iovec { iov_base: part.as_ptr().cast(), iov_len: part.len() });
        // SAFETY: the header may start as zeros. The kernel reads the buffers, during the call.
        moved(unsafe {
            let mut header: libc::msghdr = mem::zeroed();
            (header.msg_iov, header.msg_iovlen) = (parts.as_mut_ptr(), N as _);
            libc::sendmsg(self.fd(), &header, libc::MSG_NOSIGNAL)
        })
    }

    /// Returns how many bytes came. `into` is not empty. The end of the stream is an error.
    #[inline]
    pub fn receive(&self, into: BufferMut) -> io::Result<usize> {
        // SAFETY: the kernel writes within the buffer, during the call.
        match unsafe { libc::recv(self.fd(), into.as_ptr().cast(), into.len(), 0) } {
            0 => Err(io::Error::new(ErrorKind::UnexpectedEof, "the connection was closed")),
            result => moved(result),
        }
    }

    /// Whether the peer's kernel has acknowledged all that was sent.
    pub fn is_acknowledged(&self) -> bool {
        let mut queued: libc::c_int = 0;
        // SAFETY: this request writes one int, and leaves it alone if it fails.
        unsafe { libc::ioctl(self.fd(), libc::TIOCOUTQ, &mut queued) };
        queued == 0
    }

    /// An error once the connection has ended in one, or its peer has been silent for too long.
    pub fn check(&self, now: Duration, timeout: Duration) -> io::Result<()> {
        // The kernel's own number for `TCP_CLOSE`.
        const CLOSED: u8 = 7;
        // SAFETY: the struct may start as zeros, and the kernel writes at most `len` bytes of it.
        let info = unsafe {
            let mut info: libc::tcp_info = mem::zeroed();
            let (start, mut len) = ((&raw mut info).cast(), size_of_val(&info) as libc::socklen_t);
            moved(libc::getsockopt(self.fd(), libc::IPPROTO_TCP, libc::TCP_INFO, start, &mut len)
                as _)?;
            info
        };
        let sample = Sample {
            retries: u32::from(info.tcpi_retransmits) + u32::from(info.tcpi_probes),
            since_acknowledgement: Duration::from_millis(info.tcpi_last_ack_recv.into()),
        };
        match info.tcpi_state {
            CLOSED => self.inner.take_error()?.map_or(Ok(()), Err),
            _ if self.liveness.lock().is_lost(now, sample, timeout) => {
                Err(ErrorKind::TimedOut.into())
            }
            _ => Ok(()),
        }
    }

    /// Ends both directions. What is still unsent is dropped when the socket closes.
    pub fn abort(&self) {
        // They fail only on a connection that has ended already.
        _ = self.inner.set_linger(Some(Duration::ZERO));
        _ = self.inner.shutdown(Shutdown::Both);
    }

    /// Call it before a close. Unread bytes would make that a reset, which drops what we have sent.
    pub fn drain(&self) {
        let mut discarded = [MaybeUninit::uninit(); 16 << 10];
        (0..DRAINING_READS).all(|_| self.inner.recv(&mut discarded).is_ok_and(|len| len > 0));
        // A forked child may hold the descriptor too.
        _ = self.inner.shutdown(Shutdown::Write);
    }

    #[inline]
    pub fn fd(&self) -> RawFd {
        self.inner.as_raw_fd()
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inner.as_fd()
    }
}
