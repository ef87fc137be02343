//! Notices dead processes and cut networks, without mistaking a slow or stopped peer for either.

use super::endpoints::Endpoints;
use crate::engine::endpoint::Endpoint;
use crate::engine::os;
use crate::lane::Connection;
use crate::proto::wire::Class;
use rustc_hash::FxHashMap;
use std::cell::{Cell, RefCell};
use std::collections::hash_map::Entry;
use std::time::Duration;

/// At most `ROUND` endpoints are checked in each `PERIOD`.
const ROUND: usize = 32;
const PERIOD: Duration = Duration::from_millis(100);

/// A machine, and our lane to it.
type Path = (u64, u8);
/// The number of the endpoint that fails if the connection breaks, and the connection.
type IdleConnection = (usize, Box<dyn Connection>);

#[derive(Default)]
pub struct Keepalive {
    last_round: Cell<Duration>,
    next_endpoint: Cell<usize>,
    /// The kernel sends keep-alives only on a connection that has nothing in flight. So each other
    /// machine gets a tcp connection that is never used.
    idle_connections: RefCell<FxHashMap<Path, IdleConnection>>,
}

impl Keepalive {
    /// Checks the next endpoints if it is time to, and says whether it was.
    pub fn check(&self, endpoints: &Endpoints) -> bool {
        let now = os::coarse_time();
        if now - self.last_round.get() < PERIOD {
            return false;
        }
        self.last_round.set(now);
        let next = || endpoints.next_from(self.next_endpoint.get());
        for endpoint in std::iter::from_fn(next).take(endpoints.count().min(ROUND)) {
            self.next_endpoint.set(endpoint.number + 1);
            self.check_one(endpoints, &endpoint);
        }
        true
    }

    fn check_one(&self, endpoints: &Endpoints, endpoint: &Endpoint) {
        let (lanes, process) = (endpoints.lanes(), endpoint.to.process);
        if lanes.has_ended(process) {
            endpoint.fail("its process has ended".into());
        } else if endpoint.class == Class::Tcp
            && endpoint.failure().is_none()
            && process.machine != lanes.process.machine
            && let Entry::Vacant(place) = self.idle_connections.borrow_mut().entry(path(endpoint))
            && let Some(connection) = endpoints.new_connection(endpoint)
        {
            place.insert((endpoint.number, connection));
        }
    }

    /// Closes the idle connection that stands for an endpoint which has failed.
    pub fn release(&self, endpoints: &Endpoints, endpoint: &Endpoint) {
        if let Entry::Occupied(idle) = self.idle_connections.borrow_mut().entry(path(endpoint))
            && idle.get().0 == endpoint.number
        {
            endpoints.drop_connection(idle.remove().1);
        }
    }
}

fn path(endpoint: &Endpoint) -> Path {
    (endpoint.to.process.machine, endpoint.to.key.lanes.local)
}
