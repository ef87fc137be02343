//! The receiver's side: matches what arrives, and brings a matched message to its receive.

use super::communicators::{Message, pattern_of};
use super::credit;
use super::queues::Pattern;
use super::remote::RemoteId;
use super::request::{Ending, Outcome, Request};
use super::state::{Inbound, Matched, Sink, State};
use crate::engine::{Counter, Dedicated};
use crate::mem::{Buffer, BufferMut};
use crate::proto::ways::pace;
use crate::proto::wire::matching::{EAGER, Envelope, Flags, Kind, Opening, Piece, PieceFrame};
use crate::proto::wire::{Handle, Malformed, SenderId, WorkerId};
use std::time::Instant;

/// A message to oneself is copied in steps of this length, if neither side is contiguous.
const STEP: usize = 16 << 10;

impl<R: Request> State<R> {
    /// False if a message has matched it at once.
    #[inline(always)]
    pub fn post(&mut self, index: usize, pattern: Pattern, receive: R) -> bool {
        self.ends.begin(&receive);
        let communicator = self.communicators.of_index(index);
        if !communicator.unexpected.is_empty() {
            return self.match_or_post(index, pattern, receive);
        }
        communicator.posted.push(pattern, receive);
        true
    }

    #[inline(never)]
    fn match_or_post(&mut self, index: usize, pattern: Pattern, receive: R) -> bool {
        let Some(matched) = self.take_unexpected(index, pattern) else {
            self.communicators.of_index(index).posted.push(pattern, receive);
            return true;
        };
        self.accept(receive, matched);
        false
    }

    /// Takes a short message straight from its ring, if it is the next to come and nothing else could match
    /// it. `None` if the receive has to be posted.
    #[inline(always)]
    pub fn receive_now(
        &mut self,
        context: &Dedicated,
        (index, pattern): (usize, Pattern),
        (into, may_spin): (BufferMut, bool),
    ) -> Option<Outcome> {
        let communicator = self.communicators.of_index(index);
        if !(communicator.posted.is_empty() && communicator.unexpected.is_empty()) || self.has_work
        {
            return None;
        }
        let mut received = (pattern, 0, RemoteId::NONE);
        let was_received = context.intercept(
            may_spin,
            #[inline(always)]
            |id, frame| {
                let Ok((envelope, bytes)) = Envelope::decode(frame) else { return false };
                received = (
                    pattern_of(envelope),
                    bytes.len(),
                    communicator.known_remote(envelope.source as usize),
                );
                let is_it = id == EAGER
                    && envelope.context == communicator.context
                    && pattern.matches(received.0)
                    && received.2 != RemoteId::NONE
                    && bytes.len() <= into.len();
                if is_it {
                    into.slice(0, bytes.len()).write(bytes);
                }
                is_it
            },
        );
        let (envelope, len, from) = was_received.then_some(received)?;
        self.ends.counters.add(Counter::Receives, 1);
        self.ends.counters.add(Counter::Matches, 1);
        self.remotes.release(from, credit::charge(len));
        Some(Outcome { envelope, len, ending: Ending::Complete })
    }

    pub fn take_unexpected(&mut self, index: usize, pattern: Pattern) -> Option<Matched> {
        let communicator = self.communicators.of_index(index);
        let (envelope, message) = communicator.unexpected.take(pattern)?;
        let from = communicator.remote(envelope.source() as usize, &mut self.remotes);
        Some(Matched { envelope, from, message })
    }

    #[inline(always)]
    pub fn receive_eager(&mut self, frame: &[u8]) -> Result<(), Malformed> {
        let (envelope, bytes) = Envelope::decode(frame)?;
        if !self.ends.is_on_helper
            && let Some(communicator) = self.communicators.of_context(envelope.context)
            && let from = communicator.known_remote(envelope.source as usize)
            && from != RemoteId::NONE
            && let Some(receive) = communicator.posted.take(pattern_of(envelope))
        {
            self.ends.counters.add(Counter::Receives, 1);
            self.store_whole(receive, (pattern_of(envelope), from), bytes);
            return Ok(());
        }
        self.keep_eager(envelope, bytes)
    }

