//! Takes one port, on each of the interfaces in use.

use super::socket;
use crate::proto::select::Ports;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsFd;

/// Without a range, this many of the kernel's choices are tried for one that is free on every interface.
const TRIES: usize = 64;

pub struct Listener {
    pub socket: socket2::Socket,
    pub lane: u8,
}

/// `addresses` has each lane's. The ranks of a node start their searches at different places, by `rank`.
pub fn listen(
    addresses: &[(u8, IpAddr)],
    ports: Option<&Ports>,
    rank: u32,
) -> io::Result<(Vec<Listener>, u16)> {
    let mut candidates = ports.map_or(vec![0; TRIES], |ports| ports.range.clone().collect());
    let first = rank as usize % candidates.len();
    candidates.rotate_left(first);
    let is_taken = |error: &io::Error| {
        matches!(error.kind(), ErrorKind::AddrInUse | ErrorKind::PermissionDenied)
    };
    let mut attempts = candidates.into_iter().map(|port| listen_at(addresses, port));
    attempts.find(|attempt| !attempt.as_ref().is_err_and(is_taken)).unwrap_or_else(|| {
        Err(io::Error::other(ports.map_or("no port is free".into(), |Ports { range, setting }| {
            format!("no port is free from {} to {} ({setting})", range.start(), range.end())
        })))
    })
}

/// With port 0, the kernel chooses on the first interface.
fn listen_at(addresses: &[(u8, IpAddr)], mut port: u16) -> io::Result<(Vec<Listener>, u16)> {
    let mut listeners = Vec::new();
    for (index, &(lane, address)) in addresses.iter().enumerate() {
        if addresses[..index].iter().any(|&(_, earlier)| earlier == address) {
            continue;
        }
        let socket = socket::unbound(address)?;
        // The connections of an earlier job do not hold the port.
        socket.set_reuse_address(true)?;
        if address.is_ipv6() {
            // A new address cannot otherwise be bound while the kernel looks for duplicates.
            socket.set_freebind_v6(true)?;
        }
        socket.bind(&SocketAddr::new(address, port).into())?;
        socket.listen(i32::MAX)?;
        port = socket.local_addr()?.as_socket().expect("it is an IP socket").port();
        listeners.push(Listener { socket, lane });
    }
    Ok((listeners, port))
}

impl Listener {
    /// Whether a connection waits to be accepted.
    pub fn is_called(&self) -> bool {
        let mut readable = [PollFd::new(self.socket.as_fd(), PollFlags::POLLIN)];
        poll(&mut readable, PollTimeout::ZERO) == Ok(1)
    }
}
