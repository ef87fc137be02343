//! The worker address that each process publishes in the modex. For each of its lanes, it has the
//! interfaces of the two workers that peers send to: its first context, and its service.

use super::cursor::{Dictionary, Reader, Writer};
use super::greeting::Secret;
use super::{MAX_RAILS, Malformed, WorkerId};
use ipnet::IpNet;
use std::net::IpAddr;
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const MAX_LANES: usize = 24;

/// The kinds of transport, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    /// Queues in shared memory: posix, sysv.
    Shared,
    /// Copies by the kernel between processes of a node: cma.
    Copy,
    /// A NIC's reliable transports: dc, rc, srd.
    Rdma,
    /// A NIC's datagrams, which UCT makes reliable: ud.
    Datagram,
    /// Sockets: our own lane, and UCT's tcp.
    Tcp,
}

impl Class {
    pub fn is_nic(self) -> bool {
        matches!(self, Self::Rdma | Self::Datagram)
    }
}

bitflags::bitflags! {
    /// What a lane is used for.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Roles: u8 {
        /// Messages, and software put, get and atomics.
        const MESSAGES = 1;
        /// Native put and get, on registered memory.
        const RDMA = 1 << 1;
        /// Native 64-bit atomics.
        const ATOMICS = 1 << 2;
        /// Other lanes' connection requests.
        const CONNECTION = 1 << 3;
        /// Put and get on any memory, without the target's help.
        const COPY = 1 << 4;
        /// Long payloads, which go from one buffer to the other without passing through frames.
        const IN_PLACE = 1 << 5;
    }
}

/// A lane of one process and the lane of another that it talks to, as indexes into their addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct LanePair {
    pub local: u8,
    pub remote: u8,
}

impl LanePair {
    /// The same pair, as the other process sees it.
    pub fn reversed(self) -> Self {
        Self { local: self.remote, remote: self.local }
    }
}

/// One worker's interface to a lane. Frames carry it too, so it holds no secret.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct IfaceAddress {
    pub device: Vec<u8>,
    pub iface: Vec<u8>,
    /// The longest frame that it sends, and that it is sent.
    pub frame_limit: u32,
    /// For a NIC, the number that its process drew, without which no [flow](super::flow) opens. Otherwise 0.
    pub token: u64,
}

impl IfaceAddress {
    /// Every lane carries frames this long, which the longest header and wireup request fit in.
    pub const MIN_FRAME: usize = 256;

    pub(super) fn write(&self, out: &mut Writer) {
        self.write_among(&mut Dictionary::default(), out);
    }

    pub(super) fn read(input: &mut Reader) -> Result<Self, Malformed> {
        Self::read_among(&mut Dictionary::default(), input)
    }

    pub(super) fn write_all(all: &[Self], out: &mut Writer) {
        let known = &mut Dictionary::default();
        out.field(all.len() as u8);
        all.iter().for_each(|address| address.write_among(known, out));
    }

    pub(super) fn read_all(input: &mut Reader) -> Result<Vec<Self>, Malformed> {
        let known = &mut Dictionary::default();
        (0..input.field::<u8>()?).map(|_| Self::read_among(known, input)).collect()
    }

    fn write_among(&self, known: &mut Dictionary, out: &mut Writer) {
        known.write(out, &self.device);
        known.write(out, &self.iface);
        known.write_field(out, [self.frame_limit, self.token as u32, (self.token >> 32) as u32]);
    }

    fn read_among(known: &mut Dictionary, input: &mut Reader) -> Result<Self, Malformed> {
        let (device, iface) = (known.read(input)?, known.read(input)?);
        let [frame_limit, low, high]: [u32; 3] = known.field(input)?;
        let address =
            Self { device, iface, frame_limit, token: u64::from(high) << 32 | u64::from(low) };
        (address.frame_limit as usize >= Self::MIN_FRAME)
            .then_some(address)
            .ok_or(Malformed::Field("frame limit"))
    }
}

