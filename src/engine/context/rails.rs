//! Put, get and atomics by a NIC. A rail is one device's link to a peer.
//!
//! No completion of a put says that its bytes are in the target's memory. So each run of puts is
//! followed by a read of the last byte, which the target's NIC answers only behind them.

use super::{Context, Operation, Owner, Pending, Todo, Transfer};
use crate::engine::counters::Counter;
use crate::engine::pins::Unpinned;
use crate::engine::port::Link;
use crate::engine::{Host, Peer, tuning};
use crate::uct::{AtomicCode, Caps, Endpoint, Pinned, Posted, Remote, RemoteKey, Span};
use crate::wire::{Atomic, AtomicOp, KEY_BYTES, Pair, PortId, Width};
use rustc_hash::FxHashMap;
use slab::Slab;
use std::collections::VecDeque;
use std::ptr;
use std::rc::Rc;
use std::sync::Arc;

/// The most remote keys that are kept unpacked.
const KEYS: usize = 4096;

type PackedKey = [u8; KEY_BYTES];

pub struct Rails<H: Host> {
    all: Vec<Rail>,
    by_peer: FxHashMap<(usize, Pair), usize>,
    /// Those that have something to post.
    listed: Vec<usize>,
    operations: Slab<Unfinished<H>>,
    /// What each posted completion stands for, on which rail.
    tickets: Slab<(usize, Ticket)>,
    keys: FxHashMap<(u8, PackedKey), Rc<RemoteKey>>,
}

impl<H: Host> Default for Rails<H> {
    fn default() -> Self {
        let (by_peer, keys) = Default::default();
        Self {
            all: Vec::new(),
            by_peer,
            listed: Vec::new(),
            operations: Slab::new(),
            tickets: Slab::new(),
            keys,
        }
    }
}

struct Unfinished<H: Host> {
    /// Counts its steps and tickets.
    parts: usize,
    pending: Pending<H>,
}

struct Rail {
    link: Rc<Link>,
    steps: VecDeque<Step>,
    /// Puts that are posted and not yet read behind.
    unconfirmed: Vec<Step>,
    listed: bool,
}

/// One rail's share of an operation. `work` and `address` move on as it is posted.
#[derive(Clone)]
struct Step {
    operation: usize,
    work: Operation,
    address: u64,
    key: Rc<RemoteKey>,
    memory: Option<Arc<Pinned>>,
    /// What a compare-and-swap loop expects the word to hold.
    guess: u64,
}

enum Ticket {
    /// A piece of a get, or an atomic.
    Step(Step),
    Puts(Vec<Step>),
}

impl Ticket {
    fn steps(&self) -> &[Step] {
        match self {
            Self::Step(step) => std::slice::from_ref(step),
            Self::Puts(steps) => steps,
        }
    }
}

impl<H: Host> Rails<H> {
    /// Whether all steps towards a peer are posted.
    #[inline]
    pub fn is_under_way(&self, peer: &Peer) -> bool {
        let mut listed = self.listed.iter().map(|&index| &self.all[index]);
        listed.all(|rail| rail.steps.is_empty() || rail.link.key.peer != peer.name)
    }

    /// Whether an operation on a window needs `link`.
    pub fn waits_on(&self, link: &Link) -> bool {
        let uses = |rail: &Rail| ptr::eq(&*rail.link, link);
        let unposted = self.all.iter().filter(|rail| uses(rail));
        let unposted = unposted.flat_map(|rail| rail.steps.iter().chain(&rail.unconfirmed));
        let tickets = self.tickets.iter().filter(|(_, (rail, _))| uses(&self.all[*rail]));
        let mut steps = unposted.chain(tickets.flat_map(|(_, (_, ticket))| ticket.steps()));
        steps.any(|step| !self.operations[step.operation].pending.is_message)
    }
}

impl<H: Host> Context<H> {
    #[inline(never)]
    pub(super) fn start_on_rails(&self, peer: &Peer, transfer: Transfer, pending: Pending<H>) {
        let usable = || {
            peer.route
                .rails
                .iter()
                .flatten()
                .filter_map(|&(lanes, slot)| Some((lanes, transfer.handle.key(slot)?)))
        };
        let (Operation::Put(whole) | Operation::Get(whole) | Operation::Atomic(_, whole)) =
            transfer.operation;
        let count =
            usable().count().min(if whole.len() >= tuning::STRIPE_FROM { usize::MAX } else { 1 });
        if count == 0 {
            return self.start_in_software(
                peer,
                transfer.operation,
                transfer.target(),
                pending,
                false,
            );
        }
        let is_put = matches!(transfer.operation, Operation::Put(_));
        self.counters().add(if is_put { Counter::NativePuts } else { Counter::NativeGets }, 1);
        let operation =
            self.rails.borrow_mut().operations.insert(Unfinished { parts: count, pending });
        let (mut rest, mut address) = (whole, transfer.address);
        for (lanes, key) in usable().take(count) {
            let part = rest.take(whole.len().div_ceil(count));
            let work = if is_put { Operation::Put(part) } else { Operation::Get(part) };
            self.add_step(
                peer,
                lanes,
                key,
                (operation, work, address),
                self.pin_local(lanes.local, whole, !is_put),
            );
            address += part.len() as u64;
        }
    }

