//! A port: one UCT worker, an interface for each lane, and the links that leave from them.

mod calls;
mod link;
mod pace;
mod rings;
mod watch;

pub use link::{Link, LinkKey};
pub use pace::{Depth, Pace};

use super::Fault;
use super::counters::{Counter, Counters};
use super::fabric::{Fabric, Opened, check_locked_memory};
use super::fault::cannot_open;
use crate::uct::{self, Endpoint, Event, Iface, Receiver, Worker};
use crate::wire::{Address, Card, Class, Malformed, Pair, PortId, Sender};
use calls::Calls;
use pace::Heat;
use rings::{Courtship, Rings};
use rustc_hash::FxHashMap;
use std::cell::{Cell, RefCell};
use std::os::fd::RawFd;
use std::rc::Rc;
use std::sync::Arc;
use watch::Watch;

pub struct Port {
    heat: Rc<Heat>,
    /// The best lane for messages, with its bit if it is hot for good, and otherwise with all bits.
    best: (u32, Rc<Iface>),
    /// Counts polls.
    polls: Cell<u32>,
    /// Polls that must also run what UCT has put off, as it does after making an endpoint.
    thorough: Cell<u8>,
    links: RefCell<Links>,
    rings: Rings,
    calls: Calls,
    watch: RefCell<Watch>,
    ifaces: Vec<Rc<Iface>>,
    worker: Rc<Worker>,
    addresses: Vec<Address>,
    pub sender: Sender,
    pub fabric: Arc<Fabric>,
    pub counters: Arc<Counters>,
}

#[derive(Default)]
struct Links {
    all: Vec<Rc<Link>>,
    by_key: FxHashMap<LinkKey, usize>,
    by_endpoint: FxHashMap<usize, usize>,
}

/// What a port cannot settle by itself.
pub enum News {
    Finished { cookie: u64, value: u64, result: Result<(), uct::Error> },
    Failed(Rc<Link>),
    Fault(Fault),
}

impl Port {
    pub fn new(fabric: Arc<Fabric>, id: PortId, opened: Opened) -> Result<Self, Fault> {
        let best = fabric
            .plan
            .lanes
            .iter()
            .position(|lane| lane.caps.am_bcopy > 0)
            .expect("a plan carries messages");
        let is_pinned = matches!(fabric.plan.lanes[best].class, Class::Shared | Class::Rdma);
        let port = Self {
            heat: Rc::default(),
            best: (if is_pinned { 1 << best } else { u32::MAX }, opened.ifaces[best].clone()),
            polls: Cell::new(0),
            thorough: Cell::new(0),
            links: RefCell::default(),
            rings: Rings::default(),
            calls: Calls::new(&fabric.settings),
            watch: RefCell::default(),
            addresses: fabric.addresses(&opened)?,
            ifaces: opened.ifaces,
            worker: opened.worker,
            sender: Sender::new(fabric.settings.name, id),
            fabric,
            counters: Arc::default(),
        };
        if id == PortId::INBOX {
            port.expect_traffic(best as u8);
        }
        Ok(port)
    }

    /// # Safety
    /// `receiver` stays valid and in place for as long as this port is polled.
    pub unsafe fn listen<R: Receiver>(&self, receiver: *const R) -> Result<(), Fault> {
        for (iface, lane) in self.ifaces.iter().zip(0..) {
            let (domain, offer) = (
                &self.fabric.domains[usize::from(lane)],
                &self.fabric.plan.lanes[usize::from(lane)].offer,
            );
            check_locked_memory(domain, offer, self.sender.port())?;
            // SAFETY: passed on from the caller.
            unsafe { iface.listen(receiver) }
                .map_err(|cause| cannot_open(self.fabric.label(lane), cause))?;
        }
        Ok(())
    }

    #[inline(always)]
    pub fn poll(&self, depth: Depth) -> u32 {
        self.polls.set(self.polls.get().wrapping_add(1));
        let count = self.poll_lanes(self.heat.hot.get());
        if depth == Depth::Hot { count } else { count + self.poll_deeper(depth) }
    }

    /// Whether a lane that is not always polled has been used lately, and so may hold unsent bytes.
    #[inline]
    pub fn has_hot_socket(&self) -> bool {
        self.heat.hot.get() & !self.heat.pinned.get() != 0
    }

    /// Whether the best lane is the only one that a hot poll would look at.
    #[inline(always)]
    pub fn has_one_hot_lane(&self) -> bool {
        self.heat.hot.get() == self.best.0
    }

