//! The path through NICs: picks the rails for an operation, and stripes a long one over them.

use super::path::{Operation, Path, Transfer, out_of_range};
use super::rail::{Part, Rail, Whole};
use crate::engine::counters::Counter;
use crate::engine::endpoint::{Endpoint, SendMode};
use crate::engine::error::Error;
use crate::engine::mr::NotRegistered;
use crate::engine::peer::Peer;
use crate::engine::scope::{InFlight, Operations};
use crate::engine::shared::Shared;
use crate::engine::tuning;
use crate::engine::worker::Worker;
use crate::lane;
use crate::mem::Buffer;
use crate::proto::select::Atomics;
use crate::proto::wire::{Handle, KEY_BYTES, LanePair, MAX_RAILS, Name, WorkerId};
use crate::uct::{MemoryHandle, RemoteKey};
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

/// The most remote keys that are kept unpacked.
const KEYS: usize = 4096;

type PackedKey = [u8; KEY_BYTES];

pub struct Native {
    rails: RefCell<FxHashMap<(Name, LanePair), Rc<Rail>>>,
    /// By our lane.
    keys: RefCell<FxHashMap<(u8, PackedKey), Rc<RemoteKey>>>,
    operations: Rc<Operations>,
    worker: Rc<Worker>,
    shared: Arc<Shared>,
}

impl Native {
    pub fn new(worker: &Rc<Worker>, shared: &Arc<Shared>, operations: &Rc<Operations>) -> Self {
        let (rails, keys) = Default::default();
        Self {
            rails,
            keys,
            operations: operations.clone(),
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

    fn stripe(&self, peer: &Peer, transfer: Transfer, whole: Rc<Whole>) {
        let Transfer { mut operation, mut address, handle } = transfer;
        let len = operation.extent();
        let most = if len >= tuning::STRIPE_FROM { MAX_RAILS } else { 1 };
        let count = usable_rails(peer, handle).take(most).count();
        // Each device registers the whole buffer, which a later transfer with other stripes can reuse.
        let mut memories = [const { None }; MAX_RAILS];
        for ((lanes, _), memory) in usable_rails(peer, handle).take(count).zip(&mut memories) {
            *memory = match &operation {
                Operation::Put(from) => self.register(lanes.local, from.buffer(), false),
                Operation::Get(into) | Operation::Atomic(_, into) => {
                    self.register(lanes.local, into.buffer().read_only(), true)
                }
            };
        }
        for (rail, memory) in usable_rails(peer, handle).take(count).zip(memories) {
            let stripe = match &mut operation {
                Operation::Put(from) => Operation::Put(from.take(len.div_ceil(count))),
                Operation::Get(into) | Operation::Atomic(_, into) => {
                    Operation::Get(into.take(len.div_ceil(count)))
                }
            };
            let start = address;
            address += stripe.extent() as u64;
            self.add(peer, rail, (stripe, start), memory, whole.clone());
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

    fn add(
        &self,
        peer: &Peer,
        (lanes, key): (LanePair, PackedKey),
        (operation, address): (Operation, u64),
        memory: Option<Arc<MemoryHandle>>,
        whole: Rc<Whole>,
    ) {
        let connect =
            || Rail::new(self.shared.connect(&self.worker, peer, WorkerId::SERVICE, lanes));
        let rail =
            self.rails.borrow_mut().entry((peer.name, lanes)).or_insert_with(connect).clone();
        match self.unpack(lanes.local, key) {
            Ok(key) => {
                rail.start(Part { operation, address, key, memory, done: 0, guess: 0, whole })
            }
            Err(cause) => whole.fail(&rail.endpoint.fail_operation(cause)),
        }
    }

    fn unpack(&self, lane: u8, packed: PackedKey) -> Result<Rc<RemoteKey>, lane::Error> {
        let keys = &mut *self.keys.borrow_mut();
        if let Some(key) = keys.get(&(lane, packed)) {
            return Ok(key.clone());
        }
        if keys.len() == KEYS {
            keys.clear();
        }
        let key = Rc::new(RemoteKey::unpack(self.shared.lanes.domain(lane.into()), &packed)?);
        keys.insert((lane, packed), key.clone());
        Ok(key)
    }
}

impl Path for Native {
    #[inline(always)]
    fn takes(&self, peer: &Peer, transfer: &Transfer) -> bool {
        match transfer.operation {
            Operation::Atomic(..) => is_native_atomic(peer, transfer),
            _ => {
                peer.has_rails()
                    && !peer.is_self
                    && transfer.operation.extent() > 0
                    && usable_rails(peer, transfer.handle).next().is_some()
            }
        }
    }

    #[inline(never)]
    fn start(&self, peer: &Peer, transfer: Transfer, in_flight: InFlight, _: SendMode) {
        let (whole, counters) =
            (Whole::new(in_flight, self.operations.clone()), &self.worker.counters);
        match transfer.operation {
            Operation::Put(_) => counters.add(Counter::NativePuts, 1),
            Operation::Get(_) => counters.add(Counter::NativeGets, 1),
            Operation::Atomic(..) => {
                counters.add(Counter::NativeAtomics, 1);
                let rail = atomic_rail(peer, transfer.handle).expect("it was checked");
                return self.add(peer, rail, (transfer.operation, transfer.address), None, whole);
            }
        }
        self.stripe(peer, transfer, whole);
    }

    #[inline]
    fn has_sent_all(&self, peer: &Peer, _: bool) -> bool {
        let rails = self.rails.borrow();
        let for_atomics = match peer.route.atomics {
            Atomics::Native { lanes, .. } => lanes,
            Atomics::Software => None,
        };
        let lanes = peer.route.rails.iter().flatten().map(|&(lanes, _)| lanes).chain(for_atomics);
        lanes.filter_map(|lanes| rails.get(&(peer.name, lanes))).all(|rail| rail.has_posted_all())
    }

    fn abandon(&self, endpoint: &Endpoint, error: &Arc<Error>) -> bool {
        let rail = self.rails.borrow().get(&(endpoint.peer(), endpoint.to.key.lanes)).cloned();
        rail.is_some_and(|rail| rail.endpoint.number == endpoint.number && rail.abandon(error))
    }
}

/// The lanes on which the peer has registered this memory, each with its key.
#[inline]
fn usable_rails(peer: &Peer, handle: &Handle) -> impl Iterator<Item = (LanePair, PackedKey)> {
    peer.route.rails.iter().flatten().filter_map(|&(lanes, slot)| Some((lanes, handle.key(slot)?)))
}

#[inline(always)]
fn is_native_atomic(peer: &Peer, transfer: &Transfer) -> bool {
    let is_native = |width| peer.route.atomics.is_native(width, transfer.address);
    matches!(transfer.operation, Operation::Atomic(atomic, _) if is_native(atomic.width))
}

fn atomic_rail(peer: &Peer, handle: &Handle) -> Option<(LanePair, PackedKey)> {
    match peer.route.atomics {
        Atomics::Native { lanes, key_slot, .. } => lanes.zip(handle.key(key_slot)),
        Atomics::Software => None,
    }
}
