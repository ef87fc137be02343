//! Nodes made of capability tables.
//!
//! The verbs figures are Soft-RoCE's. The mlx5 ones follow from the `iface_query` functions of UCX
//! 1.22 and its default settings; no such device was measured.

use btl_uct::proto::select::{AtomicCode, AtomicSet, Caps, DomainName, Resource, Sizes};
use btl_uct::proto::select::{Error, Filter, Lists, Offer, Plan, Route};
use btl_uct::proto::wire::greeting::Secret;
use btl_uct::proto::wire::{
    Class, IfaceAddress, IpInterface, LaneAddress, LanePair, Process, WorkerAddress,
};
use btl_uct::tcp::TcpLane;
use std::net::Ipv4Addr;

pub const VERBS: &[&str] = &["rc_verbs", "ud_verbs"];
pub const MLX5_WITHOUT_DC: &[&str] = &["rc_verbs", "rc_mlx5", "ud_verbs", "ud_mlx5"];
pub const MLX5: &[&str] = &["rc_verbs", "rc_mlx5", "dc_mlx5", "ud_verbs", "ud_mlx5"];

type Change = fn(&mut Caps);

pub fn caps(transport: &str) -> Caps {
    let up_to = |max| Sizes { min: 0, max };
    let basic = AtomicSet(1 << AtomicCode::Add as u32 | 1 << AtomicCode::CompareSwap as u32);
    let every = AtomicSet(0b11_1111);
    let on_node =
        Caps { connects_to_iface: true, latency: 80e-9, bandwidth: 12e9, ..Caps::default() };
    let nic = Caps { needs_key: true, key_len: 8, latency: 600e-9, bandwidth: 11e9, ..on_node };
    let reliable = |am_short, am_bcopy, put_short, longest| Caps {
        am_short,
        am_bcopy,
        am_zcopy: up_to(am_bcopy),
        put_short,
        put_bcopy: 8256,
        put_zcopy: up_to(longest),
        get_bcopy: 8256,
        get_zcopy: Sizes { min: 65, max: longest },
        atomics32: every,
        atomics64: every,
        connects_to_iface: false,
        ..nic
    };
    match transport {
        "self" | "posix" | "sysv" => Caps {
            am_short: 100,
            am_bcopy: 8256,
            put_short: u32::MAX as usize,
            put_bcopy: usize::MAX,
            get_bcopy: usize::MAX,
            atomics32: every,
            atomics64: every,
            needs_key: true,
            key_len: 24,
            ..on_node
        },
        "cma" => Caps { put_zcopy: up_to(usize::MAX), get_zcopy: up_to(usize::MAX), ..on_node },
        "tcp" => TcpLane::caps(IpInterface { net: Default::default(), speed: 0 }),
        "ucx_tcp" => Caps { am_short: 8 << 10, am_bcopy: 8 << 10, ..on_node },
        "rc_verbs" => {
            Caps { atomics32: AtomicSet(0), atomics64: basic, ..reliable(79, 8255, 80, 2 << 30) }
        }
        "rc_mlx5" => reliable(234, 8254, 220, 1 << 30),
        "dc_mlx5" => Caps { connects_to_iface: true, ..reliable(186, 8254, 172, 1 << 30) },
        "srd" => Caps {
            atomics32: AtomicSet(0),
            atomics64: AtomicSet(0),
            connects_to_iface: true,
            ..reliable(21, 4085, 0, 1 << 30)
        },
        "ud_verbs" => Caps { am_short: 88, am_bcopy: 4088, am_zcopy: up_to(4088), ..nic },
        "ud_mlx5" => Caps { am_short: 180, am_bcopy: 4088, am_zcopy: up_to(4088), ..nic },
        other => panic!("no table for {other}"),
    }
}

/// The settings of a job whose `btl` list names this component.
pub fn lists(memory_domains: &str, transports: &str) -> Lists {
    let (memory_domains, transports) = (memory_domains.into(), transports.into());
    Lists { memory_domains, transports, requested: true, ..Lists::default() }
}

#[derive(Clone, Debug)]
pub struct Node {
    machine: u8,
    pub domains: Vec<DomainName>,
    pub offers: Vec<Offer>,
    pub local_rank: usize,
    /// How devices differ from the tables.
    changes: Vec<(String, Change)>,
}

impl Node {
    /// A node with shared memory, cma and loopback.
    pub fn bare(machine: u8) -> Self {
        let empty =
            Self { machine, domains: vec![], offers: vec![], local_rank: 0, changes: vec![] };
        let add = |node: Self, name| node.with_domain(name, name, "memory", &[name]);
        ["self", "sysv", "posix", "cma"].into_iter().fold(empty, add).with_ip("lo", [127, 0, 0, 1])
    }

