//! The path for large transfers within a node: the kernel copies from process to process. The target is
//! asked to copy a part, so that two cores do the work.

use super::path::{Operation, Path, Transfer};
use super::software::Software;
use super::split_copy::{self, SplitCopy};
use super::stream::Job;
use crate::engine::counters::Counter;
use crate::engine::deferred::Due;
use crate::engine::endpoint::{Endpoint, SendMode};
use crate::engine::error::Error;
use crate::engine::mr::SharedPage;
use crate::engine::peer::Peer;
use crate::engine::scope::{InFlight, Operations};
use crate::engine::service::Service;
use crate::engine::shared::Shared;
use crate::engine::tuning;
use crate::engine::worker::Worker;
use crate::mem::{Buffer, Lent};
use crate::proto::wire::{CopyRequest, Name, Target, WorkerId, id};
use crate::uct::SharedWords;
use rustc_hash::FxHashMap;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use zerocopy::IntoBytes;

pub struct Cma {
    /// Ours, done one at a time and in order.
    copies: RefCell<VecDeque<Unfinished>>,
    sequence: Cell<u64>,
    /// The copies that peers have asked us to take part in.
    requests: Rc<RefCell<VecDeque<CopyRequest>>>,
    neighbours: RefCell<FxHashMap<Name, Rc<Neighbour>>>,
    /// Takes over what the kernel refuses.
    software: Software,
    operations: Rc<Operations>,
    service: Arc<Service>,
    worker: Rc<Worker>,
    shared: Arc<Shared>,
}

struct Neighbour {
    peer: Arc<Peer>,
    cma: Rc<Endpoint>,
    /// Carries our copy requests.
    messages: Rc<Endpoint>,
    page: Option<SharedPage>,
}

struct Unfinished {
    neighbour: Rc<Neighbour>,
    job: Job,
    /// Once we have claimed all that we could of a split copy: whether the kernel copied it.
    our_part: Option<bool>,
}

impl Cma {
    pub fn new(
        worker: &Rc<Worker>,
        shared: &Arc<Shared>,
        service: &Arc<Service>,
        operations: &Rc<Operations>,
        software: Software,
    ) -> Self {
        let requests = Rc::<RefCell<VecDeque<_>>>::default();
        let (received, deferred) = (requests.clone(), worker.deferred.clone());
        worker.register(id::COPY_REQUEST, "frame", move |frame| {
            received.borrow_mut().push_back(CopyRequest::decode(frame)?);
            deferred.schedule(Due::COPIES);
            Ok(())
        });
        let (copies, sequence, neighbours) = Default::default();
        let (operations, service) = (operations.clone(), service.clone());
        let (worker, shared) = (worker.clone(), shared.clone());
        Self {
            copies,
            sequence,
            requests,
            neighbours,
            software,
            operations,
            service,
            worker,
            shared,
        }
    }

    /// Stops after one copy of ours, so that its completion does not wait for the rest.
    pub fn run(&self) -> u32 {
        let copy = self.copies.borrow_mut().pop_front();
        let has_finished = copy.is_some_and(|copy| self.advance(copy));
        while let Some(request) = self.requests.borrow_mut().pop_front() {
            self.take_part(&request);
        }
        if !self.copies.borrow().is_empty() {
            self.worker.deferred.schedule(Due::COPIES);
        }
        has_finished.into()
    }

    /// True if the operation has finished.
    fn advance(&self, mut copy: Unfinished) -> bool {
        let outcome = self.copy_our_part(&mut copy);
        let Neighbour { peer, cma, .. } = &*copy.neighbour;
        match (outcome, cma.failure()) {
            (Some(true), _) => self.operations.finish(copy.job.in_flight),
            (Some(false), _) => {
                self.shared.runtime.trace(format_args!(
                    "the kernel refuses cma with {}, so frames carry it",
                    peer.name
                ));
                peer.give_up_cma();
                self.software.submit(peer, copy.job, SendMode::Aggregate);
            }
            (None, Some(error)) if self.shared.lanes.has_ended(cma.to.process) => {
                self.operations.fail(copy.job.in_flight, error);
                if cma.should_report(true) {
                    self.worker.deferred.report_error(error.clone());
                }
            }
            (None, _) => self.copies.borrow_mut().push_front(copy),
        }
        outcome == Some(true)
    }

