//! The path through NICs: picks the rails for an operation, and stripes a long one over them.

use super::outcome::{Mishap, Outcomes, Redo, UsedKey, Whole};
use super::path::{Operation, Path, Transfer, out_of_range};
use super::rail::{Key, Part, Rail};
use super::stream::Job;
use crate::engine::counters::Counter;
use crate::engine::endpoint::{Endpoint, SendMode};
use crate::engine::error::Error;
use crate::engine::mr::NotRegistered;
use crate::engine::peer::{ByPeer, Peer};
use crate::engine::scope::{InFlight, Operations};
use crate::engine::shared::Shared;
use crate::engine::tuning;
use crate::engine::worker::Worker;
use crate::mem::{Accelerator, Buffer};
use crate::proto::select::Atomics;
use crate::proto::wire::{Handle, LanePair, MAX_RAILS, WorkerId};
use crate::uct::{Access, MemoryHandle, RemoteKey};
use rustc_hash::FxHashMap;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

/// The most remote keys that are kept unpacked.
const KEYS: usize = 4096;
/// Stripes start at multiples of this many bytes from the first.
const STRIPE_UNIT: usize = 64;

/// A rail, and the key that an operation has for it.
type Way = (LanePair, UsedKey);

pub struct Native {
    /// Those that have been used, in the order of their first use.
    rails: RefCell<ByPeer<Vec<Rc<Rail>>>>,
    /// By our lane.
    keys: RefCell<FxHashMap<(u8, UsedKey), Rc<Key>>>,
    /// A bit for each of our lanes that can write.
    writers: u32,
    /// Spares an operation the look at its rails until one has broken.
    has_broken_rails: Cell<bool>,
    outcomes: Rc<Outcomes>,
    worker: Rc<Worker>,
    shared: Arc<Shared>,
}

impl Native {
    pub fn new(worker: &Rc<Worker>, shared: &Arc<Shared>, operations: &Rc<Operations>) -> Self {
        let (rails, keys, has_broken_rails) = Default::default();
        let lanes = shared.lanes.plan.lanes.iter().enumerate();
        Self {
            rails,
            keys,
            writers: lanes
                .fold(0, |bits, (at, lane)| bits | u32::from(lane.caps.put_bcopy > 0) << at),
            has_broken_rails,
            outcomes: Outcomes::new(operations.clone(), worker.deferred.clone()),
            worker: worker.clone(),
            shared: shared.clone(),
        }
    }

    /// A word whose atomics belong to a NIC must never be touched by another path, even if that NIC is
    /// out of our reach.
    #[inline(always)]
    pub fn check_atomic(peer: &Peer, transfer: &Transfer) -> Result<(), Arc<Error>> {
        match transfer.handle.len {
            _ if !is_native_atomic(peer, transfer)
                || atomic_rail(peer, transfer.handle).is_some() =>
            {
                Ok(())
            }
            0 => Err(out_of_range(peer, transfer.address, transfer.operation.extent())),
            _ => Err(Error::AtomicsOutOfReach(peer.name).into()),
        }
    }

    /// The operations that failed rails have given back.
    #[cold]
    pub fn take_redos(&self) -> Vec<Redo> {
        let redos = self.outcomes.take_redos();
        self.has_broken_rails.set(self.has_broken_rails.get() || !redos.is_empty());
        redos
    }

    /// Starts a put or a get whose buffer is a GPU's, or else hands it back. It takes one post, because UCT
    /// would do a short piece with the CPU.
    pub fn try_on_device(
        &self,
        peer: &Peer,
        transfer: Transfer,
        in_flight: InFlight,
        gpu: &dyn Accelerator,
    ) -> Option<Job> {
        let Shared { rcache, lanes, .. } = &*self.shared;
        let local = transfer.operation.local().on_device();
        let direct = self.ways(peer, &transfer).find_map(|((pair, key), _)| {
            let caps = &lanes.lane(pair.local).caps;
            let fits = caps.put_zcopy.max.min(caps.get_zcopy.max) >= local.len()
                && local.len() >= tuning::REGISTER_FROM;
            (fits && !peer.is_self).then_some(())?;
            let (memory, rail) = (
                rcache.register_on_device((lanes, pair.local), (local, gpu), Access::Get)?,
                self.rail(peer, pair),
            );
            Some((self.key(&rail, key)?, rail, memory))
        });
        let job = Job { target: transfer.target(), operation: transfer.operation, in_flight };
        let Some((key, rail, memory)) = direct else { return Some(job) };
        let is_put = matches!(job.operation, Operation::Put(_));
        self.worker.counters.add(if is_put { Counter::NativePuts } else { Counter::NativeGets }, 1);
        let (address, (whole, operation)) = (job.target.address, Whole::new(job, &self.outcomes));
        rail.start(Part {
            operation,
            address,
            key,
            memory: Some(memory),
            done: 0,
            guess: 0,
            whole,
        });
        None
    }

