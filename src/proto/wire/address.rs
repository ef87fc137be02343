//! The worker address that each process publishes in the modex. For each of its lanes, it has the
//! interfaces of the two workers that peers send to: its first context, and its service.

use super::cursor::{Reader, Writer};
use super::{MAX_RAILS, Malformed, WorkerId};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const MAX_LANES: usize = 24;

/// The kinds of transport, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    /// Queues in shared memory: posix, sysv.
    Shared,
    /// Copies by the kernel between processes of a node: cma.
    Copy,
    /// A NIC's reliable transports: dc, rc.
    Rdma,
    /// A NIC's datagrams, which UCT makes reliable: ud.
    Datagram,
    Tcp,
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
        /// Puts into any memory, which is how a large get is answered without frames.
        const PUSH = 1 << 5;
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

/// One UCT interface.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct IfaceAddress {
    pub device: Vec<u8>,
    pub iface: Vec<u8>,
    /// The longest frame that it sends, and that it is sent.
    pub frame_limit: u32,
}

impl IfaceAddress {
    /// Every lane carries frames this long, which the longest header and wireup request fit in.
    pub const MIN_FRAME: usize = 256;

    pub(super) fn write(&self, out: &mut Writer) {
        out.blob(&self.device).blob(&self.iface).field(self.frame_limit);
    }

    pub(super) fn read(input: &mut Reader) -> Result<Self, Malformed> {
        let address =
            Self { device: input.blob()?, iface: input.blob()?, frame_limit: input.field()? };
        (address.frame_limit as usize >= Self::MIN_FRAME)
            .then_some(address)
            .ok_or(Malformed::Field("frame limit"))
    }
}

/// An interface's IP address and mask; IPv4 ones are mapped into IPv6.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Subnet {
    pub ip: u128,
    pub mask: u128,
}

impl Subnet {
    pub fn holds(self, ip: u128) -> bool {
        (self.ip ^ ip) & self.mask == 0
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
    pub subnet: Option<Subnet>,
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
    pub lanes: Vec<LaneAddress>,
}

impl WorkerAddress {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Writer::versioned();
        out.blob(self.host.as_bytes()).field(self.process);
        out.optional(self.atomics, |atomics, out| {
            _ = out.field(atomics.lane).field(atomics.narrow)
        });
        out.optional(self.shared_page.as_ref(), |(address, key), out| {
            _ = out.field(*address).blob(key)
        });
        out.field(self.lanes.len() as u8);
        for lane in &self.lanes {
            out.blob(lane.transport.as_bytes()).blob(lane.device.as_bytes());
            out.field(lane.roles.bits()).field(lane.geometry);
            out.optional(lane.subnet, |subnet, out| _ = out.field(subnet));
            out.optional(lane.key_slot, |slot, out| _ = out.field(slot));
            lane.first.write(&mut out);
            lane.service.write(&mut out);
        }
        out.0
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut input = Reader::versioned(bytes)?;
        let (host, process) = (input.text()?, input.field()?);
        let atomics = input
            .optional(|input| Ok(NativeAtomics { lane: input.field()?, narrow: input.flag()? }))?;
        let shared_page = input.optional(|input| Ok((input.field()?, input.blob()?)))?;
        let count = usize::from(input.field::<u8>()?);
        if count > MAX_LANES {
            return Err(Malformed::Field("number of lanes"));
        }
        let lanes = (0..count).map(|_| read_lane(&mut input)).collect::<Result<Vec<_>, _>>()?;
        let does_atomics = |lane: &LaneAddress| lane.roles.contains(Roles::ATOMICS | Roles::RDMA);
        if atomics
            .is_some_and(|atomics| !lanes.get(usize::from(atomics.lane)).is_some_and(does_atomics))
        {
            return Err(Malformed::Field("lane for atomics"));
        }
        input.finish(Self { host, process, atomics, shared_page, lanes })
    }
}

fn read_lane(input: &mut Reader) -> Result<LaneAddress, Malformed> {
    let lane = LaneAddress {
        transport: input.text()?,
        device: input.text()?,
        roles: Roles::from_bits(input.field()?).ok_or(Malformed::Field("set of roles"))?,
        geometry: input.field()?,
        subnet: input.optional(Reader::field)?,
        key_slot: input.optional(Reader::field)?,
        first: IfaceAddress::read(input)?,
        service: IfaceAddress::read(input)?,
    };
    let has_key = lane.key_slot.is_some_and(|slot| usize::from(slot) < MAX_RAILS);
    let needs_key = lane.roles.contains(Roles::RDMA);
    (has_key == needs_key && has_key == lane.key_slot.is_some())
        .then_some(lane)
        .ok_or(Malformed::Field("key slot"))
}