    #[inline(always)]
    pub fn poll_best_lane(&self) -> u32 {
        self.best.1.progress()
    }

    /// Keeps the best lane hot, after traffic that went round it.
    #[inline]
    pub fn heat_best_lane(&self) {
        self.heat.touch(self.best.0 & self.heat.warm.get());
    }

    #[inline(always)]
    fn poll_lanes(&self, mut lanes: u32) -> u32 {
        let mut total = 0;
        while lanes != 0 {
            let lane = lanes.trailing_zeros();
            lanes &= lanes - 1;
            let count = self.ifaces[lane as usize].progress();
            if count > 0 {
                self.heat.touch(1 << lane);
                total += count;
            }
        }
        total
    }

    #[inline(never)]
    fn poll_deeper(&self, depth: Depth) -> u32 {
        let lanes =
            if depth == Depth::Warm { self.heat.warm.get() } else { (1 << self.ifaces.len()) - 1 };
        let mut count = self.poll_lanes(lanes & !self.heat.hot.get());
        if depth == Depth::Tick || self.thorough.get() > 0 {
            self.thorough.set(self.thorough.get().saturating_sub(1));
            count += self.worker.progress();
        }
        if depth == Depth::Tick {
            self.heat.cool();
            self.look_after_links();
        }
        count
    }

    #[inline]
    pub fn is_polling(&self) -> bool {
        self.worker.is_polling()
    }

    #[inline]
    pub fn polls(&self) -> u32 {
        self.polls.get()
    }

    /// The least depth at which a poll has a lane to look at.
    pub fn needed_depth(&self) -> Depth {
        match (self.heat.hot.get(), self.heat.warm.get()) {
            (0, 0) => Depth::Cold,
            (0, _) => Depth::Warm,
            _ => Depth::Hot,
        }
    }

    /// Polls a lane at every call from now on. A context keeps doing so, unless that is costly.
    pub fn expect_traffic(&self, lane: u8) {
        let (bit, heat) = (1 << lane, &self.heat);
        if self.class(lane) != Class::Copy {
            heat.warm.set(heat.warm.get() | bit);
            heat.touch(bit);
        }
        if self.sender.port() != PortId::SERVICE
            && matches!(self.class(lane), Class::Shared | Class::Rdma)
        {
            heat.pinned.set(heat.pinned.get() | bit);
        }
    }

    #[inline]
    pub fn has_news(&self) -> bool {
        self.worker.has_events() || self.calls.is_due()
    }

    /// Call it outside UCT's progress: this is where connection requests are processed.
    pub fn next_news(&self) -> Option<News> {
        loop {
            let link = match self.worker.next_event() {
                None => return self.advance_calls(),
                Some(Event::Finished { cookie, value, result }) => {
                    return Some(News::Finished { cookie, value, result });
                }
                Some(Event::Broken { endpoint, cause }) => {
                    let links = self.links.borrow();
                    let Some(&index) = links.by_endpoint.get(&endpoint) else { continue };
                    links.all[index].fail(watch::explain(&cause));
                    links.all[index].clone()
                }
            };
            return Some(self.retire(link));
        }
    }

    /// Frees what a failed link holds.
    fn retire(&self, link: Rc<Link>) -> News {
        self.calls.abandon(&link);
        let endpoints = [link.endpoint.take(), self.watch.borrow_mut().release(&link)];
        for endpoint in endpoints.into_iter().flatten() {
            self.links.borrow_mut().by_endpoint.remove(&endpoint.id());
            uct::quietly(|| drop(endpoint));
        }
        News::Failed(link)
    }

    /// The link to a port of the peer whose card this is, opened if need be.
    pub fn link_to(&self, key: LinkKey, card: &Card, connection: Option<Pair>) -> Rc<Link> {
        let open = |lanes: Pair, via| {
            let link = self.open(
                LinkKey { lanes, ..key },
                card.lanes[usize::from(lanes.remote)].address(key.port),
                via,
            );
            link.process.set(Some(card.process));
            link
        };
        let needs_call = self.fabric.plan.lanes[usize::from(key.lanes.local)].needs_call();
        let link =
            open(key.lanes, connection.filter(|_| needs_call).map(|lanes| open(lanes, None)));
        if needs_call {
            self.call(&link);
        }
        link
    }

