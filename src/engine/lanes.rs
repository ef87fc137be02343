//! The lanes of this process: choosing them, and opening them for each worker.

use super::error::{Error, cannot_open};
use super::runtime::Settings;
use super::survey::{Offers, Survey, of_any_kind};
use super::unusable::Unusable;
use super::{os, tuning};
use crate::lane::Lane;
use crate::proto::select::{self, Offer, Plan, Ports};
use crate::proto::wire::{
    Class, IfaceAddress, LaneAddress, Name, Process, WorkerAddress, WorkerId,
};
use crate::tcp::{self, Tcp, TcpLane};
use crate::uct::{self, Access, Domain, Iface, MemoryHandle, Worker};
use std::rc::Rc;
use std::sync::{Arc, OnceLock, Weak};

/// Where a worker finds addresses by itself, which it needs only when a lane has failed.
pub trait Directory: Send + Sync {
    fn ours(&self) -> &WorkerAddress;
    /// A peer's, with the interfaces of its dedicated context as the first if `worker` is that.
    fn theirs(&self, peer: Name, worker: WorkerId) -> Option<WorkerAddress>;
}

pub struct Lanes {
    pub settings: Settings,
    pub plan: Plan,
    /// The domain of each lane that is UCT's.
    domains: Vec<Option<Arc<Domain>>>,
    pub tcp: Option<Arc<Tcp>>,
    prefers_rdma: bool,
    pub process: Process,
    /// Shorter than usual where `/dev/shm` is small.
    pub posix_segment: usize,
    /// Drawn at random, so that a NIC's frames can show that they are meant for this process.
    token: u64,
    /// Whether a NIC's endpoints keep their frames, because another lane could take over.
    pub keeps_frames: bool,
    /// Whether the user has been told of a device that is down or cannot be opened.
    pub has_warned_of_devices: bool,
    pub directory: OnceLock<Weak<dyn Directory>>,
}

/// A worker's interfaces to the lanes.
pub struct Interfaces {
    pub worker: Rc<Worker>,
    /// For each lane that is UCT's.
    pub ifaces: Vec<Option<Rc<Iface>>>,
    tcp: Option<Rc<TcpLane>>,
}

impl Lanes {
    /// Evaluates the transports, which leaves those of the first context open. `None` means that
    /// nothing is usable and the user did not select the plugin.
    pub fn open(
        survey: Survey,
        settings: Settings,
        warn: impl Fn(Error),
    ) -> Result<Option<(Self, Interfaces)>, Error> {
        let (Offers { all: offers, domains, ucx_ports, unusable }, Survey { filter, names }) =
            (survey.offers()?, survey);
        let mut unusable = Unusable(unusable);
        let unopened: Vec<_> = unusable.losers().collect();
        let is_new = |warning: &select::Error| !matches!(warning, select::Error::PortDown(_));
        let warnings = filter
            .check(&names, &offers)
            .map_err(|error| unusable.fatal(&filter, None).unwrap_or(error))?;
        warnings.into_iter().filter(is_new).for_each(|warning| warn(warning.into()));

        let index_of =
            |offer: &Offer| offers.iter().position(|o| o == offer).expect("it was offered");
        let token = os::random();
        let worker = Worker::new(token, tuning::changes_threads(WorkerId::FIRST, &settings))
            .map_err(of_any_kind)?;
        let interfaces = settings.local_ranks * (1 + settings.max_contexts());
        let posix_segment = uct::free_shared_memory()
            .map_or(tuning::SEGMENT, |(free, _)| tuning::posix_segment(free as usize, interfaces));
        let mut probed = vec![None; offers.len()];
        let plan = Plan::new(&filter, &offers, settings.local_rank, |offer| {
            let Some(domain) = &domains[index_of(offer)] else {
                return Ok(TcpLane::caps(offer.ip.expect("an offer of TCP has an address")));
            };
            let iface =
                open_lane(&worker, domain, offer, WorkerId::FIRST, &settings, posix_segment)
                    .inspect_err(|error| unusable.0.push((offer.domain.clone(), error.clone())))?;
            Ok(probed[index_of(offer)].insert(iface).caps)
        });
        if let Some(error) = unusable.fatal(&filter, plan.as_ref().ok()) {
            return Err(error.into());
        }
        let warning = unusable.warning(&filter, plan.as_ref().ok(), &settings.host_name);
        let has_warned_of_devices = warning.map(warn).is_some();
        let mut plan = match plan {
            Err(select::Error::NoLane(_)) if !filter.is_deliberate() => return Ok(None),
            plan => plan?,
        };
        plan.losers.extend(unopened);
        let keeps_frames = settings.failover && plan.has_spare_lane();
        let chosen = plan.lanes.iter().map(|lane| index_of(&lane.offer));
        let (ifaces, domains) = chosen.map(|at| (probed[at].take(), domains[at].clone())).unzip();
        let tcp = open_tcp(&plan, &settings, settings.tcp_ports.clone().or(ucx_ports))?;
        let (process, prefers_rdma) = (os::this_process(), filter.prefers_rdma(&names));
        let lanes = Self {
            settings,
            plan,
            domains,
            tcp,
            prefers_rdma,
            process,
            posix_segment,
            token,
            keeps_frames,
            has_warned_of_devices,
            directory: OnceLock::new(),
        };
        let first = lanes.interfaces(worker, ifaces, WorkerId::FIRST);
        Ok(Some((lanes, first)))
    }

