//! The network interfaces of this process.

use crate::proto::wire::IpInterface;
use ipnet::IpNet;
use nix::net::if_::InterfaceFlags;
use nix::sys::socket::SockaddrStorage;
use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::{fs, io};

/// Each address of each interface whose link is up, but for IPv6's link-local ones.
pub fn interfaces() -> io::Result<Vec<(String, IpInterface)>> {
    let is_up = InterfaceFlags::IFF_UP | InterfaceFlags::IFF_RUNNING;
    let up = nix::ifaddrs::getifaddrs()?.filter(|entry| entry.flags.contains(is_up));
    let found = up.filter_map(|entry| {
        let net = IpNet::with_netmask(ip(entry.address?)?, ip(entry.netmask?)?).ok()?;
        let speed = match net.addr() {
            IpAddr::V6(address) if address.is_unicast_link_local() => return None,
            address if address.is_loopback() => u32::MAX,
            _ => speed_of(&entry.interface_name).unwrap_or(0),
        };
        Some((entry.interface_name, IpInterface { net, speed }))
    });
    Ok(found.collect())
}

/// Tells this process's loopback from others on the machine.
pub fn network_namespace() -> u64 {
    fs::metadata("/proc/self/ns/net").map_or(0, |namespace| namespace.ino())
}

fn ip(address: SockaddrStorage) -> Option<IpAddr> {
    let v4 = address.as_sockaddr_in().map(|address| address.ip().into());
    v4.or_else(|| Some(address.as_sockaddr_in6()?.ip().into()))
}

/// A label such as `eth0:1` names a further address of `eth0`.
fn speed_of(interface: &str) -> Option<u32> {
    let device = interface.split(':').next()?;
    fs::read_to_string(format!("/sys/class/net/{device}/speed")).ok()?.trim().parse().ok()
}
