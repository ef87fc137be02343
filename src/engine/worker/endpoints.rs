//! A worker's table of endpoints, and the lanes that they are opened on.

use crate::engine::counters::{Counter, Counters};
use crate::engine::deferred::Due;
use crate::engine::endpoint::{Destination, Endpoint, EndpointKey, Outbound, RingSetup};
use crate::engine::error::Error;
use crate::engine::lanes::{Interfaces, Lanes};
use crate::engine::{os, tuning};
use crate::lane::{self, Connection, Events, Lane, Outflow, Remote};
use crate::proto::select::Contact;
use crate::proto::wire::flow::{Control, Opening};
use crate::proto::wire::{
    Class, IfaceAddress, LanePair, Malformed, Process, SenderId, WorkerAddress, WorkerId,
};
use crate::uct;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

/// UCT finishes creating an endpoint in deferred callbacks, so the whole worker is progressed this many
/// times afterwards.
const UCT_PROGRESSES_AFTER_CONNECT: u8 = 4;

const OTHER_END_FAILED: &str = "its other end has failed";

pub struct Endpoints {
    table: RefCell<Table>,
    uct_progresses_needed: Cell<u8>,
    lanes: Vec<Box<dyn Lane>>,
    addresses: Vec<IfaceAddress>,
    events: Rc<Events>,
    /// An endpoint's tag is this plus its number.
    first_tag: u64,
    outbound: Rc<Outbound>,
    pub sender: SenderId,
    pub counters: Arc<Counters>,
}

#[derive(Default)]
struct Table {
    /// A failed endpoint stays here until its process has ended, so that it is not opened again.
    by_key: FxHashMap<EndpointKey, Rc<Endpoint>>,
    /// Those that have not been closed.
    by_number: BTreeMap<usize, Rc<Endpoint>>,
    by_connection: FxHashMap<usize, usize>,
    next_number: usize,
    /// Those that were opened inside a handler, and have no connection yet.
    postponed: Vec<Rc<Endpoint>>,
    /// Those whose other ends have failed before they were opened. They start with a detour.
    stillborn: FxHashSet<EndpointKey>,
}

impl Table {
    fn knows(&self, key: EndpointKey) -> bool {
        self.by_key.contains_key(&key) || self.stillborn.contains(&key)
    }
}

impl Endpoints {
    pub fn new(
        opened: &Interfaces,
        outbound: Rc<Outbound>,
        sender: SenderId,
        counters: Arc<Counters>,
    ) -> Result<Self, Error> {
        Ok(Self {
            table: RefCell::default(),
            uct_progresses_needed: Cell::new(0),
            lanes: opened.lanes().collect(),
            addresses: outbound.lanes.addresses(opened)?,
            events: opened.worker.events.clone(),
            first_tag: os::random(),
            outbound,
            sender,
            counters,
        })
    }

    pub fn lanes(&self) -> &Lanes {
        &self.outbound.lanes
    }

    #[inline(always)]
    pub fn lane(&self, index: usize) -> &dyn Lane {
        &*self.lanes[index]
    }

    pub fn address(&self, lane: u8) -> &IfaceAddress {
        &self.addresses[usize::from(lane)]
    }

    /// Makes a lane active. In a context it stays so for good, unless polling it is costly.
    pub fn expect_traffic(&self, lane: u8) {
        let (bit, sets, class) =
            (self.lanes().poll_bit(lane), &self.outbound.lane_sets, self.lanes().class(lane));
        if class != Class::Copy {
            sets.connected.set(sets.connected.get() | bit);
            sets.activate(bit);
        }
        if self.sender.worker() != WorkerId::SERVICE && matches!(class, Class::Shared | Class::Rdma)
        {
            sets.always_active.set(sets.always_active.get() | bit);
        }
    }