    #[inline(never)]
    fn keep_eager(&mut self, envelope: Envelope, bytes: &[u8]) -> Result<(), Malformed> {
        self.arrive(envelope, Message::Eager(bytes.into()))
    }

    #[inline(always)]
    fn store_whole(&mut self, receive: R, (envelope, from): (Pattern, RemoteId), bytes: &[u8]) {
        store(&receive, 0, bytes);
        self.ends.finish_receive(receive, envelope, bytes.len());
        self.remotes.release(from, credit::charge(bytes.len()));
    }

    pub fn receive_offer(&mut self, frame: &[u8]) -> Result<(), Malformed> {
        let (Opening { envelope, len, send, flags, .. }, handle) = Opening::decode_offer(frame)?;
        self.arrive(envelope, Message::Offer { len, send, flags, handle: handle.map(Box::new) })
    }

    /// Gives a message to the oldest receive that matches it, or keeps it.
    pub fn arrive(&mut self, envelope: Envelope, message: Message) -> Result<(), Malformed> {
        let Some(communicator) = self.communicators.of_context(envelope.context) else {
            self.communicators.keep_early(envelope, message);
            return Ok(());
        };
        let (source, envelope) = (envelope.source as usize, pattern_of(envelope));
        if source >= communicator.size {
            return Err(Malformed::Field("source"));
        }
        self.ends.counters.add(Counter::Receives, 1);
        let from = communicator.remote(source, &mut self.remotes);
        match communicator.posted.take(envelope) {
            Some(receive) => self.accept(receive, Matched { envelope, from, message }),
            None => {
                self.ends.counters.add(Counter::Unexpected, 1);
                communicator.unexpected.push(envelope, message)
            }
        }
        Ok(())
    }

    pub fn accept(&mut self, receive: R, matched: Matched) {
        if !self.ends.may_touch(&receive) {
            self.has_work = true;
            return self.postponed.push((receive, matched));
        }
        let Matched { envelope, from, message } = matched;
        match message {
            Message::Eager(bytes) => self.store_whole(receive, (envelope, from), &bytes),
            Message::Stream { inbound: key, .. } => {
                let inbound = &mut self.inbound[key as usize];
                inbound.began = began(inbound.flags).filter(|_| inbound.arrived < inbound.len / 2);
                inbound.sink = Sink::Receive(receive);
                self.settle(key);
            }
            Message::Offer { send, .. } if from == RemoteId::SELF => {
                self.copy_to_self(send, receive, envelope)
            }
            Message::Offer { len, send, flags, handle } => {
                let (len, is_contiguous) =
                    (len as usize, receive.destination().or_else(|| receive.on_device()).is_some());
                let key = self.inbound.insert(Inbound {
                    expected: len.min(receive.size()),
                    charge: if handle.is_some() { credit::OF_HANDLE } else { 0 },
                    began: began(flags),
                    sink: Sink::Receive(receive),
                    ..Inbound::new((envelope, from), (send, flags), len)
                });
                self.fetch(key as u32, handle.filter(|_| is_contiguous));
            }
        }
    }

    fn fetch(&mut self, key: u32, handle: Option<Box<Handle>>) {
        let inbound = &mut self.inbound[key as usize];
        match handle {
            _ if inbound.expected == 0 => {
                inbound.flags |= Flags::AWAITS_DONE;
                self.settle(key)
            }
            Some(handle) => {
                self.has_work = true;
                self.unread.push_back((key, handle))
            }
            None => self.ask_for_pieces(key),
        }
    }

    pub fn ask_for_pieces(&mut self, key: u32) {
        let Inbound { from, send, expected, .. } = self.inbound[key as usize];
        let sender = SenderId::new(self.remotes[from].name, WorkerId::DEDICATED);
        self.arriving.insert((sender, send), key);
        self.remotes.notify(from, Kind::Accept, send, expected as u64);
    }

