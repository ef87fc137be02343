//! Notices dead processes and cut networks, without mistaking a slow or stopped peer for either.

use super::{Link, Port};
use crate::engine::system;
use crate::uct::{self, Endpoint};
use crate::wire::Class;
use rustc_hash::FxHashMap;
use std::rc::Rc;
use std::time::Duration;

/// So many links are looked at so often, however many there are.
const ROUND: usize = 32;
const PERIOD: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Watch {
    last: Duration,
    cursor: usize,
    /// A silent tcp connection to each other machine, with the link that it stands for. The kernel
    /// sends keep-alives only on a connection that has nothing in flight.
    sentinels: FxHashMap<(u64, u8), (usize, Endpoint)>,
}

impl Watch {
    pub fn release(&mut self, link: &Link) -> Option<Endpoint> {
        self.sentinels
            .extract_if(|_, (index, _)| *index == link.index)
            .next()
            .map(|(_, (_, endpoint))| endpoint)
    }
}

impl Port {
    pub(super) fn look_after_links(&self) {
        self.retry_calls();
        let (mut watch, now) = (self.watch.borrow_mut(), system::coarse_time());
        if now - watch.last < PERIOD {
            return;
        }
        watch.last = now;
        let count = self.links.borrow().all.len();
        for _ in 0..count.min(ROUND) {
            watch.cursor = (watch.cursor + 1) % count;
            let link = self.links.borrow().all[watch.cursor].clone();
            self.look_at(&link, &mut watch);
        }
    }

    /// Whether the process at the far end of a link is known to be gone.
    pub fn has_ended(&self, link: &Link) -> bool {
        link.process
            .get()
            .is_some_and(|process| system::exists(self.fabric.process, process) == Some(false))
    }

    fn look_at(&self, link: &Rc<Link>, watch: &mut Watch) {
        let Some(process) = link.process.get().filter(|_| link.failure().is_none()) else { return };
        let (ours, lane) = (self.fabric.process, link.key.lanes.local);
        if self.has_ended(link) {
            self.give_up(link, "its process has ended".into());
        } else if self.class(lane) == Class::Tcp
            && process.machine != ours.machine
            && !watch.sentinels.contains_key(&(process.machine, lane))
        {
            match Endpoint::new(
                &self.ifaces[usize::from(lane)],
                Some((&link.address.device, &link.address.iface)),
            ) {
                Ok(sentinel) => {
                    self.links.borrow_mut().by_endpoint.insert(sentinel.id(), link.index);
                    watch.sentinels.insert((process.machine, lane), (link.index, sentinel));
                }
                Err(cause) => self.give_up(link, cause.0),
            }
        }
    }
}

/// UCT reports a timed-out connection as a reset one.
pub(super) fn explain(cause: &uct::Error) -> String {
    format!("the connection was closed or timed out ({cause})")
}