    #[inline(never)]
    pub(super) fn start_native_atomic(
        &self,
        peer: &Peer,
        lanes: Pair,
        key: PackedKey,
        transfer: Transfer,
        pending: Pending<H>,
    ) {
        self.counters().add(Counter::NativeAtomics, 1);
        let operation = self.rails.borrow_mut().operations.insert(Unfinished { parts: 1, pending });
        self.add_step(peer, lanes, key, (operation, transfer.operation, transfer.address), None);
    }

    /// Without a registration the bytes go through the transport's own buffers.
    fn pin_local(&self, lane: u8, span: Span, writable: bool) -> Option<Arc<Pinned>> {
        let pins = &self.shared.pins;
        if span.len() < if pins.caches { tuning::PIN_FROM } else { tuning::PIN_UNCACHED_FROM } {
            return None;
        }
        let pinned = pins.pin(&self.port.fabric, lane, span, writable);
        if let Err(Unpinned::Failed(fault)) = &pinned {
            self.shared.warn_once(fault);
        }
        pinned.ok()
    }

    fn add_step(
        &self,
        peer: &Peer,
        lanes: Pair,
        key: PackedKey,
        (operation, work, address): (usize, Operation, u64),
        memory: Option<Arc<Pinned>>,
    ) {
        let rails = &mut *self.rails.borrow_mut();
        let index = *rails.by_peer.entry((peer.index, lanes)).or_insert_with(|| {
            let link = self.link(peer, PortId::SERVICE, lanes);
            rails.all.push(Rail {
                link,
                steps: VecDeque::new(),
                unconfirmed: Vec::new(),
                listed: false,
            });
            rails.all.len() - 1
        });
        match self.unpacked(rails, lanes.local, key) {
            Ok(key) => self.queue_step(
                rails,
                index,
                Step { operation, work, address, key, memory, guess: 0 },
            ),
            Err(cause) => {
                rails.all[index].link.fail(cause);
                self.part_lost(rails, index, operation);
            }
        }
    }

    fn unpacked(
        &self,
        rails: &mut Rails<H>,
        lane: u8,
        packed: PackedKey,
    ) -> Result<Rc<RemoteKey>, String> {
        if let Some(key) = rails.keys.get(&(lane, packed)) {
            return Ok(key.clone());
        }
        if rails.keys.len() == KEYS {
            rails.keys.clear();
        }
        let key = Rc::new(
            RemoteKey::unpack(&self.port.fabric.domains[usize::from(lane)], &packed)
                .map_err(|cause| cause.0)?,
        );
        rails.keys.insert((lane, packed), key.clone());
        Ok(key)
    }

    fn queue_step(&self, rails: &mut Rails<H>, index: usize, step: Step) {
        rails.all[index].steps.push_back(step);
        self.post_steps(rails, index);
        let rail = &mut rails.all[index];
        if !(rail.listed || rail.steps.is_empty() && rail.unconfirmed.is_empty()) {
            rail.listed = true;
            rails.listed.push(index);
            self.note(Todo::RAILS);
        }
    }

    fn post_steps(&self, rails: &mut Rails<H>, index: usize) {
        let Rails { all, operations, tickets, .. } = rails;
        let rail = &mut all[index];
        let caps = self.port.caps(rail.link.key.lanes.local);
        while let Some(step) = rail.steps.front_mut() {
            let cookie = Owner::Rails.cookie(tickets.vacant_key());
            let mut next = step.clone();
            if !rail.link.post(|endpoint| next.post(endpoint, caps, cookie)) {
                return;
            }
            let is_last = matches!(next.work, Operation::Atomic(..)) || next.work.extent() == 0;
            let posted = std::mem::replace(step, next);
            let finished = is_last.then(|| rail.steps.pop_front()).flatten();
            if matches!(posted.work, Operation::Put(_)) {
                rail.unconfirmed.extend(finished);
                continue;
            }
            operations[posted.operation].parts += usize::from(!is_last);
            tickets.insert((index, Ticket::Step(posted)));
        }
    }