/// One address of a network interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IpInterface {
    /// The address, with the length of its subnet's prefix.
    pub net: IpNet,
    /// Megabits a second; 0 if the kernel does not know, and the largest number for loopback.
    pub speed: u32,
}

impl IpInterface {
    pub fn address(self) -> IpAddr {
        self.net.addr()
    }

    pub fn is_loopback(self) -> bool {
        self.address().is_loopback()
    }

    pub fn shares_subnet_with(self, other: Self) -> bool {
        self.net.contains(&other.address())
    }

    fn write(self, out: &mut Writer) {
        match self.address() {
            IpAddr::V4(address) => out.field(false).field(address.octets()),
            IpAddr::V6(address) => out.field(true).field(address.octets()),
        };
        out.field(self.net.prefix_len()).field(self.speed);
    }

    fn read(input: &mut Reader) -> Result<Self, Malformed> {
        let address = match input.flag()? {
            false => IpAddr::from(input.field::<[u8; 4]>()?),
            true => IpAddr::from(input.field::<[u8; 16]>()?),
        };
        let net = IpNet::new(address, input.field()?).map_err(|_| Malformed::Field("subnet"))?;
        Ok(Self { net, speed: input.field()? })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LaneAddress {
    pub transport: String,
    pub device: String,
    pub roles: Roles,
    /// Shared-memory senders assume their own queue layout, so two lanes must agree on this: the number of
    /// entries, and the bytes in each. Their segments may differ, because a frame fits both.
    pub geometry: [u32; 2],
    /// Only lanes of one realm reach each other. For loopback it stands for the network namespace, and for
    /// posix for the processes that may open each other's descriptors. Otherwise it is 0.
    pub realm: u64,
    pub ip: Option<IpInterface>,
    /// The speed of a NIC, and otherwise 0.
    pub gigabits: u16,
    /// Which of a [`Handle`](super::Handle)'s keys belongs to this lane.
    pub key_slot: Option<u8>,
    /// The first context's interface, which receives messages.
    pub first: IfaceAddress,
    pub service: IfaceAddress,
}

impl LaneAddress {
    pub fn address(&self, worker: WorkerId) -> &IfaceAddress {
        if worker == WorkerId::SERVICE { &self.service } else { &self.first }
    }
}

/// Enough to tell whether a process of this machine still exists.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Process {
    /// A hash of the kernel's boot id.
    pub machine: u64,
    pub pid_namespace: u32,
    pub pid: u32,
}

/// The device that does all atomics on a process's aligned 64-bit words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NativeAtomics {
    pub lane: u8,
    /// It does those on 32-bit words too.
    pub narrow: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WorkerAddress {
    pub host: String,
    pub process: Process,
    pub atomics: Option<NativeAtomics>,
    /// The address and packed key of the shared page on which large copies are divided.
    pub shared_page: Option<(u64, Vec<u8>)>,
    /// The port that its TCP lanes listen on, and the secret that lets a peer in.
    pub tcp: Option<(u16, Secret)>,
    /// Whether its node has an RDMA device that the user's lists put before TCP.
    pub prefers_rdma: bool,
    /// Whether a helper thread serves its windows while it computes.
    pub has_helper: bool,
    pub lanes: Vec<LaneAddress>,
}

impl WorkerAddress {
    /// Whether a NIC carries its messages to other nodes.
    pub fn has_nic(&self) -> bool {
        let is_nic = |lane: &LaneAddress| lane.ip.is_none() && lane.geometry == [0; 2];
        self.lanes.iter().any(|lane| lane.roles.contains(Roles::MESSAGES) && is_nic(lane))
    }

