//! Puts and gets whose local buffer is a GPU's. A NIC that reaches it moves it directly. Otherwise it passes
//! through host memory in chunks, of which one travels while the next is copied.

use super::path::{Operation, Transfer};
use super::stream::Job;
use super::{Refused, Rma, check_range};
use crate::engine::completion::Completion;
use crate::engine::counters::Counter;
use crate::engine::deferred::Due;
use crate::engine::endpoint::SendMode;
use crate::engine::error::Error;
use crate::engine::peer::Peer;
use crate::engine::scope::Scope;
use crate::engine::tuning;
use crate::mem::{Accelerator, BufferMut, Lent};
use crate::proto::wire::Handle;
use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

const CHUNK: usize = 512 << 10;
/// The chunks that one transfer may have under way.
const DEPTH: usize = 2;
/// Only the oldest so many transfers of a context advance, which bounds its chunks to 64 MiB.
const ACTIVE: usize = 64;

pub struct Staged {
    peer: Arc<Peer>,
    handle: Handle,
    /// Its buffer is the GPU's.
    job: Job,
    started: usize,
    chunks: VecDeque<Chunk>,
    error: Option<Arc<Error>>,
}

struct Chunk {
    offset: usize,
    bytes: Vec<u8>,
    /// Set when its operation has ended.
    outcome: Arc<OnceLock<Result<(), Arc<Error>>>>,
}

impl Rma {
    /// As [`Self::start`], for a put or a get whose buffer is a GPU's, although its type says otherwise.
    #[cold]
    pub fn start_on_device(
        &self,
        peer: &Peer,
        mut transfer: Transfer,
        scope: &Scope,
        completion: Option<Completion>,
    ) -> Result<(), Refused> {
        let len = transfer.operation.extent();
        check_range(peer, &mut transfer, len)?;
        // The chunks are operations too, and must find room.
        if self.operations.total() >= tuning::OPERATIONS - ACTIVE * DEPTH {
            return Err(Refused::Full);
        }
        let (handle, in_flight) = (*transfer.handle, self.operations.begin(scope, completion));
        if let Some(job) = self.native.try_on_device(peer, transfer, in_flight, self.accelerator())
        {
            self.stage(peer, handle, job);
        }
        Ok(())
    }

    pub(super) fn stage(&self, peer: &Peer, handle: Handle, job: Job) {
        let peer = self.shared.peers.get(peer.name).expect("it is known");
        let staged = Staged { peer, handle, job, started: 0, chunks: VecDeque::new(), error: None };
        self.staged.borrow_mut().push_back(staged);
        self.worker.deferred.schedule(Due::DETOURED_OPERATIONS);
    }

    /// Returns how many chunks have ended.
    pub(super) fn advance_staged(&self) -> u32 {
        let (all, mut count) = (&mut *self.staged.borrow_mut(), 0);
        for at in (0..all.len().min(ACTIVE)).rev() {
            count += self.advance(&mut all[at]);
            if all[at].chunks.is_empty() && all[at].rest() == 0 {
                let Staged { job, error, .. } = all.remove(at).expect("it is there");
                match error {
                    Some(error) => self.operations.fail(job.in_flight, &error),
                    None => self.operations.finish(job.in_flight),
                }
            }
        }
        if !all.is_empty() {
            self.worker.deferred.schedule(Due::DETOURED_OPERATIONS);
        }
        count
    }

    fn advance(&self, staged: &mut Staged) -> u32 {
        let mut count = 0;
        while let Some(outcome) =
            staged.chunks.front().and_then(|chunk| chunk.outcome.get().cloned())
        {
            let Chunk { offset, bytes, .. } = staged.chunks.pop_front().expect("it is there");
            match (outcome, &staged.job.operation) {
                (Err(error), _) => staged.error = Some(error),
                (Ok(()), Operation::Get(into)) => self
                    .accelerator()
                    .copy(into.buffer().on_device().slice(offset, bytes.len()), bytes[..].into()),
                _ => {}
            }
            count += 1;
        }
        while staged.chunks.len() < DEPTH && staged.rest() > 0 && self.start_chunk(staged) {}
        count
    }

    /// False if there is no room now.
    fn start_chunk(&self, staged: &mut Staged) -> bool {
        let (offset, len) = (staged.started, staged.rest().min(CHUNK));
        let mut chunk = Chunk { offset, bytes: vec![0; len], outcome: Arc::default() };
        let host = BufferMut::from(&mut chunk.bytes[..]);
        // SAFETY: the chunk is kept until its completion has run.
        let operation = unsafe {
            match &staged.job.operation {
                Operation::Put(from) => {
                    self.accelerator().copy(host, from.buffer().on_device().slice(offset, len));
                    Operation::Put(Lent::new(host.read_only()))
                }
                _ => Operation::Get(Lent::new(host)),
            }
        };
        let outcome = chunk.outcome.clone();
        let ended = Completion::new(move |status| {
            _ = outcome.set(status.map_err(|error| error.clone().into()))
        });
        let transfer = Transfer {
            operation,
            address: staged.job.target.address + offset as u64,
            handle: &staged.handle,
        };
        let is_started = self
            .start(
                &staged.peer,
                transfer,
                &staged.job.in_flight.scope(),
                Some(ended),
                SendMode::Now,
            )
            .is_ok();
        if is_started {
            self.worker.counters.add(Counter::StagedBytes, len);
            staged.started += len;
            staged.chunks.push_back(chunk);
        }
        is_started
    }

    fn accelerator(&self) -> &'static dyn Accelerator {
        self.shared.runtime.accelerator().expect("a buffer is a GPU's")
    }
}

impl Staged {
    /// The bytes that no chunk has yet.
    fn rest(&self) -> usize {
        if self.error.is_some() { 0 } else { self.job.operation.extent() - self.started }
    }
}