    pub(super) fn pump_rails(&self) {
        let rails = &mut *self.rails.borrow_mut();
        let mut listed = std::mem::take(&mut rails.listed);
        listed.retain(|&index| {
            self.post_steps(rails, index);
            let rail = &mut rails.all[index];
            if let Some(last) = rail.unconfirmed.last() {
                let cookie = Owner::Rails.cookie(rails.tickets.vacant_key());
                if rail.link.post(|endpoint| {
                    endpoint.read_back(
                        Remote { address: last.address - 1, key: Some(&last.key) },
                        cookie,
                    )
                }) {
                    rails
                        .tickets
                        .insert((index, Ticket::Puts(std::mem::take(&mut rail.unconfirmed))));
                }
            }
            rail.listed = !(rail.steps.is_empty() && rail.unconfirmed.is_empty());
            if rail.listed && rail.link.failure().is_some() {
                rail.listed = false;
                let lost: Vec<_> = rail.steps.drain(..).chain(rail.unconfirmed.drain(..)).collect();
                lost.iter().for_each(|step| self.part_lost(rails, index, step.operation));
            }
            rails.all[index].listed
        });
        if !listed.is_empty() {
            self.note(Todo::RAILS);
        }
        rails.listed = listed;
    }

    pub(super) fn rail_finished(&self, ticket: usize, result: Result<u64, String>) {
        let rails = &mut *self.rails.borrow_mut();
        let (index, ticket) = rails.tickets.remove(ticket);
        match (ticket, result) {
            (ticket, Err(cause)) => {
                rails.all[index].link.fail(cause);
                ticket.steps().iter().for_each(|step| self.part_lost(rails, index, step.operation));
            }
            (Ticket::Puts(steps), Ok(_)) => {
                steps.iter().for_each(|step| self.part_finished(rails, step.operation))
            }
            (Ticket::Step(step), Ok(old)) => {
                if let Operation::Atomic(atomic, into) = step.work {
                    if own_code(atomic, self.port.caps(rails.all[index].link.key.lanes.local))
                        .is_none()
                        && old != step.guess
                    {
                        return self.queue_step(rails, index, Step { guess: old, ..step });
                    }
                    into.write(&old.to_le_bytes()[..into.len()]);
                }
                self.part_finished(rails, step.operation);
            }
        }
    }

    fn part_finished(&self, rails: &mut Rails<H>, operation: usize) {
        rails.operations[operation].parts -= 1;
        if rails.operations[operation].parts == 0 {
            self.finish(rails.operations.remove(operation).pending);
        }
    }

    /// The link of the rail at `index` has failed, with a part of an operation.
    #[cold]
    fn part_lost(&self, rails: &mut Rails<H>, index: usize, operation: usize) {
        if self.report_loss_of(&rails.all[index].link, &mut rails.operations[operation].pending) {
            self.part_finished(rails, operation);
        }
    }
}

impl Step {
    /// Posts the next piece, and moves past it.
    fn post(&mut self, endpoint: &Endpoint, caps: &Caps, cookie: u64) -> Posted {
        let remote = Remote { address: self.address, key: Some(&self.key) };
        let is_put = matches!(self.work, Operation::Put(_));
        let rest = match &mut self.work {
            Operation::Put(rest) | Operation::Get(rest) => rest,
            &mut Operation::Atomic(atomic, _) => {
                let expected = if let AtomicOp::CompareSwap(expected) = atomic.op {
                    expected
                } else {
                    self.guess
                };
                let (code, operand) = own_code(atomic, caps)
                    .map_or((AtomicCode::CompareSwap, atomic.apply(self.guess)), |code| {
                        (code, atomic.operand)
                    });
                return endpoint.atomic(
                    code,
                    atomic.width == Width::Bits32,
                    operand,
                    expected,
                    remote,
                    cookie,
                );
            }
        };
        let (direct, buffered) = if is_put {
            (caps.put_zcopy, caps.put_bcopy)
        } else {
            (caps.get_zcopy, caps.get_bcopy)
        };
        let memory = self.memory.as_deref().filter(|_| direct.admits(rest.len().min(direct.max)));
        let piece = rest.take(if memory.is_some() { direct.max } else { buffered });
        self.address += piece.len() as u64;
        match (is_put, memory) {
            (true, Some(_)) => endpoint.put(piece, memory, remote),
            (true, None) => endpoint.put_buffered(piece.bytes(), remote),
            (false, Some(memory)) => endpoint.get(piece, memory, remote, cookie),
            (false, None) => endpoint.get_buffered(piece, remote, cookie),
        }
    }
}

/// The NIC's own operation, if it has one. Any other is a loop of compare-and-swap.
fn own_code(atomic: Atomic, caps: &Caps) -> Option<AtomicCode> {
    let code = match atomic.op {
        AtomicOp::Add => AtomicCode::Add,
        AtomicOp::And => AtomicCode::And,
        AtomicOp::Or => AtomicCode::Or,
        AtomicOp::Xor => AtomicCode::Xor,
        AtomicOp::Swap => AtomicCode::Swap,
        AtomicOp::CompareSwap(_) => AtomicCode::CompareSwap,
    };
    let offered = if atomic.width == Width::Bits32 { caps.atomics32 } else { caps.atomics64 };
    offered.has(code).then_some(code)
}