    /// The rails that can carry a put or a get, best first, each with its weight.
    #[inline(always)]
    fn ways(&self, peer: &Peer, transfer: &Transfer) -> impl Iterator<Item = (Way, usize)> {
        self.ways_for(peer, matches!(transfer.operation, Operation::Put(_)), transfer.handle)
    }

    #[inline(always)]
    fn ways_for(
        &self,
        peer: &Peer,
        is_put: bool,
        handle: &Handle,
    ) -> impl Iterator<Item = (Way, usize)> {
        let able = if is_put { self.writers } else { u32::MAX };
        peer.route.rails.iter().map_while(|rail| *rail).filter_map(move |rail| {
            let is_able = able >> rail.lanes.local & 1 == 1
                && !(self.has_broken_rails.get() && self.is_broken(peer, rail.lanes));
            let key = (rail.key_slot, handle.key(rail.key_slot).filter(|_| is_able)?);
            Some(((rail.lanes, key), rail.weight.get().into()))
        })
    }

    #[cold]
    fn is_broken(&self, peer: &Peer, lanes: LanePair) -> bool {
        self.known_rail(peer, lanes).is_some_and(|rail| rail.endpoint.breakage().is_some())
    }

    #[inline(always)]
    fn known_rail(&self, peer: &Peer, lanes: LanePair) -> Option<Rc<Rail>> {
        self.rails
            .borrow()
            .get(peer)?
            .iter()
            .find(|rail| rail.endpoint.to.key.lanes == lanes)
            .cloned()
    }

    #[inline(always)]
    fn rail(&self, peer: &Peer, lanes: LanePair) -> Rc<Rail> {
        self.known_rail(peer, lanes).unwrap_or_else(|| self.open_rail(peer, lanes))
    }

    #[cold]
    fn open_rail(&self, peer: &Peer, lanes: LanePair) -> Rc<Rail> {
        let endpoint = self.shared.connect(&self.worker, peer, WorkerId::SERVICE, lanes);
        let (rail, rails) =
            (Rail::new(endpoint, self.outcomes.clone()), &mut *self.rails.borrow_mut());
        let all = rails.get(peer).into_iter().flatten().chain([&rail]).cloned().collect();
        rails.insert(&self.shared.peers, peer, all);
        rail
    }

    /// Gives each rail a share in proportion to its weight.
    #[inline(never)]
    fn stripe(&self, peer: &Peer, job: Job, ways: &[(Way, usize)]) {
        let (mut address, mut weights) =
            (job.target.address, ways.iter().map(|way| way.1).sum::<usize>());
        let (whole, mut rest) = Whole::new(job, &self.outcomes);
        // Each device registers the whole buffer, which a later transfer with other stripes can reuse.
        let mut memories = [const { None }; MAX_RAILS];
        for (&((lanes, _), _), memory) in ways.iter().zip(&mut memories) {
            *memory = match &rest {
                Operation::Put(from) => self.register(lanes.local, from.buffer(), false),
                Operation::Get(into) => self.register(lanes.local, into.buffer().read_only(), true),
                Operation::Atomic(..) => None,
            };
        }
        for (&((lanes, key), weight), memory) in ways.iter().zip(memories) {
            let len = (rest.extent() * weight).div_ceil(weights).next_multiple_of(STRIPE_UNIT);
            let operation = match &mut rest {
                Operation::Put(from) => Operation::Put(from.take(len)),
                Operation::Get(into) => Operation::Get(into.take(len)),
                Operation::Atomic(atomic, into) => Operation::Atomic(*atomic, into.take(len)),
            };
            let (rail, start) = (self.rail(peer, lanes), address);
            (address, weights) = (address + operation.extent() as u64, weights - weight);
            match self.key(&rail, key) {
                _ if address == start => {}
                Some(key) => rail.start(Part {
                    operation,
                    address: start,
                    key,
                    memory,
                    done: 0,
                    guess: 0,
                    whole: whole.clone(),
                }),
                None => whole.note(Mishap::new(&rail.endpoint, None)),
            }
        }
    }

    /// Without a registration, the bytes go through the transport's own buffers.
    fn register(&self, lane: u8, buffer: Buffer, writable: bool) -> Option<Arc<MemoryHandle>> {
        let Shared { rcache, lanes, .. } = &*self.shared;
        let least =
            if rcache.is_caching { tuning::REGISTER_FROM } else { tuning::REGISTER_UNCACHED_FROM };
        if buffer.len() < least {
            return None;
        }
        let memory = rcache.register(lanes, lane, buffer, writable);
        if let Err(NotRegistered::Failed(error)) = &memory {
            self.shared.warn_of_registration(error);
        }
        memory.ok()
    }

