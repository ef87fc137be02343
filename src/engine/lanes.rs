//! The lanes of this process: finding and choosing them, and opening them for each worker.

use super::error::{Error, cannot_open};
use super::runtime::Settings;
use super::{os, tuning};
use crate::lane::Lane as _;
use crate::proto::select::{self, DomainName, Filter, Offer, Plan};
use crate::proto::wire::{Class, IfaceAddress, LaneAddress, Process, WorkerAddress, WorkerId};
use crate::uct::{self, Domain, Iface, MemoryHandle, Version, Worker};
use std::rc::Rc;
use std::sync::Arc;

pub struct Lanes {
    pub settings: Settings,
    pub plan: Plan,
    /// The domain of each lane.
    pub domains: Vec<Arc<Domain>>,
    pub process: Process,
    /// Shorter than usual where `/dev/shm` is small.
    pub posix_segment: usize,
}

/// A UCT worker with an interface for each lane.
pub struct Interfaces {
    pub worker: Rc<Worker>,
    pub ifaces: Vec<Rc<Iface>>,
}

/// The memory domains that the user's lists allow, before any is opened.
pub struct Survey {
    filter: Filter,
    names: Vec<DomainName>,
}

impl Survey {
    /// Opens nothing. `None` means that the BTL has no part in this job.
    pub fn new(settings: &Settings) -> Result<Option<Self>, Error> {
        let filter = Filter::new(&settings.lists)?;
        if filter.is_off() {
            return Ok(None);
        }
        match uct::load(&settings.ucx_users) {
            Ok(()) => {}
            Err(cause) if filter.is_deliberate() => return Err(Error::NoUcx(cause.0)),
            Err(_) => return Ok(None),
        }
        let names = filter.worth_opening(
            &Domain::names().map_err(|cause| cannot_open("of any kind".into(), cause))?,
        );
        if names.is_empty() && !filter.is_deliberate() {
            return Ok(None);
        }
        match Version::loaded() {
            Some(version) if version < Version::OLDEST => Err(Error::OldUcx(version)),
            _ => Ok(Some(Self { filter, names })),
        }
    }

    pub fn has_rdma(&self) -> bool {
        self.names.iter().any(|name| name.component == "ib" && self.filter.may_use_part_of(name))
    }
}

impl Lanes {
    /// Evaluates the transports, which leaves those of the first context open. `None` means that
    /// nothing is usable and the user did not select the plugin.
    pub fn open(
        survey: Survey,
        settings: Settings,
        warn: impl Fn(Error),
    ) -> Result<Option<(Self, Interfaces)>, Error> {
        let Survey { filter, names } = survey;
        let mut found: Vec<(Offer, Arc<Domain>)> = Vec::new();
        for (name, domain) in
            Domain::open_all(&names).map_err(|cause| cannot_open("of any kind".into(), cause))?
        {
            match domain.and_then(|domain| Ok((domain.resources()?, domain))) {
                Ok((resources, domain)) => {
                    found.extend(resources.into_iter().map(|resource| {
                        (Offer { domain: name.clone(), resource }, domain.clone())
                    }));
                }
                Err(cause) if filter.may_use(&name) => {
                    return Err(cannot_open(name.name, cause).into());
                }
                Err(_) => {}
            }
        }
        let offers: Vec<_> = found.iter().map(|(offer, _)| offer.clone()).collect();
        filter.check(&names, &offers)?.into_iter().for_each(|warning| warn(warning.into()));

        let domain_of = |offer: &Offer| {
            &found.iter().find(|(other, _)| other == offer).expect("it was offered").1
        };
        let worker = new_worker()?;
        let interfaces = settings.local_ranks * (1 + settings.max_contexts());
        let posix_segment = uct::free_shared_memory()
            .map_or(tuning::SEGMENT, |(free, _)| tuning::posix_segment(free as usize, interfaces));
        let mut probed = Vec::new();
        let plan = Plan::new(&filter, &offers, |offer| {
            let iface = open_lane(
                &worker,
                domain_of(offer),
                offer,
                WorkerId::FIRST,
                &settings,
                posix_segment,
            )?;
            probed.push((offer.clone(), iface.clone()));
            Ok(iface.caps)
        });
        let plan = match plan {
            Err(select::Error::NoLane(_)) if !filter.is_deliberate() => return Ok(None),
            plan => plan?,
        };
        let iface_of = |offer: &Offer| {
            probed.iter().find(|(other, _)| other == offer).expect("it was probed").1.clone()
        };
        let ifaces = plan.lanes.iter().map(|lane| iface_of(&lane.offer)).collect();
        let domains = plan.lanes.iter().map(|lane| domain_of(&lane.offer).clone()).collect();
        Ok(Some((
            Self { settings, plan, domains, process: os::this_process(), posix_segment },
            Interfaces { worker, ifaces },
        )))
    }