    /// Has another context's interfaces stand in for the first's.
    pub fn set_first(&mut self, ifaces: Vec<IfaceAddress>) {
        self.lanes.iter_mut().zip(ifaces).for_each(|(lane, own)| lane.first = own);
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = Writer::versioned();
        out.blob(self.host.as_bytes()).field(self.process);
        out.optional(self.atomics, |atomics, out| {
            _ = out.field(atomics.lane).field(atomics.narrow)
        });
        out.optional(self.shared_page.as_ref(), |(address, key), out| {
            _ = out.field(*address).blob(key)
        });
        out.optional(self.tcp.clone(), |(port, secret), out| _ = out.field(port).field(secret));
        out.field(self.prefers_rdma).field(self.has_helper).field(self.lanes.len() as u8);
        let known = &mut Dictionary::default();
        for lane in &self.lanes {
            let &LaneAddress { roles, geometry, realm, gigabits, .. } = lane;
            known.write(&mut out, lane.transport.as_bytes());
            known.write(&mut out, lane.device.as_bytes());
            known.write_field(&mut out, Kind { roles: roles.bits(), gigabits, realm, geometry });
            out.optional(lane.ip, IpInterface::write);
            out.optional(lane.key_slot, |slot, out| _ = out.field(slot));
            lane.first.write_among(known, &mut out);
            lane.service.write_among(known, &mut out);
        }
        out.0
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut input = Reader::versioned(bytes)?;
        let (host, process) = (input.text()?, input.field()?);
        let atomics = input
            .optional(|input| Ok(NativeAtomics { lane: input.field()?, narrow: input.flag()? }))?;
        let shared_page = input.optional(|input| Ok((input.field()?, input.blob()?)))?;
        let tcp = input.optional(|input| Ok((input.field()?, input.field()?)))?;
        let (prefers_rdma, has_helper) = (input.flag()?, input.flag()?);
        let count = usize::from(input.field::<u8>()?);
        if count > MAX_LANES {
            return Err(Malformed::Field("number of lanes"));
        }
        let known = &mut Dictionary::default();
        let lanes =
            (0..count).map(|_| read_lane(known, &mut input)).collect::<Result<Vec<_>, _>>()?;
        let does_atomics = |lane: &LaneAddress| lane.roles.contains(Roles::ATOMICS | Roles::RDMA);
        if atomics
            .is_some_and(|atomics| !lanes.get(usize::from(atomics.lane)).is_some_and(does_atomics))
        {
            return Err(Malformed::Field("lane for atomics"));
        }
        input.finish(Self {
            host,
            process,
            atomics,
            shared_page,
            tcp,
            prefers_rdma,
            has_helper,
            lanes,
        })
    }
}

/// What the lanes of like devices have in common.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C, packed)]
struct Kind {
    roles: u8,
    gigabits: u16,
    realm: u64,
    geometry: [u32; 2],
}

fn read_lane(known: &mut Dictionary, input: &mut Reader) -> Result<LaneAddress, Malformed> {
    let (transport, device) = (known.text(input)?, known.text(input)?);
    let Kind { roles, geometry, realm, gigabits } = known.field(input)?;
    let lane = LaneAddress {
        transport,
        device,
        roles: Roles::from_bits(roles).ok_or(Malformed::Field("set of roles"))?,
        geometry,
        realm,
        gigabits,
        ip: input.optional(IpInterface::read)?,
        key_slot: input.optional(Reader::field)?,
        first: IfaceAddress::read_among(known, input)?,
        service: IfaceAddress::read_among(known, input)?,
    };
    let has_key = lane.key_slot.is_some_and(|slot| usize::from(slot) < MAX_RAILS);
    let needs_key = lane.roles.contains(Roles::RDMA);
    (has_key == needs_key && has_key == lane.key_slot.is_some())
        .then_some(lane)
        .ok_or(Malformed::Field("key slot"))
}

/// What a process that has opened its dedicated context publishes besides.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DedicatedAddress {
    /// That context's interface to each lane of the worker address.
    pub lanes: Vec<IfaceAddress>,
    /// The bytes that each peer may send before the context's client has asked for them.
    pub credit: u32,
}

impl DedicatedAddress {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Writer::versioned();
        IfaceAddress::write_all(&self.lanes, out.field(self.credit));
        out.0
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut input = Reader::versioned(bytes)?;
        let (credit, lanes) = (input.field()?, IfaceAddress::read_all(&mut input)?);
        input.finish(Self { lanes, credit })
    }
}