    /// If it cannot be unpacked, the rail breaks.
    #[inline(always)]
    fn key(&self, rail: &Rail, packed: UsedKey) -> Option<Rc<Key>> {
        let last = &mut *rail.last_key.borrow_mut();
        if last.as_ref().is_none_or(|key| key.packed != packed) {
            *last = self.unpack(&rail.endpoint, packed);
        }
        last.clone()
    }

    #[inline(never)]
    fn unpack(&self, endpoint: &Endpoint, packed: UsedKey) -> Option<Rc<Key>> {
        let (keys, lane) = (&mut *self.keys.borrow_mut(), endpoint.to.key.lanes.local);
        if let Some(key) = keys.get(&(lane, packed)) {
            return Some(key.clone());
        }
        if keys.len() == KEYS {
            keys.clear();
        }
        let unpacked = RemoteKey::unpack(self.shared.lanes.domain(lane.into()), &packed.1);
        let key = Rc::new(Key {
            packed,
            unpacked: unpacked.map_err(|cause| endpoint.fail(cause.0)).ok()?,
        });
        keys.insert((lane, packed), key.clone());
        Some(key)
    }

    /// It takes no [`Transfer`], which every caller would then have to keep in memory.
    #[inline(never)]
    fn has_way(&self, peer: &Peer, is_put: bool, handle: &Handle) -> bool {
        !peer.is_self && self.ways_for(peer, is_put, handle).next().is_some()
    }
}

impl Path for Native {
    #[inline(always)]
    fn takes(&self, peer: &Peer, transfer: &Transfer) -> bool {
        match transfer.operation {
            Operation::Atomic(..) => is_native_atomic(peer, transfer),
            _ => {
                let is_put = matches!(transfer.operation, Operation::Put(_));
                peer.has_rails()
                    && transfer.operation.extent() > 0
                    && self.has_way(peer, is_put, transfer.handle)
            }
        }
    }

    #[inline(never)]
    fn start(&self, peer: &Peer, transfer: Transfer, in_flight: InFlight, _: SendMode) {
        let first = || self.ways(peer, &transfer).next().map(|(way, _)| way);
        let (counter, way) = match transfer.operation {
            Operation::Put(_) => (Counter::NativePuts, first()),
            Operation::Get(_) => (Counter::NativeGets, first()),
            Operation::Atomic(..) => (Counter::NativeAtomics, atomic_rail(peer, transfer.handle)),
        };
        self.worker.counters.add(counter, 1);
        let (way, target) = (way.expect("it was checked"), transfer.target());
        if transfer.operation.extent() >= tuning::STRIPE_FROM {
            let ways: Vec<_> = self.ways(peer, &transfer).collect();
            return self.stripe(
                peer,
                Job { operation: transfer.operation, target, in_flight },
                &ways,
            );
        }
        let (rail, job) =
            (self.rail(peer, way.0), Job { operation: transfer.operation, target, in_flight });
        let rest = match self.key(&rail, way.1) {
            Some(key) => rail.try_short(job, key),
            None => Some(job),
        };
        if let Some(job) = rest {
            self.stripe(peer, job, &[(way, 1)]);
        }
    }

    #[inline]
    fn has_sent_all(&self, peer: &Peer, _: bool) -> bool {
        self.rails
            .borrow()
            .get(peer)
            .is_none_or(|rails| rails.iter().all(|rail| rail.has_posted_all()))
    }

    fn abandon(&self, endpoint: &Endpoint, _: &Arc<Error>) -> bool {
        let peer = self.shared.peers.get(endpoint.peer());
        let rail = peer.and_then(|peer| self.known_rail(&peer, endpoint.to.key.lanes));
        rail.is_some_and(|rail| rail.endpoint.number == endpoint.number && rail.abandon())
    }
}

#[inline(always)]
fn is_native_atomic(peer: &Peer, transfer: &Transfer) -> bool {
    let is_native = |width| peer.route.atomics.is_native(width, transfer.address);
    matches!(transfer.operation, Operation::Atomic(atomic, _) if is_native(atomic.width))
        // No NIC reaches a GPU's memory that has no key, so every origin leaves it to the target.
        && (transfer.handle.key_mask != 0 || transfer.handle.region & Handle::ON_DEVICE == 0)
}

fn atomic_rail(peer: &Peer, handle: &Handle) -> Option<Way> {
    match peer.route.atomics {
        Atomics::Native { lanes, key_slot, .. } => {
            lanes.zip(handle.key(key_slot).map(|key| (key_slot, key)))
        }
        Atomics::Software => None,
    }
}