    /// Whether all of it was copied, or `None` while the target is still copying its part.
    fn copy_our_part(
        &self,
        Unfinished { neighbour, job, our_part }: &mut Unfinished,
    ) -> Option<bool> {
        let (Target { region, address }, len) = (job.target, job.operation.extent());
        let copy_range = |range| self.copy(neighbour, &job.operation, address, range);
        let Some(page) = self.shared.page.as_ref().filter(|_| len >= tuning::SPLIT_FROM) else {
            return Some(copy_range((0, len)));
        };
        let (sender, chunks) = (self.worker.sender, Chunks::of(len));
        let split = split_copy_of(page, sender.worker());
        let ours = *our_part.get_or_insert_with(|| {
            let sequence = (self.sequence.get() + 1) % split_copy::SEQUENCE_END;
            self.sequence.set(sequence);
            split.open(sequence, chunks.count);
            let (origin, inward) = match &job.operation {
                Operation::Put(from) => (from.buffer().address(), 1),
                Operation::Get(into) | Operation::Atomic(_, into) => (into.buffer().address(), 0),
            };
            let request =
                CopyRequest { sender, origin, address, len: len as u64, sequence, region, inward };
            // If it cannot leave now, we copy everything ourselves.
            let frame = Buffer::from(request.as_bytes());
            neighbour.messages.try_send_unordered(id::COPY_REQUEST, frame, Buffer::EMPTY);
            // After a failure we still claim the rest, so that the copy comes to an end.
            let mut was_copied = true;
            while let Some(index) = split.take_front(sequence) {
                was_copied = was_copied && copy_range(chunks.range(index));
            }
            was_copied
        });
        // The kernel may allow copies in one direction only.
        let theirs = split.outcome(chunks.count)?;
        Some(ours && (theirs || copy_range((0, len))))
    }

    /// Copies chunks of a peer's transfer, for as long as it leaves us any.
    fn take_part(&self, request: &CopyRequest) {
        let CopyRequest { sender, origin, address, len, sequence, region, inward } = *request;
        let Some(peer) = self.shared.peers.get(sender.name()).filter(|peer| peer.has_cma()) else {
            return;
        };
        let neighbour = self.neighbour(&peer);
        let Some(page) = &neighbour.page else { return };
        let (split, chunks) = (split_copy_of(page, sender.worker()), Chunks::of(len as usize));
        while let Some(index) = peer.has_cma().then(|| split.take_back(sequence)).flatten() {
            let (offset, len) = chunks.range(index);
            let ours = Target { region, address: address.wrapping_add(offset as u64) };
            // SAFETY: the peer's operation cannot end before this chunk has, and whoever registers
            // memory keeps it until such operations have ended.
            let operation = self.service.with_regions(|regions| unsafe {
                match inward {
                    0 => regions.readable(ours, len).map(|from| Operation::Put(Lent::new(from))),
                    _ => regions.writable(ours, len).map(|into| Operation::Get(Lent::new(into))),
                }
            });
            let theirs = origin.wrapping_add(offset as u64);
            let was_copied =
                operation.is_some_and(|ours| self.copy(&neighbour, &ours, theirs, (0, len)));
            split.finish(was_copied);
            if !was_copied {
                peer.give_up_cma();
            }
        }
    }

