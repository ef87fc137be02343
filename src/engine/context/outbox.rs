//! Messages that leave: at once if they can, and otherwise from a queue for each peer, in order.

use super::{Callback, Context, Owner, Todo};
use crate::engine::counters::Counter;
use crate::engine::port::Link;
use crate::engine::{Host, Peer, tuning};
use crate::uct::{Pinned, Span};
use crate::wire::{Batch, Class, Piece, PortId, id};
use slab::Slab;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use zerocopy::IntoBytes;

pub struct Message<H: Host> {
    pub tag: u8,
    pub head: Span,
    pub body: Span,
    /// The memory that it holds while it waits, which counts against the queues' budget.
    pub weight: usize,
    pub token: H::Sent,
}

impl<H: Host> Message<H> {
    fn len(&self) -> usize {
        self.head.len() + self.body.len()
    }

    fn shares_frames(&self) -> bool {
        self.len() <= tuning::SMALL && id::plain(self.tag).is_some()
    }
}

pub struct Outbox<H: Host> {
    /// By peer index.
    channels: Vec<Option<Rc<Channel<H>>>>,
    waiting: Vec<Rc<Channel<H>>>,
    weight: usize,
    in_place: Slab<(H::Sent, Arc<Pinned>, Rc<Link>)>,
}

impl<H: Host> Default for Outbox<H> {
    fn default() -> Self {
        Self { channels: Vec::new(), waiting: Vec::new(), weight: 0, in_place: Slab::new() }
    }
}

impl<H: Host> Outbox<H> {
    #[inline]
    pub fn has_messages_in_place(&self) -> bool {
        !self.in_place.is_empty()
    }
}

struct Channel<H: Host> {
    link: Rc<Link>,
    /// Whether it is in `waiting`. Nothing may then overtake its queue.
    blocked: Cell<bool>,
    /// Whether each frame costs a system call, so that a burst is worth holding back.
    bursts: bool,
    /// Whether small messages may go round the context.
    is_express: bool,
    /// The port's count of polls at the last send.
    last_send: Cell<u32>,
    queue: RefCell<Queue<H>>,
}

struct Queue<H: Host> {
    messages: VecDeque<Message<H>>,
    /// The first `batched` messages, in one frame.
    batch: Vec<u8>,
    batched: usize,
    /// How much of the first message has left in pieces.
    offset: usize,
}

impl<H: Host> Context<H> {
    /// Sends a message if it can leave whole and now. A `patient` one, whose sender will wait for its
    /// completion, may be refused so that it can share a frame with the rest of its burst.
    #[inline(always)]
    pub fn send_now(&self, peer: &Peer, tag: u8, head: &[u8], body: &[u8], patient: bool) -> bool {
        let len = head.len() + body.len();
        self.send_directly(peer, tag, len, patient, |link, id| {
            link.post(|endpoint| endpoint.send(id, head, body))
        })
    }

    /// The same, for a message that `fill` writes. It runs only if the message leaves.
    pub fn send_packed_now(
        &self,
        peer: &Peer,
        tag: u8,
        len: usize,
        patient: bool,
        fill: impl FnMut(Span),
    ) -> bool {
        self.send_directly(peer, tag, len, patient, |link, id| {
            link.post(|endpoint| endpoint.send_packed(id, len, fill))
        })
    }

    #[inline(always)]
    fn send_directly(
        &self,
        peer: &Peer,
        tag: u8,
        len: usize,
        patient: bool,
        post: impl FnOnce(&Link, u8) -> bool,
    ) -> bool {
        let outbox = self.outbox.borrow();
        let (Some(Some(channel)), Some(id)) = (outbox.channels.get(peer.index), id::plain(tag))
        else {
            return false;
        };
        if channel.blocked.get() || len > channel.link.frame {
            return false;
        }
        if channel.bursts {
            if patient && self.is_in_burst(channel, len) {
                return false;
            }
            channel.last_send.set(self.port.polls());
        }
        let sent = post(&channel.link, id);
        if sent {
            self.count_send(len);
            if self.port.court(&channel.link)
                && channel.is_express
                && self.shared.peers.allows_express()
            {
                // SAFETY: there are no threads. Queueing a message closes it, and so does the link's
                // failure, before anything else runs once the endpoint is dropped.
                channel.link.with_endpoint(|endpoint| unsafe { peer.express.open(endpoint) });
            }
        }
        sent
    }