    /// The same, with Ethernet.
    pub fn new(machine: u8) -> Self {
        Self::bare(machine).with_ip("eth0", [192, 0, 2, machine])
    }

    /// Adds an interface on a /24 network, whose speed is unknown.
    pub fn with_ip(self, device: &str, ip: [u8; 4]) -> Self {
        let speed = if device == "lo" { u32::MAX } else { 0 };
        self.with_interface(device, &format!("{}/24", Ipv4Addr::from(ip)), speed)
    }

    pub fn with_interface(mut self, device: &str, address: &str, speed: u32) -> Self {
        let ip = IpInterface { net: address.parse().unwrap(), speed };
        self.offers.push(Offer::tcp(device.into(), ip));
        self = self.with_domain("tcp", "tcp", device, &["ucx_tcp"]);
        self.offers.last_mut().unwrap().ip = Some(ip);
        self
    }

    /// A device whose port is down has no transports.
    pub fn with_nic(self, name: &str, transports: &[&str]) -> Self {
        self.with_domain("ib", name, &format!("{name}:1"), transports)
    }

    #[allow(dead_code, reason = "only tests/devices.rs uses it")]
    pub fn changing(mut self, domain: &str, change: Change) -> Self {
        self.changes.push((domain.into(), change));
        self
    }

    pub fn with_domain(
        mut self,
        component: &str,
        name: &str,
        device: &str,
        transports: &[&str],
    ) -> Self {
        let domain = DomainName { component: component.into(), name: name.into() };
        self.offers.extend(transports.iter().map(|&transport| {
            let on_node = device == "memory";
            let resource = Resource { transport: transport.into(), device: device.into(), on_node };
            Offer { domain: domain.clone(), resource, ip: None }
        }));
        if !self.domains.contains(&domain) {
            self.domains.push(domain);
        }
        self
    }

    pub fn plan(&self, lists: &Lists) -> Result<Plan, Error> {
        let filter = Filter::new(lists)?;
        filter.check(&self.domains, &self.offers)?;
        Plan::new(&filter, &self.offers, self.local_rank, |offer| {
            let mut caps = caps(&offer.resource.transport);
            let changes = self.changes.iter().filter(|(domain, _)| *domain == offer.domain.name);
            changes.for_each(|(_, change)| change(&mut caps));
            Ok(caps)
        })
    }

    /// A process of a job that spans nodes.
    pub fn launch(&self, lists: &Lists) -> Result<Rank, Error> {
        let plan = self.plan(lists)?;
        let address = IfaceAddress { frame_limit: 4088, ..IfaceAddress::default() };
        let lanes = plan.lanes.iter().map(|lane| {
            let Resource { transport, device, .. } = lane.offer.resource.clone();
            LaneAddress {
                realm: if device == "lo" { self.machine.into() } else { 0 },
                transport,
                device,
                roles: lane.roles,
                geometry: if lane.class == Class::Shared { [128, 100] } else { [0; 2] },
                ip: lane.offer.ip,
                gigabits: lane.speed,
                key_slot: lane.key_slot,
                first: address.clone(),
                service: address.clone(),
            }
        });
        let worker_address = WorkerAddress {
            host: format!("node{}", self.machine),
            process: Process { machine: self.machine.into(), ..Process::default() },
            atomics: plan.atomics(true),
            shared_page: None,
            tcp: Some((20_000, Secret([self.machine; 32]))),
            prefers_rdma: Filter::new(lists)?.prefers_rdma(&self.domains),
            has_helper: true,
            lanes: lanes.collect(),
        };
        Ok(Rank {
            worker_address: WorkerAddress::decode(&worker_address.encode())
                .expect("a plan makes a valid worker_address"),
            plan,
        })
    }

    pub fn rank(&self) -> Rank {
        self.launch(&lists("", "")).unwrap()
    }
}

#[derive(Clone, Debug)]
pub struct Rank {
    pub plan: Plan,
    pub worker_address: WorkerAddress,
}

impl Rank {
    /// What UCT would say on a network that joins all devices.
    pub fn reaches(&self, other: &Self, pair: LanePair) -> bool {
        self.lane(pair.local).device != "memory"
            || self.worker_address.process == other.worker_address.process
    }

    pub fn route(&self, other: &Self) -> Result<Route, String> {
        Route::new(&self.plan, &self.worker_address, &other.worker_address, |pair| {
            self.reaches(other, pair)
        })
    }

    pub fn lane(&self, index: u8) -> &LaneAddress {
        &self.worker_address.lanes[usize::from(index)]
    }
}