    pub fn open_interfaces(&self, worker_id: WorkerId) -> Result<Interfaces, Error> {
        let worker = new_worker()?;
        let lanes = self.plan.lanes.iter().zip(&self.domains);
        let ifaces = lanes.map(|(lane, domain)| {
            open_lane(&worker, domain, &lane.offer, worker_id, &self.settings, self.posix_segment)
        });
        Ok(Interfaces { ifaces: ifaces.collect::<Result<_, _>>()?, worker })
    }

    pub fn shared_lane(&self) -> Option<usize> {
        self.plan.lanes.iter().position(|lane| lane.class == Class::Shared)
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
        for ((iface, lane), domain) in opened.ifaces.iter().zip(&self.plan.lanes).zip(&self.domains)
        {
            check_locked_memory(domain, &lane.offer, worker)?;
            iface.listen().map_err(|cause| cannot_open(lane.offer.label(), cause))?;
        }
        Ok(())
    }

    pub fn addresses(&self, opened: &Interfaces) -> Result<Vec<IfaceAddress>, Error> {
        let address = |(iface, lane): (&Rc<Iface>, &select::Lane)| {
            iface.address().map_err(|cause| cannot_open(lane.offer.label(), cause).into())
        };
        opened.ifaces.iter().zip(&self.plan.lanes).map(address).collect()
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
                let geometry = [iface.queue_len, lane.caps.am_short as u32];
                LaneAddress {
                    transport: resource.transport.clone(),
                    device: resource.device.clone(),
                    roles: lane.roles,
                    geometry: if lane.class == Class::Shared { geometry } else { [0; 2] },
                    subnet: (lane.class == Class::Tcp)
                        .then(|| os::subnet_of(&resource.device))
                        .flatten(),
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
            lanes: lanes.collect(),
        })
    }
}

fn new_worker() -> Result<Rc<Worker>, select::Error> {
    Worker::new().map_err(|cause| cannot_open("of any kind".into(), cause))
}

fn open_lane(
    worker: &Rc<Worker>,
    domain: &Arc<Domain>,
    offer: &Offer,
    worker_id: WorkerId,
    settings: &Settings,
    posix_segment: usize,
) -> Result<Rc<Iface>, select::Error> {
    check_locked_memory(domain, offer, worker_id)?;
    let is_posix = offer.resource.transport == "posix";
    let segment = if is_posix { posix_segment } else { tuning::SEGMENT };
    if is_posix {
        check_shared_memory(offer, tuning::posix_memory(segment) * settings.local_ranks)?;
    }
    let defaults = tuning::transport_settings(offer.class(), worker_id, settings, segment);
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
) -> Result<(), select::Error> {
    let needed = tuning::locked_memory(offer.class(), worker_id);
    let Some((len, _)) = needed.zip(os::locked_memory_limit()) else { return Ok(()) };
    let trial = Vec::<u8>::with_capacity(len);
    let start = trial.as_ptr().expose_provenance() as u64;
    let locked = MemoryHandle::new(domain, start..start + len as u64).map(drop);
    locked.map_err(|cause| {
        cannot_open(
            offer.label(),
            format!("{} KiB more of locked memory is refused ({cause})", len >> 10),
        )
    })
}