    #[inline]
    fn is_in_burst(&self, channel: &Channel<H>, len: usize) -> bool {
        channel.bursts && len <= tuning::SMALL && channel.last_send.get() == self.port.polls()
    }

    #[inline(always)]
    fn count_send(&self, len: usize) {
        self.counters().add(Counter::Sends, 1);
        self.counters().add(Counter::SendBytes, len);
    }

    /// False while the queues are over their budget and this peer's is one of them.
    #[inline]
    pub fn has_room(&self, peer: &Peer) -> bool {
        let outbox = self.outbox.borrow();
        outbox.weight < tuning::QUEUE_BUDGET
            || !matches!(outbox.channels.get(peer.index), Some(Some(channel)) if channel.blocked.get())
    }

    /// How much of a long payload to send behind a header, so that it takes one frame. What the host
    /// must send whole is no longer than `eager_limit`, and is left alone.
    pub fn trim(&self, peer: &Peer, header: usize, payload: usize, eager_limit: usize) -> usize {
        let frame = self.channel(peer).link.frame.max(eager_limit);
        payload.min(frame.saturating_sub(header).max(1))
    }

    /// True if the message has left. If not, its memory is in use until the host's `sent`.
    pub fn send(&self, peer: &Peer, message: Message<H>, patient: bool) -> bool {
        assert!(message.len() <= Piece::MAX_TOTAL);
        if message.body.len() >= tuning::IN_PLACE_FROM && self.send_in_place(peer, &message) {
            return false;
        }
        if self.send_now(peer, message.tag, message.head.bytes(), message.body.bytes(), patient) {
            return true;
        }
        self.count_send(message.len());
        self.counters().add(Counter::Queued, 1);
        peer.express.close();
        let channel = self.channel(peer);
        let can_wait = patient && self.is_in_burst(&channel, message.len());
        let mut outbox = self.outbox.borrow_mut();
        outbox.weight += message.weight;
        channel.queue.borrow_mut().messages.push_back(message);
        if !channel.blocked.replace(true) {
            outbox.waiting.push(channel.clone());
        }
        self.note(Todo::OUTBOX);
        if !can_wait && self.drain(&channel, &mut outbox.weight) {
            outbox.waiting.retain(|other| !Rc::ptr_eq(other, &channel));
        }
        false
    }

    /// Has the host's `sent` called for a message at the next progress.
    pub fn complete_later(&self, message: H::Sent) {
        self.call_back(Callback::Sent { message, lost: false });
    }

    /// Sends a frame of the engine's own on the peer's link for messages, if that takes no waiting.
    pub(super) fn send_aside(&self, peer: &Peer, id: u8, frame: &[u8]) -> bool {
        self.channel(peer).link.post(|endpoint| endpoint.send(id, frame, &[]))
    }

    fn send_in_place(&self, peer: &Peer, message: &Message<H>) -> bool {
        let lane = peer.route.messages.local;
        let (caps, pins) = (self.port.caps(lane), &self.shared.pins);
        let fits = message.head.len() <= caps.am_header && caps.am_zcopy.admits(message.len());
        let Some(id) = id::plain(message.tag)
            .filter(|_| fits && pins.caches && self.port.class(lane) == Class::Rdma)
        else {
            return false;
        };
        let channel = self.channel(peer);
        if channel.blocked.get() || message.len() > channel.link.frame {
            return false;
        }
        let Ok(memory) = pins.pin(&self.port.fabric, lane, message.body, false) else {
            return false;
        };
        let mut outbox = self.outbox.borrow_mut();
        let entry = outbox.in_place.vacant_entry();
        let cookie = Owner::Outbox.cookie(entry.key());
        let posted = channel.link.post(|endpoint| {
            endpoint.send_in_place(id, message.head, message.body, &memory, cookie)
        });
        if posted {
            entry.insert((message.token, memory, channel.link.clone()));
            self.count_send(message.len());
        }
        posted
    }

    pub(super) fn sent_in_place(&self, index: usize, result: Result<(), String>) {
        let (message, _, link) = self.outbox.borrow_mut().in_place.remove(index);
        let lost = result.map_err(|cause| link.fail(cause)).is_err();
        if lost {
            self.lose(&link, false);
        }
        self.call_back(Callback::Sent { message, lost });
    }