    /// The endpoint to a destination, opened if there is none.
    fn open(&self, to: Destination, is_in_handler: bool) -> Rc<Endpoint> {
        let mut table = self.table.borrow_mut();
        if let Some(endpoint) = table.by_key.get(&to.key) {
            return endpoint.clone();
        }
        let (key, lane, number) = (to.key, to.key.lanes.local, table.next_number);
        self.expect_traffic(lane);
        let ring_setup = match self.lanes().class(lane) {
            Class::Shared => RingSetup::Counting(tuning::RING_AFTER),
            _ => RingSetup::Never,
        };
        let frame_limit = self.address(lane).frame_limit;
        let flow = self.lanes().class(lane).is_nic().then(|| self.new_flow(number, &to));
        let endpoint = Endpoint::new(&self.outbound, number, to, frame_limit, ring_setup, flow);
        table.next_number += 1;
        table.by_key.insert(key, endpoint.clone());
        table.by_number.insert(number, endpoint.clone());
        if table.stillborn.remove(&key) {
            endpoint.fail(OTHER_END_FAILED.into());
        // A transport may be delivering from a buffer that a new connection to its sender would take over.
        } else if is_in_handler && endpoint.to.via.is_none() && endpoint.caps().am_bcopy > 0 {
            table.postponed.push(endpoint.clone());
            self.outbound.deferred.schedule(Due::WIREUP);
        } else {
            drop(table);
            self.connect(&endpoint);
        }
        endpoint
    }

    fn new_flow(&self, number: usize, to: &Destination) -> Outflow {
        let (tag, lanes, keeps_frames) =
            (self.first_tag.wrapping_add(number as u64), to.key.lanes, self.lanes().keeps_frames);
        let encode = |unpublished| {
            let (sender, process) = (self.sender, self.lanes().process);
            let address = keeps_frames.then(|| self.address(lanes.local).clone());
            Control::Opening(Opening { tag, sender, process, lanes, address, unpublished }).encode()
        };
        let limit = to.address.frame_limit.min(self.address(lanes.local).frame_limit) as usize;
        let is_wanted = keeps_frames && !self.sender.worker().is_published();
        let long =
            is_wanted.then(|| encode(self.addresses.clone())).filter(|long| long.len() <= limit);
        Outflow::new(
            tag,
            to.address.token,
            keeps_frames,
            long.unwrap_or_else(|| encode(Vec::new())),
        )
    }

    /// The endpoint to a worker of the peer that has this address. If its lane needs wireup, the requests
    /// will go over the lanes `via`.
    pub fn open_to(
        &self,
        key: EndpointKey,
        (peer, contact): (&WorkerAddress, Option<Contact>),
        via: Option<LanePair>,
        is_in_handler: bool,
    ) -> Rc<Endpoint> {
        let open = |lanes: LanePair, via| {
            let address = peer.lanes[usize::from(lanes.remote)].address(key.worker).clone();
            let (key, contact) = (EndpointKey { lanes, ..key }, contact.clone().map(Box::new));
            self.open(
                Destination { key, address, contact, process: peer.process, via },
                is_in_handler,
            )
        };
        let needs_wireup = self.lanes().lane(key.lanes.local).needs_wireup();
        open(key.lanes, via.filter(|_| needs_wireup).map(|lanes| open(lanes, None)))
    }

    /// The same for a worker that has sent us its address. `lanes` are as that worker sees them.
    pub fn open_back(
        &self,
        (sender, process): (SenderId, Process),
        lanes: LanePair,
        address: &IfaceAddress,
        via: Option<Rc<Endpoint>>,
        is_in_handler: bool,
    ) -> Result<Rc<Endpoint>, Malformed> {
        let (peer, worker, lanes) = (sender.name(), sender.worker(), lanes.reversed());
        let key = EndpointKey { peer, worker, lanes };
        let is_known = via.is_none() && self.table.borrow().knows(key);
        let lane = self.lanes().plan.lanes.get(usize::from(lanes.local));
        lane.filter(|lane| {
            lane.caps.am_bcopy > 0 && (is_known || lane.needs_wireup() == via.is_some())
        })
        .ok_or(Malformed::Field("lane"))?;
        Ok(self.open(
            Destination { key, address: address.clone(), contact: None, process, via },
            is_in_handler,
        ))
    }

    pub fn connect_postponed(&self) {
        let postponed = std::mem::take(&mut self.table.borrow_mut().postponed);
        let intact = postponed.iter().filter(|endpoint| endpoint.breakage().is_none());
        intact.for_each(|endpoint| self.connect(endpoint));
    }

