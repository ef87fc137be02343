//! The path that every peer has: requests travel in frames, and the target's service carries them out.

use super::path::{Path, Transfer};
use super::stream::{Job, Stream};
use crate::engine::endpoint::{Endpoint, SendMode};
use crate::engine::error::Error;
use crate::engine::peer::{ByPeer, Peer};
use crate::engine::scope::{InFlight, Operations};
use crate::engine::shared::Shared;
use crate::engine::worker::Worker;
use crate::mem::Buffer;
use crate::proto::wire::{
    Framing, Malformed, OpenStream, PackedKey, Refusal, Replies, Request, Target, WorkerId, id,
};
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

#[derive(Clone)]
pub struct Software {
    streams: Rc<RefCell<Streams>>,
    operations: Rc<Operations>,
    worker: Rc<Worker>,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Streams {
    /// By the number that replies quote.
    all: Vec<Stream>,
    numbers: ByPeer<u32>,
}

impl Streams {
    #[inline]
    fn of(&self, peer: &Peer) -> Option<&Stream> {
        self.all.get(*self.numbers.get(peer)? as usize)
    }

    #[inline]
    fn quoted(&mut self, number: u32) -> Result<&mut Stream, Malformed> {
        self.all.get_mut(number as usize).ok_or(Malformed::Field("stream"))
    }
}

impl Software {
    pub fn new(worker: &Rc<Worker>, shared: &Arc<Shared>, operations: &Rc<Operations>) -> Self {
        let streams = Rc::<RefCell<Streams>>::default();
        let (answered, rings) = (streams.clone(), worker.rings.clone());
        worker.register(id::REPLIES, "frame", move |frame| {
            let (Replies { stream, finished }, fetched) = Replies::decode(frame)?;
            let mut streams = answered.borrow_mut();
            let stream = streams.quoted(stream)?;
            rings.advance_setup(&stream.endpoint);
            stream.receive_replies(finished as usize, fetched)
        });
        let placed = streams.clone();
        worker.register_placer(id::REPLIES, move |frame, len, fill| {
            if let Ok((Replies { stream, .. }, _)) = Replies::decode(frame)
                && let Ok(stream) = placed.borrow_mut().quoted(stream)
            {
                stream.place(len, fill);
            }
        });
        let (refused, deferred) = (streams.clone(), worker.deferred.clone());
        worker.register(id::REFUSAL, "frame", move |frame| {
            let Refusal { stream, len, address } = Refusal::decode(frame)?;
            let mut streams = refused.borrow_mut();
            let stream = streams.quoted(stream)?;
            let peer = stream.endpoint.peer();
            let error = Arc::new(Error::OutOfRange { peer, address, len: len.into() });
            deferred.report_error(error.clone());
            stream.end(&error);
            Ok(())
        });
        let (operations, worker, shared) = (operations.clone(), worker.clone(), shared.clone());
        Self { streams, operations, worker, shared }
    }

    #[inline(always)]
    pub fn submit(&self, peer: &Peer, job: Job, mode: SendMode) {
        self.with_stream(
            peer,
            #[inline(always)]
            |stream| stream.start(job, mode),
        );
    }

    /// Has a peer revoke keys before it serves any later request.
    #[cold]
    pub fn revoke(&self, peer: &Peer, target: Target, keys: &[(u8, PackedKey)]) {
        self.with_stream(peer, |stream| {
            keys.iter()
                .for_each(|&(slot, key)| stream.request(Request::Revoke { slot, key }, target));
            stream.endpoint.send_queued(SendMode::Aggregate);
        });
    }

    /// Notes an operation on a peer. True if there was another since the worker was last polled.
    #[inline]
    pub fn continues_burst(&self, peer: &Peer) -> bool {
        self.streams.borrow().of(peer).is_some_and(|Stream { endpoint, .. }| {
            let is_in_burst = endpoint.is_in_burst();
            endpoint.note_send();
            is_in_burst
        })
    }

    #[inline(always)]
    pub fn endpoint(&self, peer: &Peer) -> Rc<Endpoint> {
        self.with_stream(peer, |stream| stream.endpoint.clone())
    }

    #[inline(always)]
    fn with_stream<R>(&self, peer: &Peer, work: impl FnOnce(&mut Stream) -> R) -> R {
        let streams = &mut *self.streams.borrow_mut();
        let number = match streams.numbers.get(peer) {
            Some(&number) => number,
            None => self.open_stream(streams, peer),
        };
        work(&mut streams.all[number as usize])
    }

    #[cold]
    fn open_stream(&self, streams: &mut Streams, peer: &Peer) -> u32 {
        let (stream, lanes, sender) =
            (streams.all.len() as u32, peer.route.messages, self.worker.sender);
        let (process, address) =
            (self.shared.lanes.process, self.worker.address(lanes.local).clone());
        let frame = OpenStream { sender, process, stream, lanes, address }.encode();
        let endpoint = self.shared.connect(&self.worker, peer, WorkerId::SERVICE, lanes);
        endpoint.send_copy(Framing::Whole(id::OPEN_STREAM), frame.as_slice().into(), Buffer::EMPTY);
        streams.all.push(Stream::new(
            endpoint,
            sender,
            peer.route.in_place,
            self.operations.clone(),
        ));
        streams.numbers.insert(&self.shared.peers, peer, stream);
        stream
    }
}

impl Path for Software {
    fn takes(&self, _: &Peer, _: &Transfer) -> bool {
        true
    }

    #[inline(always)]
    fn start(&self, peer: &Peer, transfer: Transfer, in_flight: InFlight, mode: SendMode) {
        let (target, operation) = (transfer.target(), transfer.operation);
        self.submit(peer, Job { operation, target, in_flight }, mode);
    }

    #[inline]
    fn has_sent_all(&self, peer: &Peer, but_for_open_frame: bool) -> bool {
        self.streams.borrow().of(peer).is_none_or(|stream| stream.has_sent_all(but_for_open_frame))
    }

    fn abandon(&self, endpoint: &Endpoint, error: &Arc<Error>) -> bool {
        let streams = &mut self.streams.borrow_mut().all;
        let stream = streams.iter_mut().find(|stream| stream.endpoint.number == endpoint.number);
        stream.is_some_and(|stream| stream.end(error))
    }
}