    fn channel(&self, peer: &Peer) -> Rc<Channel<H>> {
        if let Some(Some(channel)) = self.outbox.borrow().channels.get(peer.index) {
            return channel.clone();
        }
        let class = self.port.class(peer.route.messages.local);
        let channel = Rc::new(Channel {
            link: self.link(peer, PortId::INBOX, peer.route.messages),
            blocked: Cell::new(false),
            bursts: class == Class::Tcp,
            is_express: matches!(class, Class::Shared | Class::Rdma),
            last_send: Cell::new(self.port.polls().wrapping_sub(1)),
            queue: RefCell::new(Queue {
                messages: VecDeque::new(),
                batch: Vec::new(),
                batched: 0,
                offset: 0,
            }),
        });
        let channels = &mut self.outbox.borrow_mut().channels;
        channels.resize(channels.len().max(peer.index + 1), None);
        channels[peer.index] = Some(channel.clone());
        channel
    }

    pub(super) fn drain_outbox(&self) {
        let Outbox { waiting, weight, .. } = &mut *self.outbox.borrow_mut();
        waiting.retain(|channel| !self.drain(channel, weight));
        if !waiting.is_empty() {
            self.note(Todo::OUTBOX);
        }
    }

    /// Sends what the link takes. True if that was everything.
    fn drain(&self, channel: &Channel<H>, weight: &mut usize) -> bool {
        let (queue, link) = (&mut *channel.queue.borrow_mut(), &*channel.link);
        while !queue.messages.is_empty() {
            let (count, lost) = match self.send_first(queue, link) {
                0 if link.failure().is_none() => return false,
                0 => (queue.messages.len(), true),
                count => (count, false),
            };
            if lost {
                self.lose(link, false);
            }
            (queue.batched, queue.offset) = (0, 0);
            for message in queue.messages.drain(..count) {
                *weight -= message.weight;
                self.call_back(Callback::Sent { message: message.token, lost });
            }
        }
        channel.blocked.set(false);
        true
    }

    /// Returns how many messages left.
    fn send_first(&self, queue: &mut Queue<H>, link: &Link) -> usize {
        if queue.offset == 0 && queue.messages.len() > 1 {
            queue.extend_batch(link.frame.min(tuning::SHARED_FRAME));
        }
        if queue.batched > 0 {
            return if link.post(|endpoint| endpoint.send(id::BATCH, &queue.batch, &[])) {
                queue.batched
            } else {
                0
            };
        }
        let message = &queue.messages[0];
        if let Some(id) = id::plain(message.tag).filter(|_| message.len() <= link.frame) {
            return link
                .post(|endpoint| endpoint.send(id, message.head.bytes(), message.body.bytes()))
                .into();
        }
        loop {
            let (mut head, mut body) = (message.head, message.body);
            body.take(queue.offset - head.take(queue.offset).len());
            let room = link.frame - size_of::<Piece>();
            let head = head.take(room);
            let body = body.take(room - head.len());
            let (total, offset) = (message.len() as u32, queue.offset as u32);
            let piece = Piece {
                sender: self.port.sender,
                total,
                offset,
                tag: message.tag,
                padding: [0; 7],
            };
            let parts = [piece.as_bytes(), head.bytes(), body.bytes()];
            let fill =
                |mut frame: Span| parts.iter().for_each(|part| frame.take(part.len()).write(part));
            if !link.post(|endpoint| {
                endpoint.send_packed(id::PIECE, size_of::<Piece>() + head.len() + body.len(), fill)
            }) {
                return 0;
            }
            queue.offset += head.len() + body.len();
            if queue.offset == message.len() {
                return 1;
            }
        }
    }
}

impl<H: Host> Queue<H> {
    fn extend_batch(&mut self, limit: usize) {
        if self.batched == 0 {
            self.batch.clear();
        }
        for message in self.messages.range(self.batched..) {
            if !message.shares_frames() || self.batch.len() + Batch::room(message.len()) > limit {
                break;
            }
            Batch::append(
                &mut self.batch,
                message.tag,
                [message.head.bytes(), message.body.bytes()],
            );
            self.batched += 1;
        }
    }
}
