//! Notices the end of a peer on this machine, which shared memory would never report.

use super::endpoints::Endpoints;
use crate::lane::coarse_time;
use std::cell::Cell;
use std::time::Duration;

/// At most `ROUND` endpoints are checked in each `PERIOD`.
const ROUND: usize = 32;
const PERIOD: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Keepalive {
    last_round: Cell<Duration>,
    next_endpoint: Cell<usize>,
}

impl Keepalive {
    /// Checks the next endpoints if it is time to, and says whether it was.
    pub fn check(&self, endpoints: &Endpoints) -> bool {
        let now = coarse_time();
        if now - self.last_round.get() < PERIOD {
            return false;
        }
        self.last_round.set(now);
        let next = || endpoints.next_from(self.next_endpoint.get());
        for endpoint in std::iter::from_fn(next).take(endpoints.count().min(ROUND)) {
            self.next_endpoint.set(endpoint.number + 1);
            if endpoints.lanes().has_ended(endpoint.to.process) {
                endpoint.fail("its process has ended".into());
            }
        }
        true
    }
}
