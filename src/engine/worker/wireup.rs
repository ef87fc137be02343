//! Connects endpoint to endpoint, as rc needs, by running [`Handshakes`] over another lane.

use super::endpoints::Endpoints;
use crate::engine::counters::Counter;
use crate::engine::deferred::{Deferred, Due};
use crate::engine::endpoint::Endpoint;
use crate::engine::error::Error;
use crate::engine::runtime::Settings;
use crate::lane::coarse_time;
use crate::mem::Buffer;
use crate::proto::wire::{Class, Framing, Malformed, Stage, WireupRequest, id};
use crate::proto::wireup::{Action, Handshakes, Timing};
use std::cell::RefCell;
use std::rc::Rc;

pub struct Wireup {
    /// Keyed by the endpoints' numbers.
    handshakes: RefCell<Handshakes<usize>>,
    /// Requests wait here until the lane that brought them has returned.
    received: RefCell<Vec<WireupRequest>>,
    deferred: Rc<Deferred>,
}

impl Wireup {
    pub fn new(settings: &Settings, deferred: Rc<Deferred>) -> Self {
        let timing = Timing { retry: settings.connection_retry, timeout: settings.peer_timeout };
        Self { handshakes: Handshakes::new(timing).into(), received: RefCell::default(), deferred }
    }

    pub fn is_waiting(&self) -> bool {
        self.handshakes.borrow().poll_timer().is_some()
    }

    /// Does nothing for an endpoint that needs no wireup.
    pub fn start(&self, endpoints: &Endpoints, endpoint: &Endpoint) {
        if endpoint.to.via.is_some() {
            self.handshakes.borrow_mut().handle_open(endpoint.number, coarse_time());
            self.act(endpoints, None);
        }
    }

    pub fn abandon(&self, endpoint: &Endpoint) {
        self.handshakes.borrow_mut().handle_failure(endpoint.number);
    }

    pub fn receive(&self, frame: &[u8]) -> Result<(), Malformed> {
        self.received.borrow_mut().push(WireupRequest::decode(frame)?);
        self.deferred.schedule(Due::WIREUP);
        Ok(())
    }

    pub fn handle_time(&self, endpoints: &Endpoints) {
        let alive = |number| endpoints.get(number).is_some_and(|endpoint| seems_alive(&endpoint));
        self.handshakes.borrow_mut().handle_time(coarse_time(), alive);
        self.act(endpoints, None);
    }

    pub fn handle_requests(&self, endpoints: &Endpoints) {
        for request in self.received.take() {
            if let Err(why) = self.answer(endpoints, &request) {
                let from = Some(request.sender.name());
                self.deferred.report_malformed("connection request", from, why);
            }
        }
    }

    fn answer(&self, endpoints: &Endpoints, request: &WireupRequest) -> Result<(), Malformed> {
        let from = (request.sender, request.process);
        let via = endpoints.open_back(from, request.via, &request.via_address, None, false)?;
        let endpoint =
            endpoints.open_back(from, request.lanes, &request.address, Some(via), false)?;
        if endpoint.breakage().is_none() {
            let now = coarse_time();
            self.handshakes.borrow_mut().handle_request(endpoint.number, request.stage, now);
            self.act(endpoints, Some(request));
        }
        Ok(())
    }

    /// Carries out what the handshakes decided, in answer to `request` or by themselves.
    fn act(&self, endpoints: &Endpoints, request: Option<&WireupRequest>) {
        while let Some((number, action)) = self.handshakes.borrow_mut().poll_action() {
            let endpoint = endpoints.get(number).filter(|endpoint| endpoint.breakage().is_none());
            let Some(endpoint) = endpoint else { continue };
            match action {
                Action::Send(stage) => send(endpoints, &endpoint, stage, request.is_none()),
                Action::Open => endpoint.set_open(),
                Action::Connect => {
                    let WireupRequest { address, endpoint: theirs, .. } =
                        request.expect("only a request brings an address");
                    let connected =
                        endpoint.with_uct(|ours| ours.connect_to(&address.device, theirs));
                    if let Some(Err(cause)) = connected {
                        endpoint.fail(cause.0);
                    }
                }
                Action::GiveUp => {
                    let lanes = endpoints.lanes();
                    let seconds = lanes.settings.peer_timeout.as_secs();
                    let via = lanes.label(via(&endpoint).to.key.lanes.local);
                    endpoint.fail(format!(
                        "no answer to connection requests over {via} in {seconds} s (btl_uct_peer_timeout)"
                    ));
                }
            }
        }
    }
}

/// A request that `will_be_repeated` is skipped while earlier ones are still queued.
fn send(endpoints: &Endpoints, endpoint: &Endpoint, stage: Stage, will_be_repeated: bool) {
    let via = via(endpoint);
    if let Some(Error::Lost { lane, cause, .. }) = via.failure().map(|error| &**error) {
        if !endpoint.was_open() {
            endpoint.fail(format!("its connection lane {lane} failed: {cause}"));
        }
        return;
    }
    if will_be_repeated && via.is_backed_up() {
        return;
    }
    let ours = match endpoint.with_uct(|ours| ours.address()) {
        Some(Ok(address)) => address,
        Some(Err(cause)) => return endpoint.fail(cause.0),
        None => return,
    };
    let (lanes, via_lanes) = (endpoint.to.key.lanes, via.to.key.lanes);
    let request = WireupRequest {
        sender: endpoints.sender,
        process: endpoints.lanes().process,
        stage,
        lanes,
        address: endpoints.address(lanes.local).clone(),
        endpoint: ours,
        via: via_lanes,
        via_address: endpoints.address(via_lanes.local).clone(),
    };
    via.send_copy(Framing::Whole(id::WIREUP), Buffer::from(&request.encode()[..]), Buffer::EMPTY);
    endpoints.counters.add(Counter::ConnectionRequests, 1);
}

/// A peer that computes does not answer, but its kernel keeps a tcp connection up and its UCX
/// acknowledges datagrams.
fn seems_alive(endpoint: &Endpoint) -> bool {
    let via = via(endpoint);
    via.failure().is_none()
        && (via.class == Class::Tcp || (!via.is_backed_up() && via.is_flushed()))
}

fn via(endpoint: &Endpoint) -> &Endpoint {
    endpoint.to.via.as_ref().expect("an endpoint that needs wireup has a lane for it")
}
