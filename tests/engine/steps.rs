//! What the tests do to a job, a step at a time.

use crate::job::{Job, Rank};
use crate::memory::lend;
use btl_uct::engine::{
    Completion, Error, Exposed, Operation, Outgoing, Peer, Refused, Registration, Scope, SendMode,
    Transfer,
};
use btl_uct::mem::{Atomic, AtomicOp, BufferMut, Width};
use btl_uct::proto::wire::{AmId, Client, Handle};
use std::sync::atomic::Ordering::Relaxed;

/// A tag that travels without a header.
pub const PLAIN: u8 = 0x41;
pub const INCREMENT: Atomic = Atomic { op: AtomicOp::Add, width: Width::Bits64, operand: 1 };

pub fn am_id(tag: u8) -> AmId {
    AmId { client: Client::Btl, tag }
}

impl Rank {
    /// True if the message has left, and false if it will be counted as sent.
    pub fn send(&self, to: &Peer, tag: u8, bytes: BufferMut, aggregates: bool) -> bool {
        let (mut body, log) = (bytes.read_only(), self.log.clone());
        let completion = Completion::new(move |status| {
            (if status.is_ok() { &log.sent } else { &log.failed }).fetch_add(1, Relaxed);
        });
        let (weight, head) = (body.len(), lend(body.take(14)));
        let message = Outgoing { id: am_id(tag), head, body: lend(body), weight, completion };
        let mode = if aggregates { SendMode::Aggregate } else { SendMode::Now };
        self.engine.with_context(|context| context.am.send(to, message, mode))
    }

    pub fn register(&self, exposed: Exposed) -> Option<Box<Registration>> {
        // SAFETY: each test keeps its memory, which is whole words, until its job has ended.
        unsafe { self.engine.register(exposed) }.unwrap()
    }

    pub fn window(&self, buffer: BufferMut) -> Box<Registration> {
        self.register(Exposed::Window(buffer)).unwrap()
    }

    pub fn attach(&self, buffer: BufferMut) -> Box<Registration> {
        self.register(Exposed::Attached(buffer)).unwrap()
    }

    /// Counts its operation as done, or as failed.
    pub fn completion(&self) -> Option<Completion> {
        let log = self.log.clone();
        Some(Completion::new(move |status| {
            (if status.is_ok() { &log.done } else { &log.failed }).fetch_add(1, Relaxed);
        }))
    }

    pub fn start(
        &self,
        to: &Peer,
        operation: Operation,
        handle: &Handle,
        address: u64,
    ) -> Result<(), Refused> {
        self.start_in(&self.scope, to, Transfer { operation, address, handle })
    }

    pub fn start_in(&self, scope: &Scope, to: &Peer, transfer: Transfer) -> Result<(), Refused> {
        let is_atomic = matches!(transfer.operation, Operation::Atomic(..));
        let mode = if is_atomic { SendMode::Now } else { SendMode::Aggregate };
        self.engine
            .with_context(|context| context.rma.start(to, transfer, scope, self.completion(), mode))
    }

    /// Whether it could wait, and nothing has failed.
    pub fn flush(&self) -> bool {
        self.engine.flush(&self.scope).is_ok()
    }

    pub fn failed(&self) -> usize {
        self.log.failed.load(Relaxed)
    }

    pub fn received(&self) -> usize {
        self.log.received.load(Relaxed)
    }

    pub fn sent(&self) -> usize {
        self.log.sent.load(Relaxed)
    }

    pub fn done(&self) -> usize {
        self.log.done.load(Relaxed)
    }

    pub fn take_error(&self) -> Option<Error> {
        self.log.errors.lock().pop()
    }
}

impl Job {
    /// Takes one operation of rank 0 to its end.
    pub fn operate(
        &self,
        target: usize,
        operation: Operation,
        handle: &Handle,
        address: u64,
    ) -> Result<(), Error> {
        let origin = &self.ranks[0];
        let (done, failed) = (origin.done(), origin.failed());
        match origin.start(&origin.peer(target), operation, handle, address) {
            Ok(()) => self.run_until(|| origin.done() > done || origin.failed() > failed),
            Err(Refused::Invalid(error)) => return Err((*error).clone()),
            Err(Refused::Full) => panic!("nothing else is unfinished"),
        }
        let error = origin.take_error();
        assert_eq!(origin.done() - done, usize::from(error.is_none()));
        error.map_or(Ok(()), Err)
    }

    pub fn assert_no_error(&self) {
        self.ranks.iter().for_each(|rank| assert_eq!(rank.take_error(), None));
    }
}

/// Every length up to 40, then each power of two up to `longest` with its neighbours, and the edges
/// of the lanes' frames.
pub fn lengths(longest: usize) -> Vec<usize> {
    let powers = (6..=longest.ilog2()).map(|bits| 1 << bits);
    let edges = powers.chain([100, 12 << 10, 16616, 16632, 16640, 24 << 10, 130 << 10]);
    (0..=40).chain(edges.flat_map(|edge| [edge - 1, edge, edge + 1])).collect()
}