    pub fn open_interfaces(&self, worker_id: WorkerId) -> Result<Interfaces, Error> {
        let changes_threads = tuning::changes_threads(worker_id, &self.settings);
        let worker = Worker::new(self.token, changes_threads).map_err(of_any_kind)?;
        let ifaces = self.plan.lanes.iter().zip(&self.domains).map(|(lane, domain)| {
            let open = |domain| {
                open_lane(
                    &worker,
                    domain,
                    &lane.offer,
                    worker_id,
                    &self.settings,
                    self.posix_segment,
                )
            };
            domain.as_ref().map(open).transpose()
        });
        let ifaces = ifaces.collect::<Result<_, _>>()?;
        Ok(self.interfaces(worker, ifaces, worker_id))
    }

    fn interfaces(
        &self,
        worker: Rc<Worker>,
        ifaces: Vec<Option<Rc<Iface>>>,
        id: WorkerId,
    ) -> Interfaces {
        let tcp = self.tcp.clone().map(|tcp| TcpLane::new(tcp, id, worker.events.clone()));
        Interfaces { worker, ifaces, tcp }
    }

    /// The domain of a lane that is UCT's.
    pub fn domain(&self, lane: usize) -> &Arc<Domain> {
        self.domains[lane].as_ref().expect("the lane's role needs UCT")
    }

    /// The bit that stands for a lane in a set of polled ones. One poll serves all of TCP's interfaces.
    pub fn poll_bit(&self, lane: u8) -> u32 {
        let first_of_tcp = self.domains.iter().position(Option::is_none);
        1 << first_of_tcp.filter(|_| !self.lane(lane).offer.is_uct()).unwrap_or(lane.into())
    }

    pub fn shared_lane(&self) -> Option<usize> {
        self.plan.lanes.iter().position(|lane| lane.class == Class::Shared)
    }

    /// The lanes whose polls are cheap although they cross the network.
    pub fn rdma_bits(&self) -> u32 {
        let lanes = self.plan.lanes.iter().enumerate();
        lanes.filter(|(_, lane)| lane.class == Class::Rdma).fold(0, |bits, (at, _)| bits | 1 << at)
    }

    pub fn label(&self, lane: u8) -> String {
        self.plan.lanes[usize::from(lane)].offer.label()
    }

    /// The first lane that carries frames.
    pub fn best_for_messages(&self) -> usize {
        let lane = self.plan.lanes.iter().position(|lane| lane.caps.am_bcopy > 0);
        lane.expect("a plan carries messages")
    }

    #[inline]
    pub fn lane(&self, index: u8) -> &select::Lane {
        &self.plan.lanes[usize::from(index)]
    }

    #[inline]
    pub fn class(&self, lane: u8) -> Class {
        self.lane(lane).class
    }

    /// Whether another process is known to be gone.
    pub fn has_ended(&self, other: Process) -> bool {
        os::has_ended(self.process, other)
    }

    /// Has a worker's interfaces start receiving.
    pub fn listen(&self, opened: &Interfaces, worker: WorkerId) -> Result<(), Error> {
        for (index, (iface, lane)) in opened.ifaces.iter().zip(&self.plan.lanes).enumerate() {
            if let Some(iface) = iface {
                check_locked_memory(self.domain(index), &lane.offer, worker, &self.settings)?;
                iface.listen().map_err(|cause| cannot_open(lane.offer.label(), cause))?;
            }
        }
        Ok(())
    }

    pub fn addresses(&self, opened: &Interfaces) -> Result<Vec<IfaceAddress>, Error> {
        let address = |(opened, lane): (Box<dyn Lane>, &select::Lane)| {
            opened.address().map_err(|cause| cannot_open(lane.offer.label(), cause).into())
        };
        opened.lanes().zip(&self.plan.lanes).map(address).collect()
    }

