//! The target's side of one-sided operations.
//!
//! The service has a port of its own and never calls the host, so the helper thread can run it while
//! the program computes. One lock covers the port and the table of regions.

mod client;
mod deposits;
mod helper;
mod regions;

pub use helper::{Errand, Helper};
pub use regions::{apply, place};

use super::Fault;
use super::counters::{Counter, Counters};
use super::guarded::Guarded;
use super::port::{Depth, Link, News, Port};
use crate::uct::{Receiver, Span};
use crate::wire::{
    Atomic, Card, Greeting, Handle, Malformed, Name, Pair, Request, Requests, Roles, Sender,
    Target, id,
};
use client::Client;
use regions::Regions;
use rustc_hash::FxHashMap;
use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

pub struct Service {
    /// The least [`Depth`] at which polling is worth the lock.
    needed: AtomicU8,
    state: Guarded<State>,
    pub counters: Arc<Counters>,
}

/// What only a thread of the program can tell the host.
pub enum Trouble {
    Fault(Fault),
    /// A link to an origin broke, which it also does when the origin has finished and left.
    Broken(Fault),
}

struct State {
    clients: RefCell<FxHashMap<Sender, Client>>,
    /// The clients that have a backlog.
    owed: RefCell<Vec<Sender>>,
    regions: RefCell<Regions>,
    deposits: RefCell<deposits::Deposits>,
    /// Kept until a thread of the program polls.
    troubles: RefCell<Vec<Trouble>>,
    /// Since the helper last looked: whether the program polled, and whether anything came.
    attended: Cell<bool>,
    busy: Cell<bool>,
    port: Port,
}

impl Service {
    /// # Safety
    /// Unless `threads`, the caller and those it shares the service with take turns.
    pub unsafe fn new(port: Port, threads: bool) -> Result<Arc<Self>, Fault> {
        let counters = port.counters.clone();
        let state = State {
            clients: RefCell::default(),
            owed: RefCell::default(),
            regions: RefCell::default(),
            deposits: RefCell::default(),
            troubles: RefCell::default(),
            attended: Cell::new(false),
            busy: Cell::new(false),
            port,
        };
        // SAFETY: the state owns its port and all that was made from it, and lends out none of it.
        let state = unsafe { Guarded::new(state, threads) };
        let service = Arc::new(Self { needed: (Depth::Cold as u8).into(), state, counters });
        // SAFETY: the state stays in its `Arc`, and owns the port.
        service.state.with(|state| unsafe { state.port.listen(state) })?;
        Ok(service)
    }

    /// Starts locking, before a second thread uses the service.
    pub fn contend(&self) {
        self.state.contend();
    }

    #[inline(always)]
    pub fn is_due(&self, depth: Depth) -> bool {
        depth as u8 >= self.needed.load(Relaxed)
    }

    /// Serves what has come, unless another thread is doing so.
    pub fn poll(&self, depth: Depth) -> Result<u32, Trouble> {
        let served = self.state.try_with(|state| {
            state.attended.set(true);
            let count = state.serve(depth);
            self.publish_need(state);
            state.troubles.borrow_mut().pop().map_or(Ok(count), Err)
        });
        served.unwrap_or(Ok(0))
    }

    /// Lets peers reach a range until [`Self::withdraw`]. `expected` is a lane that one is about to use.
    pub(super) fn expose(
        &self,
        handle: Handle,
        writable: bool,
        expected: Option<u8>,
    ) -> Option<u32> {
        self.state.with(|state| {
            if let Some(lane) = expected {
                state.port.expect_traffic(lane);
                self.publish_need(state);
            }
            state.regions.borrow_mut().add(handle, writable)
        })
    }

    pub fn withdraw(&self, region: u32) {
        self.state.with(|state| state.regions.borrow_mut().remove(region));
    }

    pub fn find(&self, target: Target, len: usize, writes: bool) -> Option<Span> {
        self.state.with(|state| state.regions.borrow().find(target, len, writes))
    }

    pub fn is_attached_within(&self, range: &Range<u64>) -> bool {
        self.state.with(|state| state.regions.borrow().is_attached_within(range))
    }

    pub fn covering(&self, address: u64, len: u64) -> Option<Handle> {
        self.state.with(|state| state.regions.borrow().covering(address, len))
    }

    /// An atomic of this process on its own memory.
    pub fn atomic(&self, target: Target, atomic: Atomic) -> Option<u64> {
        self.state.with(|state| {
            Some(apply(atomic, state.regions.borrow().find(target, atomic.width.bytes(), true)?))
        })
    }

    /// Asked here because the host may hold locks that a context's callbacks wait for.
    pub fn reaches(&self, lanes: Pair, card: &Card) -> bool {
        self.state.with(|state| state.port.reaches(lanes, card))
    }

    pub fn is_flushed(&self, finished: Option<u32>) -> bool {
        self.state.with(|state| state.owed.borrow().is_empty() && state.port.is_flushed(finished))
    }

