//! The messages of collectives, between ranks that cannot map each other's banks.

use super::{Service, State};
use crate::engine::counters::Counter;
use crate::engine::port::{Link, LinkKey};
use crate::engine::{Fault, Peer};
use crate::uct::Mapping;
use crate::wire::{Card, Deposit, Malformed, Name, PortId, id};
use rustc_hash::FxHashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;
use zerocopy::IntoBytes;

#[derive(Default)]
pub struct Deposits {
    banks: Option<Arc<Mapping>>,
    /// To the peers' services.
    links: FxHashMap<Name, Rc<Link>>,
}

impl Service {
    pub fn keep_banks(&self, banks: Arc<Mapping>) {
        self.state.with(|state| state.deposits.borrow_mut().banks = Some(banks));
    }

    pub fn link_for_deposits(&self, peer: &Peer, card: &Card) {
        let key = LinkKey { peer: peer.name, port: PortId::SERVICE, lanes: peer.route.messages };
        self.state.with(|state| {
            let link = state.port.link_to(key, card, peer.route.connection);
            state.deposits.borrow_mut().links.insert(peer.name, link);
            self.publish_need(state);
        });
    }

    /// Sends the `rest` of `bytes`, as far as the link takes it. True once all has left, with no need
    /// for further progress. The rest is an offset, and `None` once the last frame is posted.
    pub fn deposit(
        &self,
        to: Name,
        whole: Deposit,
        bytes: &[u8],
        rest: &mut Option<usize>,
    ) -> Result<bool, Fault> {
        self.state.with(|state| {
            let link = &state.deposits.borrow().links[&to];
            while let Some(start) = *rest {
                let end = bytes.len().min(start + link.frame - size_of::<Deposit>());
                let stamp = if end == bytes.len() { whole.stamp } else { 0 };
                let head = Deposit { offset: whole.offset + start as u64, stamp, ..whole };
                if !link.post(|endpoint| {
                    endpoint.send(id::DEPOSIT, head.as_bytes(), &bytes[start..end])
                }) {
                    break;
                }
                state.port.counters.add(Counter::CollectiveFrames, 1);
                *rest = Some(end).filter(|&end| end < bytes.len());
            }
            let has_left = rest.is_none() && !link.has_backlog();
            self.publish_need(state);
            link.failure().map_or(Ok(has_left), |_| Err(state.port.lost(link)))
        })
    }
}

impl State {
    pub(super) fn receive_deposit(&self, frame: &[u8]) -> Result<(), Malformed> {
        let deposits = self.deposits.borrow();
        let banks = deposits.banks.as_ref().ok_or(Malformed::Field("kind"))?;
        let (Deposit { offset, flag, stamp }, bytes) = Deposit::decode(frame, banks.span().len())?;
        banks.span().slice(offset as usize, bytes.len()).write(bytes);
        if stamp != 0 {
            banks.word(flag as usize).store(stamp, Release);
        }
        Ok(())
    }
}