    /// The link to a port that has just told us its address.
    pub fn link_back(
        &self,
        sender: Sender,
        theirs: Pair,
        address: &Address,
        via: Option<Rc<Link>>,
    ) -> Result<Rc<Link>, Malformed> {
        let key = LinkKey { peer: sender.name(), port: sender.port(), lanes: theirs.reversed() };
        let lane = self
            .fabric
            .plan
            .lanes
            .get(usize::from(key.lanes.local))
            .filter(|lane| lane.caps.am_bcopy > 0);
        let known = self.links.borrow().by_key.contains_key(&key);
        match lane {
            Some(lane) if lane.needs_call() == via.is_some() || (known && via.is_none()) => {
                Ok(self.open(key, address, via))
            }
            _ => Err(Malformed::Field("lane")),
        }
    }

    fn open(&self, key: LinkKey, address: &Address, via: Option<Rc<Link>>) -> Rc<Link> {
        let mut links = self.links.borrow_mut();
        if let Some(&index) = links.by_key.get(&key) {
            return links.all[index].clone();
        }
        let (lane, index) = (key.lanes.local, links.all.len());
        let iface = &self.ifaces[usize::from(lane)];
        self.expect_traffic(lane);
        let link = Rc::new(Link {
            endpoint: RefCell::default(),
            ready: Cell::new(via.is_none()),
            was_open: Cell::new(false),
            heats: self.heat.warm.get() & !self.heat.pinned.get() & 1 << lane,
            heat: self.heat.clone(),
            frame: iface.caps.am_bcopy.min(address.frame_limit as usize),
            key,
            index,
            address: address.clone(),
            process: Cell::new(None),
            courtship: Courtship::new(self.class(lane)).into(),
            failure: Default::default(),
            reported: Cell::new(None),
            via,
        });
        links.by_key.insert(key, index);
        links.all.push(link.clone());
        drop(links);
        // A new tcp endpoint takes over the peer's socket, with the buffer that is being delivered.
        if self.is_polling() && self.class(lane) == Class::Tcp {
            self.calls.connect_later(link.clone());
        } else if let Err(cause) = self.connect(&link) {
            link.fail(cause.0);
        }
        link
    }

    fn connect(&self, link: &Link) -> Result<(), uct::Error> {
        let Address { device, iface, .. } = &link.address;
        let ours = &self.ifaces[usize::from(link.key.lanes.local)];
        self.thorough.set(4);
        let endpoint = Endpoint::new(ours, link.via.is_none().then_some((device, iface)))?;
        self.counters.add(Counter::Connections, 1);
        self.links.borrow_mut().by_endpoint.insert(endpoint.id(), link.index);
        link.endpoint.replace(Some(endpoint));
        link.was_open.set(link.via.is_none());
        Ok(())
    }

    pub fn reaches(&self, lanes: Pair, card: &Card) -> bool {
        let address = &card.lanes[usize::from(lanes.remote)].inbox;
        self.ifaces[usize::from(lanes.local)].reaches(&address.device, &address.iface)
    }

    pub fn address(&self, lane: u8) -> &Address {
        &self.addresses[usize::from(lane)]
    }

    pub fn class(&self, lane: u8) -> Class {
        self.fabric.plan.lanes[usize::from(lane)].class
    }

    pub fn caps(&self, lane: u8) -> &uct::Caps {
        &self.ifaces[usize::from(lane)].caps
    }

    /// Whether UCT holds no bytes for a peer outside the `finished` job. Datagrams do not count.
    pub fn is_flushed(&self, finished: Option<u32>) -> bool {
        let links = self.links.borrow();
        let holds_bytes =
            |link: &&Rc<Link>| matches!(self.class(link.key.lanes.local), Class::Tcp | Class::Rdma);
        links
            .all
            .iter()
            .filter(holds_bytes)
            .all(|link| Some(link.key.peer.job) == finished || link.is_flushed())
    }

    /// The descriptors to sleep on until the next frame, or `None` if there is work to do first.
    pub fn arm(&self) -> Option<Vec<RawFd>> {
        let receiving = self.ifaces.iter().filter(|iface| iface.caps.am_bcopy > 0);
        let armed = receiving.map(|iface| iface.event_fd().filter(|_| iface.arm()));
        let has_work = self.has_news() || self.calls.is_waiting() || !self.doze_on_rings(true);
        if has_work { None } else { armed.collect() }
    }

    /// What to tell the user about a failed link.
    pub fn lost(&self, link: &Link) -> Fault {
        let cause = link.failure().unwrap_or_default().into();
        Fault::Lost { peer: link.key.peer, lane: self.fabric.label(link.key.lanes.local), cause }
    }
}