    #[inline]
    fn publish_need(&self, state: &State) {
        let urgent = state.port.has_news() || !state.owed.borrow().is_empty();
        let needed = if urgent { Depth::Hot } else { state.port.needed_depth() } as u8;
        if self.needed.load(Relaxed) != needed {
            self.needed.store(needed, Relaxed);
        }
    }
}

impl State {
    #[inline]
    fn serve(&self, depth: Depth) -> u32 {
        let count = match self.port.poll_rings(self) {
            0 => self.port.poll(depth),
            count => {
                self.port.heat_best_lane();
                count + if depth == Depth::Hot { 0 } else { self.port.poll(depth) }
            }
        };
        if count > 0 {
            self.busy.set(true);
        }
        if self.port.has_news() || !self.owed.borrow().is_empty() {
            self.catch_up();
        }
        count
    }

    #[inline(never)]
    fn catch_up(&self) {
        while let Some(news) = self.port.next_news() {
            match news {
                News::Fault(fault) => self.raise(fault),
                News::Failed(link) => self.lose(&link),
                News::Finished { .. } => {}
            }
        }
        let mut clients = self.clients.borrow_mut();
        self.owed.borrow_mut().retain(|sender| {
            let client = clients.get_mut(sender).expect("clients are never removed");
            client.drain();
            if client.link.failure().is_some() {
                self.lose(&client.link);
            }
            client.listed = client.owes();
            client.listed
        });
    }

    #[cold]
    fn raise(&self, fault: Fault) {
        self.troubles.borrow_mut().insert(0, Trouble::Fault(fault));
    }

    /// The origin may have nothing in flight to notice this by, and would wait for its reply.
    #[cold]
    fn lose(&self, link: &Link) {
        if link.should_report(false) {
            let kind = if link.was_open() { Trouble::Broken } else { Trouble::Fault };
            self.troubles.borrow_mut().insert(0, kind(self.port.lost(link)));
        }
    }

    #[cold]
    fn greet(&self, frame: &[u8]) -> Result<(), Malformed> {
        let Greeting { sender, session, lanes, address } = Greeting::decode(frame)?;
        let link = self.port.link_back(sender, lanes, &address, None)?;
        if link.failure().is_some() {
            self.lose(&link);
        }
        self.clients.borrow_mut().insert(sender, Client::new(link, session));
        Ok(())
    }

    #[inline]
    fn answer(&self, sender: Sender, requests: Requests) -> Result<(), Malformed> {
        let mut clients = self.clients.borrow_mut();
        let client = clients.get_mut(&sender).ok_or(Malformed::Field("sender"))?;
        let outcome = self.execute(client, requests);
        client.seal();
        self.port.court(&client.link);
        if client.owes() && !std::mem::replace(&mut client.listed, true) {
            self.owed.borrow_mut().push(sender);
        }
        outcome
    }

    #[inline]
    fn execute(&self, client: &mut Client, mut requests: Requests) -> Result<(), Malformed> {
        let regions = self.regions.borrow();
        while let Some((target, request)) = requests.next_request()?.filter(|_| !client.refused) {
            let writes = matches!(request, Request::Put(_) | Request::Atomic(_));
            let Some(span) = regions.find(target, request.extent(), writes) else {
                client.refuse(target.address, request.extent());
                break;
            };
            match request {
                Request::Put(bytes) => {
                    span.put(bytes);
                    client.finish();
                }
                Request::Get { .. } if span.len() <= client.room() => {
                    client.finish_with(span.bytes())
                }
                Request::Push { to, .. } if self.can_push(client, span) => {
                    client.finish_by_pushing(span, to)
                }
                Request::Get { .. } | Request::Push { .. } => {
                    return Err(Malformed::Field("length"));
                }
                Request::Atomic(atomic) => {
                    client.finish_with(&apply(atomic, span).to_le_bytes()[..span.len()])
                }
            }
            self.port.counters.add(Counter::Served, 1);
        }
        Ok(())
    }

    fn can_push(&self, client: &Client, span: Span) -> bool {
        let lane = &self.port.fabric.plan.lanes[usize::from(client.link.key.lanes.local)];
        lane.roles.contains(Roles::PUSH) && lane.caps.put_zcopy.admits(span.len())
    }
}

impl Receiver for State {
    #[inline]
    fn receive(&self, id: u8, frame: &[u8]) {
        let mut from: Option<Name> = None;
        let outcome = match id {
            id::REQUESTS => Requests::decode(frame).and_then(|(sender, requests)| {
                from = Some(sender.name());
                self.answer(sender, requests)
            }),
            id::RING => self.port.receive_ring_notice(frame),
            id::DEPOSIT => self.receive_deposit(frame),
            id::WAKE => Ok(()),
            id::GREETING => self.greet(frame),
            id::CALL => return self.port.receive_call(frame),
            _ => Err(Malformed::Field("kind")),
        };
        if let Err(why) = outcome {
            self.raise(Fault::Malformed { what: "one-sided request", from, why });
        }
    }
}