    pub fn finish_read(&mut self, key: u32) {
        self.inbound[key as usize].flags |= Flags::AWAITS_DONE;
        self.finish_inbound(key, Kind::Read);
    }

    fn copy_to_self(&mut self, send: u32, receive: R, envelope: Pattern) {
        let from = &self.sends[send as usize].request;
        let (len, mut offset) = (from.size(), 0);
        match (from.source(), receive.destination()) {
            (Some(mut bytes), _) => receive.unpack(0, bytes.take(receive.size())),
            (None, Some(into)) if len <= into.len() => _ = from.pack(0, into.slice(0, len)),
            _ => {
                let mut step = vec![0; STEP.min(len)];
                while offset < len.min(receive.size()) {
                    let packed = from.pack(offset, (&mut step[..STEP.min(len - offset)]).into());
                    store(&receive, offset, &step[..packed]);
                    offset += packed;
                }
            }
        }
        self.ends.finish_receive(receive, envelope, len);
        self.finish_send(send);
    }

    /// The transfer that a piece belongs to. The first piece of a stream makes it, and has it matched.
    fn transfer_of(&mut self, piece: Piece, opening: Option<Opening>) -> Result<u32, Malformed> {
        let known = self.arriving.get(&(piece.sender, piece.send)).copied();
        let key = match (known, opening) {
            (Some(key), _) => key,
            (None, Some(opening)) => self.open_stream(piece, opening)?,
            (None, None) => return Err(Malformed::Field("send")),
        };
        let Inbound { expected, arrived, .. } = self.inbound[key as usize];
        (piece.len as usize <= expected - arrived).then_some(key).ok_or(Malformed::Field("length"))
    }

    fn open_stream(&mut self, piece: Piece, opening: Opening) -> Result<u32, Malformed> {
        let Opening { envelope, len, flags, .. } = opening;
        if len > self.remotes.credit as u64 {
            return Err(Malformed::Field("length"));
        }
        let from = (pattern_of(envelope), self.remotes.named(piece.sender.name()));
        let new = Inbound::new(from, (piece.send, flags), len as usize);
        // Until its piece is stored, an empty message must not count as whole.
        let inbound = self.inbound.insert(Inbound { payload: Some((0, false)), ..new }) as u32;
        self.arriving.insert((piece.sender, piece.send), inbound);
        self.arrive(envelope, Message::Stream { inbound, len })?;
        self.inbound[inbound as usize].payload = None;
        Ok(inbound)
    }

    /// Gives `fill` the place for a piece that comes as a payload. That place stays until it is whole.
    pub fn place(&mut self, frame: PieceFrame, len: usize, fill: &mut dyn FnMut(BufferMut)) {
        let is_it = frame.bytes.is_none() && len == frame.piece.len as usize;
        let Some(Ok(key)) = is_it.then(|| self.transfer_of(frame.piece, frame.opening)) else {
            return;
        };
        let inbound = &mut self.inbound[key as usize];
        let direct = match &inbound.sink {
            Sink::Receive(receive) if inbound.staged.is_empty() => receive.destination(),
            _ => None,
        };
        if let Some(into) = direct.filter(|into| inbound.arrived + len <= into.len()) {
            inbound.payload = Some((len, false));
            return fill(into.slice(inbound.arrived, len));
        }
        if inbound.payload.replace((len, true)).is_none() {
            inbound.make_room(len);
            inbound.staged.resize(inbound.staged.len() + len, 0);
        }
        let start = inbound.staged.len() - len;
        fill((&mut inbound.staged[start..]).into());
    }

