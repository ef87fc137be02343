//! The path to memory that is mapped here, which so far is this process's own: the CPU does the
//! operation at once.

use super::path::{Operation, Path, Transfer, out_of_range};
use crate::engine::endpoint::{Endpoint, SendMode};
use crate::engine::error::Error;
use crate::engine::peer::Peer;
use crate::engine::scope::{InFlight, Operations};
use crate::engine::service::Service;
use std::rc::Rc;
use std::sync::Arc;

pub struct Mapped {
    service: Arc<Service>,
    operations: Rc<Operations>,
}

impl Mapped {
    pub fn new(service: &Arc<Service>, operations: &Rc<Operations>) -> Self {
        Self { service: service.clone(), operations: operations.clone() }
    }

    fn end(&self, in_flight: InFlight, outcome: Result<(), Arc<Error>>) {
        match outcome {
            // osc/rdma releases its own window's lock from the completion, and may then compute for long.
            Ok(()) => self.operations.finish_now(in_flight),
            Err(error) => self.operations.fail_and_report(in_flight, error),
        }
    }
}

impl Path for Mapped {
    /// Also operations on no bytes, which need no memory at all.
    #[inline(always)]
    fn takes(&self, peer: &Peer, transfer: &Transfer) -> bool {
        peer.is_self || transfer.operation.extent() == 0
    }

    #[inline(never)]
    fn start(&self, peer: &Peer, transfer: Transfer, in_flight: InFlight, _: SendMode) {
        let (target, len) = (transfer.target(), transfer.operation.extent());
        let done = self.service.with_regions(|regions| match &transfer.operation {
            _ if len == 0 => Some(()),
            Operation::Put(from) => {
                regions.writable(target, len).map(|to| to.put_from(from.buffer()))
            }
            Operation::Get(into) => {
                regions.readable(target, len).map(|from| into.buffer().put_from(from))
            }
            Operation::Atomic(atomic, into) => regions
                .writable(target, len)
                .map(|word| into.buffer().write_word(word.atomic(*atomic))),
        });
        let done = done.or_else(|| {
            self.service.with_regions(|regions| match &transfer.operation {
                Operation::Put(from) => {
                    regions.on_device(target, len, true).map(|to| to.write(from.buffer()))
                }
                Operation::Get(into) => {
                    regions.on_device(target, len, false).map(|from| from.read(into.buffer()))
                }
                Operation::Atomic(atomic, into) => regions
                    .on_device(target, len, true)
                    .map(|word| into.buffer().write_word(word.atomic(*atomic))),
            })
        });
        self.end(in_flight, done.ok_or_else(|| out_of_range(peer, target.address, len)));
    }

    fn has_sent_all(&self, _: &Peer, _: bool) -> bool {
        true
    }

    fn abandon(&self, _: &Endpoint, _: &Arc<Error>) -> bool {
        false
    }
}
