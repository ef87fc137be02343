//! Finds another way to the peer for an endpoint whose NIC has failed.

use super::endpoints::Endpoints;
use super::flows::Flows;
use crate::engine::endpoint::{Endpoint, EndpointKey};
use crate::proto::select::Detour;
use crate::proto::wire::{LanePair, Name, SenderId};
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::rc::Rc;

#[derive(Default)]
pub struct Detours {
    /// The lanes that have failed towards each peer.
    broken: RefCell<FxHashMap<Name, Vec<LanePair>>>,
}

impl Detours {
    /// An endpoint to the same worker, on lanes that have not failed. It may still need wireup.
    #[cold]
    pub fn carrier_for(
        &self,
        broken: &Endpoint,
        endpoints: &Endpoints,
        flows: &Flows,
    ) -> Option<Rc<Endpoint>> {
        let (key, lanes) = (broken.to.key, endpoints.lanes());
        let mut all = self.broken.borrow_mut();
        let avoided = all.entry(key.peer).or_default();
        avoided.push(key.lanes);
        let directory = lanes.directory.get()?.upgrade()?;
        let mut theirs = directory.theirs(key.peer, key.worker)?;
        let told = flows.unpublished_addresses(SenderId::new(key.peer, key.worker));
        let is_addressed =
            key.worker.is_published() || told.map(|told| theirs.set_first(told)).is_some();
        // TCP finds a context by its number.
        let reaches = |pair: LanePair| {
            let far = theirs.lanes[usize::from(pair.remote)].address(key.worker);
            (is_addressed || !lanes.class(pair.local).is_nic())
                && endpoints.lane(pair.local.into()).reaches(far)
        };
        let Detour { lanes, wireup, contact } =
            Detour::new(&lanes.plan, (directory.ours(), &theirs), avoided, reaches)?;
        let carrier =
            endpoints.open_to(EndpointKey { lanes, ..key }, (&theirs, contact), wireup, false);
        carrier.failure().is_none().then_some(carrier)
    }
}