    /// The peer has given these lanes up. Returns whether an endpoint here takes a detour for it now.
    pub fn follow_failure(&self, key: EndpointKey) -> bool {
        let Some(ours) = self.with_key(key) else {
            self.table.borrow_mut().stillborn.insert(key);
            return false;
        };
        let may_fail_over = ours.may_fail_over();
        if may_fail_over {
            ours.fail(OTHER_END_FAILED.into());
        }
        may_fail_over
    }

    fn connect(&self, endpoint: &Endpoint) {
        self.uct_progresses_needed.set(UCT_PROGRESSES_AFTER_CONNECT);
        if let Some(connection) = self.new_connection(endpoint) {
            self.counters.add(Counter::Connections, 1);
            endpoint.set_connection(Some(connection));
            if endpoint.to.via.is_none() {
                endpoint.set_open();
            }
        }
    }

    /// A connection to the endpoint's destination. If it breaks or cannot be made, the endpoint fails.
    fn new_connection(&self, endpoint: &Endpoint) -> Option<Box<dyn Connection>> {
        let Destination { key, address, contact, via, .. } = &endpoint.to;
        let (address, contact) = (via.is_none().then_some(address), contact.as_deref());
        let to = Remote {
            name: key.peer,
            worker: key.worker,
            address,
            contact,
            flow: endpoint.flow.as_ref(),
        };
        let made = self.lane(key.lanes.local.into()).connect(to);
        let connection = made.map_err(|cause| endpoint.fail(cause.0)).ok()?;
        self.table.borrow_mut().by_connection.insert(connection.id(), endpoint.number);
        Some(connection)
    }

    fn drop_connection(&self, connection: Box<dyn Connection>) {
        let id = connection.id();
        self.table.borrow_mut().by_connection.remove(&id);
        // UCX complains of operations that are still outstanding.
        uct::quietly(|| drop(connection));
        self.events.forget(id);
    }

    /// Whether the next deep poll should progress the whole UCT worker.
    pub fn take_uct_progress_needed(&self) -> bool {
        self.uct_progresses_needed.replace(self.uct_progresses_needed.get().saturating_sub(1)) > 0
    }

    /// Fails the endpoint that a connection belongs to.
    pub fn fail(&self, connection: usize, cause: lane::Error) {
        let number = self.table.borrow().by_connection.get(&connection).copied();
        if let Some(endpoint) = number.and_then(|number| self.get(number)) {
            endpoint.fail(cause.0);
        }
    }

    /// Frees the connection of an endpoint that has failed.
    pub fn close(&self, endpoint: &Endpoint, process_has_ended: bool) {
        let connections = [endpoint.set_connection(None), endpoint.take_former_connection()];
        connections.into_iter().flatten().for_each(|connection| self.drop_connection(connection));
        let table = &mut *self.table.borrow_mut();
        if table.by_number.remove(&endpoint.number).is_some() && process_has_ended {
            table.by_key.remove(&endpoint.to.key);
        }
    }

    pub fn get(&self, number: usize) -> Option<Rc<Endpoint>> {
        self.table.borrow().by_number.get(&number).cloned()
    }

    fn with_key(&self, key: EndpointKey) -> Option<Rc<Endpoint>> {
        self.table.borrow().by_key.get(&key).cloned()
    }

    pub fn with_tag(&self, tag: u64) -> Option<Rc<Endpoint>> {
        self.get(tag.wrapping_sub(self.first_tag) as usize)
    }

    /// How many have not been closed.
    pub fn count(&self) -> usize {
        self.table.borrow().by_number.len()
    }

    /// The endpoint with the next number from this one on, or else the first.
    pub fn next_from(&self, number: usize) -> Option<Rc<Endpoint>> {
        let all = &self.table.borrow().by_number;
        all.range(number..).chain(all).next().map(|(_, endpoint)| endpoint.clone())
    }

    pub fn all(&self, holds: impl Fn(&Endpoint) -> bool) -> bool {
        self.table.borrow().by_key.values().all(|endpoint| holds(endpoint))
    }
}