    /// Has the kernel do a range of a put or a get on the neighbour's `address`.
    fn copy(
        &self,
        neighbour: &Neighbour,
        operation: &Operation,
        address: u64,
        (offset, len): (usize, usize),
    ) -> bool {
        let address = address + offset as u64;
        let was_copied = len > 0
            && neighbour.cma.post_uct(|cma| {
                let copied = match operation {
                    Operation::Put(from) => {
                        cma.cma_write(from.buffer().slice(offset, len), address)
                    }
                    Operation::Get(into) | Operation::Atomic(_, into) => {
                        cma.cma_read(into.buffer().slice(offset, len), address)
                    }
                };
                copied.map(|()| true)
            });
        self.worker.counters.add(Counter::CmaCopies, was_copied.into());
        was_copied
    }

    fn neighbour(&self, peer: &Peer) -> Rc<Neighbour> {
        let known = self.neighbours.borrow().get(&peer.name).cloned();
        known.unwrap_or_else(|| self.add_neighbour(peer))
    }

    #[cold]
    fn add_neighbour(&self, peer: &Peer) -> Rc<Neighbour> {
        let (shared, route) = (&self.shared, peer.route);
        let connect = |lanes| shared.connect(&self.worker, peer, WorkerId::FIRST, lanes);
        let domain = shared.lanes.domain(route.messages.local.into());
        let attach = |(address, key): (u64, Vec<u8>)| {
            // SAFETY: the peer published what the allocation of its page returned.
            unsafe { SharedWords::attach(domain, address, &key) }.ok()
        };
        let neighbour = Rc::new(Neighbour {
            peer: shared.peers.get(peer.name).expect("peers stay"),
            cma: connect(route.copy.expect("the peer has cma")),
            messages: connect(route.messages),
            page: shared.address_of(peer).shared_page.and_then(attach).map(SharedPage),
        });
        self.neighbours.borrow_mut().insert(peer.name, neighbour.clone());
        neighbour
    }
}

impl Path for Cma {
    #[inline(always)]
    fn takes(&self, peer: &Peer, transfer: &Transfer) -> bool {
        transfer.operation.extent() >= tuning::CMA_FROM && peer.has_cma()
    }

    #[inline(never)]
    fn start(&self, peer: &Peer, transfer: Transfer, in_flight: InFlight, mode: SendMode) {
        let (neighbour, target) = (self.neighbour(peer), transfer.target());
        let writes = matches!(transfer.operation, Operation::Put(_));
        let job = Job { operation: transfer.operation, target, in_flight };
        if !neighbour.page.as_ref().is_some_and(|page| page.allows(target.region, writes)) {
            return self.software.submit(peer, job, mode);
        }
        self.copies.borrow_mut().push_back(Unfinished { neighbour, job, our_part: None });
        self.worker.deferred.schedule(Due::COPIES);
    }

    #[inline]
    fn has_sent_all(&self, _: &Peer, _: bool) -> bool {
        self.copies.borrow().is_empty()
    }

    /// Unmaps the peer's page. A copy that is under way finds out by itself whether its target has ended.
    fn abandon(&self, endpoint: &Endpoint, _: &Arc<Error>) -> bool {
        self.neighbours.borrow_mut().remove(&endpoint.peer());
        false
    }
}

fn split_copy_of(page: &SharedPage, context: WorkerId) -> SplitCopy<'_> {
    let [claims, finished] = page.words_of(context);
    SplitCopy { claims, finished }
}

/// How a transfer is divided: into an even number of equal chunks, so that two cores finish together.
#[derive(Clone, Copy)]
struct Chunks {
    len: usize,
    size: usize,
    count: usize,
}

impl Chunks {
    fn of(len: usize) -> Self {
        let wanted =
            (2 * len.div_ceil(2 * tuning::SPLIT_CHUNK)).clamp(2, split_copy::MAX_CHUNKS - 1);
        let size = (len.div_ceil(wanted).max(1)).next_multiple_of(64);
        Self { len, size, count: len.div_ceil(size) }
    }

    /// An offset and a length, which is 0 past the end.
    fn range(self, index: usize) -> (usize, usize) {
        let offset = index.saturating_mul(self.size).min(self.len);
        (offset, self.size.min(self.len - offset))
    }
}
