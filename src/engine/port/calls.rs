//! Drives the handshakes of a port's links over their connection lanes.

use super::{Link, News, Port};
use crate::connect::{Action, Handshakes, Timing};
use crate::engine::counters::Counter;
use crate::engine::{Fault, Settings, system};
use crate::wire::{Call, Class, Malformed, Stage, id};
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

pub(super) struct Calls {
    /// Keyed by the links' indexes.
    handshakes: RefCell<Handshakes<usize>>,
    received: RefCell<VecDeque<Result<Call, Malformed>>>,
    /// Calls that their lane had no room for, as it has none while it is itself connecting.
    unsent: RefCell<Vec<(Rc<Link>, Stage)>>,
    failed: RefCell<Vec<Rc<Link>>>,
    /// Links that were opened inside a UCT callback, and have no endpoint yet.
    unconnected: RefCell<Vec<Rc<Link>>>,
    due: Cell<bool>,
}

impl Calls {
    pub fn new(settings: &Settings) -> Self {
        let timing = Timing { retry: settings.connection_retry, patience: settings.peer_timeout };
        let handshakes = Handshakes::new(timing).into();
        Self {
            handshakes,
            received: RefCell::default(),
            unsent: RefCell::default(),
            failed: RefCell::default(),
            unconnected: RefCell::default(),
            due: Cell::new(false),
        }
    }

    #[inline]
    pub fn is_due(&self) -> bool {
        self.due.get()
    }

    pub fn is_waiting(&self) -> bool {
        self.handshakes.borrow().poll_timer().is_some()
    }

    pub fn connect_later(&self, link: Rc<Link>) {
        self.unconnected.borrow_mut().push(link);
        self.due.set(true);
    }

    pub fn abandon(&self, link: &Link) {
        self.handshakes.borrow_mut().handle_failure(link.index);
    }
}

impl Port {
    /// Keeps a call for [`Port::next_news`].
    pub fn receive_call(&self, frame: &[u8]) {
        self.calls.received.borrow_mut().push_back(Call::decode(frame));
        self.calls.due.set(true);
    }

    pub(super) fn call(&self, link: &Link) {
        self.calls.handshakes.borrow_mut().handle_open(link.index, system::coarse_time());
        self.act(None);
    }

    /// Fails a link, and tells the port's owner at the next [`Port::next_news`].
    pub(super) fn give_up(&self, link: &Rc<Link>, cause: String) {
        link.fail(cause);
        self.calls.failed.borrow_mut().push(link.clone());
        self.calls.due.set(true);
    }

    pub(super) fn retry_calls(&self) {
        let alive = |index: usize| self.seems_alive(&self.links.borrow().all[index]);
        self.calls.handshakes.borrow_mut().handle_time(system::coarse_time(), alive);
        self.act(None);
    }

    pub(super) fn advance_calls(&self) -> Option<News> {
        if !self.calls.is_due() {
            return None;
        }
        for link in self.calls.unconnected.take() {
            if let Err(cause) = self.connect(&link) {
                self.give_up(&link, cause.0);
            }
        }
        loop {
            let Some(call) = self.calls.received.borrow_mut().pop_front() else { break };
            let from = call.as_ref().ok().map(|call| call.sender.name());
            if let Err(why) = call.and_then(|call| self.answer(&call)) {
                return Some(News::Fault(Fault::Malformed {
                    what: "connection request",
                    from,
                    why,
                }));
            }
        }
        for (link, stage) in self.calls.unsent.take() {
            self.send_call(link, stage);
        }
        let failed = self.calls.failed.borrow_mut().pop();
        self.calls.due.set(failed.is_some() || !self.calls.unsent.borrow().is_empty());
        failed.map(|link| self.retire(link))
    }

    fn answer(&self, call: &Call) -> Result<(), Malformed> {
        let via = self.link_back(call.sender, call.via, &call.via_address, None)?;
        let link = self.link_back(call.sender, call.lanes, &call.address, Some(via))?;
        match link.failure() {
            None => self.calls.handshakes.borrow_mut().handle_call(
                link.index,
                call.stage,
                system::coarse_time(),
            ),
            Some(cause) => self.give_up(&link, cause.into()),
        }
        self.act(Some(call));
        Ok(())
    }

    /// Carries out what the handshakes decided, on hearing `call` or on none.
    fn act(&self, call: Option<&Call>) {
        loop {
            let Some((index, action)) = self.calls.handshakes.borrow_mut().poll_action() else {
                return;
            };
            let link = self.links.borrow().all[index].clone();
            match action {
                _ if link.failure().is_some() => {}
                Action::Send(stage) => self.send_call(link, stage),
                Action::Open => {
                    link.ready.set(true);
                    link.was_open.set(true);
                }
                Action::Join => {
                    let call = call.expect("only a call leads to joining");
                    let joined = link
                        .endpoint
                        .borrow()
                        .as_ref()
                        .map(|ours| ours.join(&call.address.device, &call.endpoint));
                    if let Some(Err(cause)) = joined {
                        self.give_up(&link, cause.0);
                    }
                }
                Action::GiveUp => {
                    let (seconds, via) =
                        (self.fabric.settings.peer_timeout.as_secs(), self.via_label(&link));
                    self.give_up(&link, format!("no answer to connection requests over {via} in {seconds} s (btl_uct_peer_timeout)"));
                }
            }
        }
    }

    fn send_call(&self, link: Rc<Link>, stage: Stage) {
        let via = link.via.as_ref().expect("a link that calls has a lane to call over");
        let endpoint = match link.endpoint.borrow().as_ref().map(|ours| ours.address()) {
            Some(Ok(address)) => address,
            Some(Err(cause)) => return self.give_up(&link, cause.0),
            None => return,
        };
        let (lanes, via_lanes) = (link.key.lanes, via.key.lanes);
        let (address, via_address) =
            (self.address(lanes.local).clone(), self.address(via_lanes.local).clone());
        let frame = Call {
            sender: self.sender,
            stage,
            lanes,
            address,
            endpoint,
            via: via_lanes,
            via_address,
        }
        .encode();
        if via.post(|ours| ours.send(id::CALL, &frame, &[])) {
            self.counters.add(Counter::ConnectionRequests, 1);
        } else if let Some(cause) = via.failure() {
            if !link.ready.get() {
                self.give_up(
                    &link,
                    format!("its connection lane {} failed: {cause}", self.via_label(&link)),
                );
            }
        } else {
            let mut unsent = self.calls.unsent.borrow_mut();
            unsent.retain(|(other, _)| other.index != link.index);
            unsent.push((link, stage));
            self.calls.due.set(true);
        }
    }

    /// A peer that computes does not answer, but its kernel keeps a tcp connection up and its UCX
    /// acknowledges datagrams.
    fn seems_alive(&self, link: &Link) -> bool {
        let waiting = self.calls.unsent.borrow().iter().any(|(other, _)| other.index == link.index);
        link.via.as_ref().is_some_and(|via| {
            via.failure().is_none()
                && (self.class(via.key.lanes.local) == Class::Tcp || (!waiting && via.is_flushed()))
        })
    }

    fn via_label(&self, link: &Link) -> String {
        link.via.as_ref().map(|via| self.fabric.label(via.key.lanes.local)).unwrap_or_default()
    }
}