    pub fn receive_piece(&mut self, frame: PieceFrame) -> Result<(), Malformed> {
        let PieceFrame { piece, opening, bytes } = frame;
        let key = self.transfer_of(piece, opening)?;
        let inbound = &mut self.inbound[key as usize];
        match (bytes, inbound.payload.take(), &inbound.sink) {
            (None, Some((len, _)), _) if len == piece.len as usize => {}
            (None, ..) | (_, Some(_), _) => return Err(Malformed::Field("payload")),
            (Some(bytes), _, Sink::Receive(receive))
                if inbound.staged.is_empty() && self.ends.may_touch(receive) =>
            {
                store(receive, inbound.arrived, bytes)
            }
            (Some(bytes), ..) => {
                inbound.make_room(bytes.len());
                Buffer::from(bytes).append_to(&mut inbound.staged)
            }
        }
        inbound.arrived += piece.len as usize;
        if inbound.arrived == inbound.expected {
            self.arriving.remove(&(piece.sender, piece.send));
        }
        self.settle(key);
        Ok(())
    }

    /// Gives a transfer's receive what is staged for it, and ends it if that is all.
    pub fn settle(&mut self, key: u32) {
        let inbound = &mut self.inbound[key as usize];
        match &inbound.sink {
            _ if inbound.payload.is_some() => return,
            Sink::Unmatched => return,
            Sink::Receive(_) if inbound.staged.is_empty() => {}
            Sink::Receive(receive) if self.ends.may_touch(receive) => {
                let staged = std::mem::take(&mut inbound.staged);
                store(receive, inbound.arrived - staged.len(), &staged);
            }
            Sink::Receive(_) => return (self.has_staged, self.has_work) = (true, true),
            Sink::Discard => inbound.staged = Vec::new(),
        }
        if inbound.arrived == inbound.expected {
            self.finish_inbound(key, Kind::Copied);
        }
    }

    fn finish_inbound(&mut self, key: u32, way: Kind) {
        let Inbound { envelope, from, send, flags, len, expected, sink, charge, began, .. } =
            self.inbound.remove(key as usize);
        if flags.contains(Flags::AWAITS_DONE) {
            let answer = if matches!(sink, Sink::Discard) { Kind::Cancelled } else { Kind::Done };
            self.remotes.notify(from, answer, send, 0);
        }
        if flags.contains(Flags::TIMED) {
            let now = Instant::now();
            // The time that it waited behind earlier messages is not its own.
            let earlier = self.remotes[from].last_received.replace(now);
            if let Some(began) = began.filter(|_| expected == len && len > 0) {
                let time = now - earlier.map_or(began, |earlier| earlier.max(began));
                self.remotes.notify(from, way, len.ilog2(), pace(time, len));
            }
        }
        self.remotes.release(from, charge);
        if let Sink::Receive(receive) = sink {
            self.ends.finish_receive(receive, envelope, len);
        }
    }
}

impl<R> Inbound<R> {
    /// A stream, which no receive has yet.
    fn new((envelope, from): (Pattern, RemoteId), (send, flags): (u32, Flags), len: usize) -> Self {
        Self {
            envelope,
            from,
            send,
            flags,
            len,
            expected: len,
            arrived: 0,
            staged: Vec::new(),
            payload: None,
            sink: Sink::Unmatched,
            charge: credit::of_stream(len),
            began: None,
        }
    }

    /// An unmatched stream takes exactly what its sender was charged for.
    fn make_room(&mut self, len: usize) {
        match self.sink {
            Sink::Unmatched => self.staged.reserve_exact(self.expected - self.arrived),
            _ => self.staged.reserve(len),
        }
    }
}

fn began(flags: Flags) -> Option<Instant> {
    flags.contains(Flags::TIMED).then(Instant::now)
}

/// Gives a receive a message's bytes from `offset` on, as far as it has room.
#[inline(always)]
fn store<R: Request>(receive: &R, offset: usize, bytes: &[u8]) {
    if let Some(room @ 1..) = receive.size().checked_sub(offset) {
        receive.unpack(offset, Buffer::from(&bytes[..bytes.len().min(room)]));
    }
}
