//! A connected socket. No call waits, raises a signal or survives an exec.

use super::movable::Movable;
use super::syscalls;
use crate::mem::{Buffer, BufferMut};
use crate::proto::liveness::{Liveness, Sample};
use parking_lot::{Mutex, MutexGuard};
use socket2::{Domain, TcpKeepalive, Type};
use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::net::{IpAddr, Shutdown, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::Duration;

/// The kernel probes an idle connection this often in each timeout, and gives up after two probes more.
const PROBES_IN_TIME: u32 = 4;
/// The most reads that discard what a peer still sends to a closing socket.
const DRAINING_READS: usize = 1024;

pub struct Socket {
    inner: socket2::Socket,
    lane: AtomicU8,
    liveness: Mutex<Liveness>,
    movable: Option<Box<Mutex<Movable>>>,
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

impl Socket {
    /// `inner` does not block.
    pub fn new(inner: socket2::Socket, lane: u8, timeout: Duration) -> io::Result<Self> {
        let interval = Duration::from_secs(timeout.as_secs().div_ceil(PROBES_IN_TIME.into()));
        let probes = TcpKeepalive::new().with_time(interval).with_interval(interval);
        inner.set_tcp_keepalive(&probes.with_retries(PROBES_IN_TIME + 2))?;
        inner.set_tcp_nodelay(true)?;
        Ok(Self { inner, lane: lane.into(), liveness: Mutex::default(), movable: None })
    }

    /// Starts to connect. The socket becomes writable once that has ended.
    pub fn dial(from: IpAddr, to: SocketAddr, lane: u8, timeout: Duration) -> io::Result<Self> {
        let inner = unbound(from)?;
        // Otherwise each connection would need a port of its own, as it does under an emulator that lacks this.
        _ = nix::sys::socket::setsockopt(
            &inner,
            nix::sys::socket::sockopt::IpBindAddressNoPort,
            &true,
        );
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

    /// Call it after the greeting, at both ends.
    pub fn into_movable(self) -> Self {
        Self { movable: Some(Box::default()), ..self }
    }

    /// `None` unless it can move to another connection.
    pub fn movable(&self) -> Option<MutexGuard<'_, Movable>> {
        self.movable.as_ref().map(|movable| movable.lock())
    }

    /// Continues on the connection of `new`, under the same descriptor.
    pub fn move_to(&self, new: Self) -> io::Result<()> {
        self.movable().ok_or(ErrorKind::Unsupported)?.move_to(&self.inner, &new.inner)?;
        self.lane.store(new.lane(), Relaxed);
        *self.liveness.lock() = Liveness::default();
        Ok(())
    }

    /// The lane of our interface.
    pub fn lane(&self) -> u8 {
        self.lane.load(Relaxed)
    }

    /// Has `write` give the start of `parts` to the kernel, and returns how many bytes that took. With
    /// `last_stays`, the last part will not change until the peer has it.
    #[inline]
    pub fn write(
        &self,
        parts: &[Buffer],
        last_stays: bool,
        write: impl FnOnce() -> io::Result<usize>,
    ) -> io::Result<usize> {
        match self.movable() {
            None => write(),
            Some(mut movable) => movable.write(self.fd(), (parts, last_stays), write),
        }
    }

    #[inline]
    pub fn send(&self, bytes: Buffer) -> io::Result<usize> {
        self.write(&[bytes], false, || syscalls::send(self.fd(), bytes))
    }

    pub fn send_parts<const N: usize>(
        &self,
        parts: [Buffer; N],
        last_stays: bool,
    ) -> io::Result<usize> {
        let mut vectors =
            parts.map(|part| libc::iovec { iov_base: part.as_ptr().cast(), iov_len: part.len() });
        self.write(&parts, last_stays, || syscalls::send_parts(self.fd(), &mut vectors))
    }

    /// Returns how many bytes came. `into` is not empty. The end of the stream is an error.
    #[inline]
    pub fn receive(&self, into: BufferMut) -> io::Result<usize> {
        match self.movable() {
            None => syscalls::receive(self.fd(), into),
            Some(mut movable) => movable.receive(self.fd(), into),
        }
    }

    /// Whether there is something to read although it is not readable.
    #[inline]
    pub fn has_carried_bytes(&self) -> bool {
        self.movable().is_some_and(|movable| movable.has_carried_bytes())
    }

    /// Whether the peer's kernel has acknowledged all that was sent.
    pub fn is_acknowledged(&self) -> bool {
        self.movable().is_none_or(|movable| movable.is_flowing())
            && syscalls::unacknowledged(self.fd()) == 0
    }

    /// An error once the connection has ended in one, or its peer has been silent for too long.
    pub fn check(&self, now: Duration, timeout: Duration) -> io::Result<()> {
        // The kernel's own number for `TCP_CLOSE`.
        const CLOSED: u8 = 7;
        let info = syscalls::info(self.fd())?;
        match info.tcpi_state {
            CLOSED => self.inner.take_error()?.map_or(Ok(()), Err),
            _ if self.liveness.lock().is_lost(now, sample_of(&info), timeout) => {
                Err(ErrorKind::TimedOut.into())
            }
            _ => Ok(()),
        }
    }

    pub fn sample(&self) -> Option<Sample> {
        syscalls::info(self.fd()).ok().as_ref().map(sample_of)
    }

    /// For how long the kernel's retries have gone unanswered.
    pub fn silence(&self, now: Duration) -> Option<Duration> {
        self.liveness.lock().silence(now, self.sample()?)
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

fn sample_of(info: &libc::tcp_info) -> Sample {
    Sample {
        retries: u32::from(info.tcpi_retransmits) + u32::from(info.tcpi_probes),
        since_acknowledgement: Duration::from_millis(info.tcpi_last_ack_recv.into()),
        acknowledged: (info.tcpi_retransmits > 0).then_some(info.tcpi_bytes_acked),
    }
}
