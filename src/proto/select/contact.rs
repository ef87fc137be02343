//! The ways in which the TCP lane can dial a peer.

use super::pairs::Matcher;
use super::{Plan, TCP};
use crate::proto::wire::greeting::Secret;
use crate::proto::wire::{Roles, WorkerAddress, record};
use std::net::{IpAddr, SocketAddr};

/// One of our network interfaces, and one of the peer's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Path {
    /// Our lane.
    pub lane: u8,
    pub local: IpAddr,
    pub remote: SocketAddr,
    /// The names of both interfaces.
    pub devices: [String; 2],
    /// Megabits a second, if that is known and the two share a subnet between machines.
    speed: Option<u32>,
}

impl Path {
    /// Whether the two have different interfaces at both ends.
    fn is_apart_from(&self, other: &Self) -> bool {
        (0..2).all(|end| self.devices[end] != other.devices[end])
    }
}

#[derive(Clone, Debug)]
pub struct Contact {
    pub secret: Secret,
    /// Best first, and never empty.
    pub paths: Vec<Path>,
}

impl Contact {
    /// `None` if no TCP lane with these `roles` reaches the peer.
    pub fn new(
        plan: &Plan,
        (ours, theirs): (&WorkerAddress, &WorkerAddress),
        roles: Roles,
    ) -> Option<Self> {
        let (port, secret) = theirs.tcp.clone()?;
        let is_elsewhere = ours.process.machine != theirs.process.machine;
        let reaches = |pair: crate::proto::wire::LanePair| {
            ours.lanes[usize::from(pair.local)].transport == TCP
        };
        let mut paths: Vec<Path> = Vec::new();
        for pair in (Matcher { plan, ours, theirs, reaches: &reaches }).pairs(roles) {
            let ends =
                [&ours.lanes[usize::from(pair.local)], &theirs.lanes[usize::from(pair.remote)]];
            let (near, far) = ends[0].ip.zip(ends[1].ip)?;
            let is_direct = is_elsewhere && near.shares_subnet_with(far);
            let path = Path {
                lane: pair.local,
                local: near.address(),
                remote: SocketAddr::new(far.address(), port),
                devices: ends.map(|end| end.device.clone()),
                speed: Some(near.speed.min(far.speed)).filter(|&speed| speed > 0 && is_direct),
            };
            // The kernel routes by destination, so each of the peer's addresses is tried once.
            if paths.iter().all(|other| other.remote != path.remote) {
                paths.push(path);
            }
        }
        (!paths.is_empty()).then_some(Self { secret, paths })
    }

    /// The same contact with only the paths that could take over from `path`, if there are any.
    pub fn without(&self, path: &Path) -> Option<Self> {
        let spare = self.paths.iter().filter(|other| other.is_apart_from(path));
        let paths: Vec<_> = spare.filter(|_| !path.local.is_loopback()).cloned().collect();
        (!paths.is_empty()).then(|| Self { secret: self.secret.clone(), paths })
    }

    /// The paths that are as fast as `main`, and have interfaces of their own at both ends.
    pub fn stripes_beside<'a>(&'a self, main: &'a Path) -> Vec<&'a Path> {
        let mut taken = vec![main];
        for path in
            self.paths.iter().filter(|path| path.speed.is_some() && path.speed == main.speed)
        {
            if taken.len() < record::SOCKETS && taken.iter().all(|other| other.is_apart_from(path))
            {
                taken.push(path);
            }
        }
        taken.split_off(1)
    }
}
