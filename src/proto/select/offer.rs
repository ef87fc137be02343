//! What a node has to offer: one transport on one device.

use super::{DomainName, Resource};
use crate::proto::wire::{Class, IpInterface};

/// The transport of our own TCP lane.
/// cbindgen:ignore
pub const TCP: &str = "tcp";
/// Our name for UCT's tcp.
/// cbindgen:ignore
pub const UCX_TCP: &str = "ucx_tcp";

/// One transport on one device of one memory domain. TCP makes an offer for each address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offer {
    pub domain: DomainName,
    pub resource: Resource,
    pub ip: Option<IpInterface>,
}

impl Offer {
    /// Our TCP lane on one address of a network interface.
    pub fn tcp(interface: String, ip: IpInterface) -> Self {
        Self {
            domain: DomainName { component: TCP.into(), name: TCP.into() },
            resource: Resource { transport: TCP.into(), device: interface, on_node: false },
            ip: Some(ip),
        }
    }

    /// False for our own TCP lane.
    pub fn is_uct(&self) -> bool {
        self.resource.transport != TCP
    }

    /// `posix/memory`, `rc_mlx5/mlx5_0:1`.
    pub fn label(&self) -> String {
        format!("{}/{}", self.resource.transport, self.resource.device)
    }

    pub fn class(&self) -> Class {
        match self.resource.transport.as_str() {
            TCP | UCX_TCP => Class::Tcp,
            "cma" | "knem" => Class::Copy,
            _ if self.resource.on_node => Class::Shared,
            _ if self.family() == "ud" => Class::Datagram,
            _ => Class::Rdma,
        }
    }

    pub fn leaves_the_node(&self) -> bool {
        !self.resource.on_node && !self.ip.is_some_and(IpInterface::is_loopback)
    }

    fn family(&self) -> &str {
        self.resource.transport.split('_').next().unwrap_or_default()
    }

    /// What a list of domains may call it, apart from its subnets.
    pub(super) fn domain_names(&self) -> Vec<&str> {
        let device = Some(self.resource.device.as_str()).filter(|_| !self.resource.on_node);
        [self.domain.name.as_str()].into_iter().chain(device).collect()
    }

    /// What a list of transports may call it.
    pub(super) fn transport_names(&self) -> Vec<&str> {
        let shared: &[&str] = if self.resource.on_node { &["sm", "shm"] } else { &[] };
        [&[self.resource.transport.as_str(), self.family()], shared].concat()
    }
}