    /// What this process publishes.
    pub fn worker_address(
        &self,
        first: &Interfaces,
        service: &Interfaces,
        shared_page: Option<(u64, Vec<u8>)>,
    ) -> Result<WorkerAddress, Error> {
        let addresses = self.addresses(first)?.into_iter().zip(self.addresses(service)?);
        let lanes = self.plan.lanes.iter().zip(&first.ifaces).zip(addresses).map(
            |((lane, iface), (first, service))| {
                let resource = &lane.offer.resource;
                let geometry =
                    [iface.as_ref().map_or(0, |iface| iface.queue_len), lane.caps.am_short as u32];
                LaneAddress {
                    transport: resource.transport.clone(),
                    device: resource.device.clone(),
                    roles: lane.roles,
                    geometry: if lane.class == Class::Shared { geometry } else { [0; 2] },
                    realm: match lane.offer.ip {
                        Some(ip) if ip.is_loopback() => os::loopback_realm(self.process),
                        _ if resource.transport == "posix" => os::posix_realm(),
                        _ => 0,
                    },
                    ip: lane.offer.ip,
                    gigabits: lane.speed,
                    key_slot: lane.key_slot,
                    first,
                    service,
                }
            },
        );
        let atomics = self.plan.atomics(self.settings.spans_nodes);
        Ok(WorkerAddress {
            host: self.settings.host_name.clone(),
            process: self.process,
            atomics,
            shared_page,
            tcp: self.tcp.as_ref().map(|tcp| tcp.published.clone()),
            prefers_rdma: self.prefers_rdma,
            has_helper: self.settings.async_progress,
            lanes: lanes.collect(),
        })
    }
}

impl Interfaces {
    pub fn lanes(&self) -> impl Iterator<Item = Box<dyn Lane>> {
        self.ifaces.iter().map(|iface| match iface {
            Some(iface) => Box::new(iface.clone()) as Box<dyn Lane>,
            None => Box::new(self.tcp.clone().expect("a lane that is not UCT's is TCP's")),
        })
    }
}

/// `None` if the plan has no TCP lane.
fn open_tcp(
    plan: &Plan,
    settings: &Settings,
    ports: Option<Ports>,
) -> Result<Option<Arc<Tcp>>, Error> {
    let lanes = || plan.lanes.iter().zip(0..).filter(|(lane, _)| !lane.offer.is_uct());
    let Some((first, _)) = lanes().next() else { return Ok(None) };
    let addresses = lanes().filter_map(|(lane, at)| Some((at, lane.offer.ip?.address()))).collect();
    let Settings { name, peer_timeout, failover, .. } = *settings;
    let opened = Tcp::open(tcp::Settings { name, addresses, ports, peer_timeout, failover });
    Ok(Some(opened.map_err(|cause| cannot_open(first.offer.label(), cause))?))
}

fn open_lane(
    worker: &Rc<Worker>,
    domain: &Arc<Domain>,
    offer: &Offer,
    worker_id: WorkerId,
    settings: &Settings,
    posix_segment: usize,
) -> Result<Rc<Iface>, select::Error> {
    check_locked_memory(domain, offer, worker_id, settings)?;
    let is_posix = offer.resource.transport == "posix";
    let segment = if is_posix { posix_segment } else { tuning::SEGMENT };
    if is_posix {
        check_shared_memory(offer, tuning::posix_memory(segment) * settings.local_ranks)?;
    }
    let defaults = tuning::transport_settings(offer, worker_id, settings, segment);
    Iface::open(worker, domain, &offer.resource, &defaults)
        .map_err(|cause| cannot_open(offer.label(), cause))
}

/// UCX crashes if `/dev/shm` fills up while it opens a queue, and the node's ranks open theirs together.
fn check_shared_memory(offer: &Offer, needed: usize) -> Result<(), select::Error> {
    match uct::free_shared_memory() {
        Some((free, _)) if free < needed as u64 => Err(cannot_open(
            offer.label(),
            format!(
                "/dev/shm has {} KiB free, and {} KiB more are needed",
                free >> 10,
                needed >> 10
            ),
        )),
        _ => Ok(()),
    }
}

/// UCX spins for ever if it cannot lock an interface's receive buffers, which it does on opening ud
/// and on first progressing rc. So under a limit, lock as much ourselves just before.
fn check_locked_memory(
    domain: &Arc<Domain>,
    offer: &Offer,
    worker_id: WorkerId,
    settings: &Settings,
) -> Result<(), select::Error> {
    let needed = tuning::locked_memory(offer.class(), worker_id, settings);
    let Some((len, _)) = needed.zip(os::locked_memory_limit()) else { return Ok(()) };
    let trial = Vec::<u8>::with_capacity(len);
    let start = trial.as_ptr().expose_provenance() as u64;
    let locked = MemoryHandle::new(domain, start..start + len as u64, Access::Get).map(drop);
    locked.map_err(|cause| {
        cannot_open(
            offer.label(),
            format!("{} KiB more of locked memory is refused ({cause})", len >> 10),
        )
    })
}
