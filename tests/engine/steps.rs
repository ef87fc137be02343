//! What the tests do to a job, a step at a time.

use crate::job::{Job, Rank};
use btl_uct::engine::{Error, Message, Operation, Peer, Purpose, Refused, Registration, Transfer};
use btl_uct::proto::wire::{Atomic, AtomicOp, Handle, Width, id};
use btl_uct::uct::Span;
use std::sync::atomic::Ordering::Relaxed;

/// A tag that travels without a header.
pub const PLAIN: u8 = id::FIRST_TAG + 1;
pub const INCREMENT: Atomic = Atomic { op: AtomicOp::Add, width: Width::Bits64, operand: 1 };

impl Rank {
    /// True if the message has left, and false if the host's `sent` follows.
    pub fn send(&self, to: &Peer, tag: u8, mut bytes: Span, patient: bool) -> bool {
        let (weight, head) = (bytes.len(), bytes.take(14));
        let message = Message { tag, head, body: bytes, weight, token: () };
        self.engine.with_context(|context| context.send(to, message, patient))
    }

    pub fn window(&self, span: Span) -> Box<Registration> {
        self.engine.register(span, Purpose::Window).unwrap()
    }

    pub fn attach(&self, span: Span) -> Box<Registration> {
        self.engine.register(span, Purpose::Attached).unwrap()
    }

    pub fn start(
        &self,
        to: &Peer,
        operation: Operation,
        handle: &Handle,
        address: u64,
    ) -> Result<(), Refused> {
        let transfer = Transfer { operation, address, handle };
        self.engine.with_context(|context| context.start(to, transfer, Some(())))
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

    pub fn take_fault(&self) -> Option<Error> {
        self.log.faults.lock().pop()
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
        let before = origin.done();
        let started = origin.start(&origin.peer(target), operation, handle, address);
        self.run_until(|| origin.done() > before || !origin.log.faults.lock().is_empty());
        let fault = origin.take_fault();
        assert_eq!(origin.done() - before, usize::from(fault.is_none()));
        assert!(started.is_ok() || fault.is_some());
        fault.map_or(Ok(()), Err)
    }

    pub fn assert_no_fault(&self) {
        self.ranks.iter().for_each(|rank| assert_eq!(rank.take_fault(), None));
    }
}

/// Every length up to 40, then each power of two up to `longest` with its neighbours, and the edges
/// of the lanes' frames.
pub fn lengths(longest: usize) -> Vec<usize> {
    let powers = (6..=longest.ilog2()).map(|bits| 1 << bits);
    let edges = powers.chain([100, 12 << 10, 16616, 16632, 16640, 24 << 10, 130 << 10]);
    (0..=40).chain(edges.flat_map(|edge| [edge - 1, edge, edge + 1])).collect()
}
