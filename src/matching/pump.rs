//! Sends what waits for a remote: notices, then the first frames of sends in their order, then pieces.

use super::credit;
use super::outbound::pack_into_frame;
use super::remote::{Remote, RemoteId, Unopened};
use super::request::Request;
use super::sizes::{self, LINE};
use super::state::{Protocol, Send, Stage, State};
use crate::engine::{Counter, Dedicated, DedicatedEndpoint, Exposed};
use crate::mem::{Buffer, BufferMut, Lent, extend};
use crate::proto::ways::Way;
use crate::proto::wire::matching::{EAGER, Flags, NOTICE, OFFER, Opening, PIECE, Piece, STREAM};
use crate::proto::wire::{Class, SenderId};
use zerocopy::IntoBytes;

/// The most pieces that one call sends, so that what arrives meanwhile gets its turn.
const PIECES: u32 = 2;

impl<R: Request> State<R> {
    /// Returns how many frames left.
    pub fn pump(&mut self, context: &Dedicated, id: RemoteId) -> u32 {
        let remote = &mut self.remotes[id];
        if !remote.connect(context) {
            return 0;
        }
        let mut count = remote.send_notices();
        while self.open_next(context, id) {
            count += 1;
        }
        count + (0..PIECES).take_while(|_| self.send_next_piece(id)).count() as u32
    }

    /// Ends the latest send with a copy, if it is eager and the peer has still to answer a connection
    /// request. That may take until the peer's next MPI call, which programs do not expect to wait for.
    pub fn copy_if_connecting(&mut self, id: RemoteId) {
        let remote = &mut self.remotes[id];
        let is_connecting = remote.endpoint.as_ref().is_some_and(|endpoint| !endpoint.has_sent());
        let Some(&Unopened::Send(key)) = remote.unopened.back().filter(|_| is_connecting) else {
            return;
        };
        let send = &self.sends[key as usize];
        if send.protocol == Protocol::Eager
            || (send.protocol == Protocol::Unchosen && remote.spend_on_eager(send))
        {
            let mut frame = send.envelope.as_bytes().to_vec();
            send.request.pack(0, extend(&mut frame, send.request.size()));
            remote.unopened.pop_back();
            remote.unopened.push_back(Unopened::Frame(EAGER, frame.into()));
            remote.sends += 1;
            self.finish_send(key);
        }
    }

    /// Sends the first frame of the oldest send, if it can.
    fn open_next(&mut self, context: &Dedicated, id: RemoteId) -> bool {
        let (ours, remote) = (self.remotes.ours, &mut self.remotes[id]);
        let key = match remote.unopened.front() {
            Some(&Unopened::Send(key)) => key,
            Some(&Unopened::Frame(id, ref frame))
                if remote.open().send(id, frame[..].into(), Buffer::EMPTY) =>
            {
                remote.sends -= 1;
                return remote.unopened.pop_front().is_some();
            }
            _ => return false,
        };
        let send = &mut self.sends[key as usize];
        if !self.ends.may_touch(&send.request) {
            return false;
        }
        if send.protocol == Protocol::Unchosen {
            send.protocol = choose(context, remote, send);
        }
        send.is_alone = remote.sends == 1 && self.arriving.is_empty();
        let opening = send.opening(key);
        let was_sent = match send.protocol {
            Protocol::Eager => remote.send_eager(send.envelope, &send.request),
            Protocol::Stream => send_piece(remote.open(), (ours, key), send, Some(opening)),
            _ => {
                let handle = send.registration.as_ref().map(|registration| registration.handle());
                let handle = handle.as_ref().map_or(&[][..], IntoBytes::as_bytes);
                remote.open().send(OFFER, opening.as_bytes().into(), handle.into())
            }
        };
        if !was_sent {
            return false;
        }
        remote.unopened.pop_front();
        match send.protocol {
            Protocol::Eager => self.finish_send(key),
            Protocol::Stream if send.sent == send.wanted && remote.open().is_clear() => {
                self.end_pieces(key)
            }
            Protocol::Stream => remote.streams.push_back(key),
            _ => {
                self.ends.counters.add(Counter::Rendezvous, 1);
                send.stage = Stage::Offered
            }
        }
        true
    }

    fn send_next_piece(&mut self, id: RemoteId) -> bool {
        let (ours, remote) = (self.remotes.ours, &mut self.remotes[id]);
        let Some(&key) = remote.streams.front() else { return false };
        let send = &mut self.sends[key as usize];
        let was_sent = send.sent < send.wanted
            && self.ends.may_touch(&send.request)
            && send_piece(remote.open(), (ours, key), send, None);
        if send.sent < send.wanted || !remote.open().is_clear() {
            return was_sent;
        }
        remote.streams.pop_front();
        self.end_pieces(key);
        true
    }

    fn end_pieces(&mut self, key: u32) {
        match &mut self.sends[key as usize] {
            send if send.flags.contains(Flags::AWAITS_DONE) => send.stage = Stage::AwaitsDone,
            _ => self.finish_send(key),
        }
    }
}

/// Also takes the send's credit, sets its flags, and registers its buffer for a receiver that is to read it.
fn choose<R: Request>(context: &Dedicated, remote: &mut Remote, send: &mut Send<R>) -> Protocol {
    let (len, source) = (send.request.size(), send.request.source());
    if remote.spend_on_eager(send) {
        return Protocol::Eager;
    }
    let endpoint = remote.endpoint.as_ref().expect("it is open");
    let readable = source.or_else(|| {
        send.request.on_device().map(BufferMut::read_only).filter(|_| endpoint.class().is_nic())
    });
    let may_read = readable.is_some() && endpoint.can_read();
    let is_read = match endpoint.class() {
        Class::Shared if may_read && len >= sizes::CMA_FROM => {
            let (way, is_timed) = remote.ways.get_or_insert_default().choose(len);
            send.flags.set(Flags::TIMED, is_timed);
            way == Way::Cma
        }
        Class::Shared => false,
        _ => may_read && len >= sizes::NIC_READS_FROM,
    };
    let spliced_from =
        [sizes::SPLICED_FROM.0, sizes::SPLICED_FROM.1][usize::from(remote.sends > 1)];
    let is_spliced = source.is_some() && endpoint.takes_payloads() && len >= spliced_from;
    send.flags.set(Flags::AWAITS_DONE, is_spliced);
    if let Some(bytes) = readable.filter(|_| is_read && remote.credit >= credit::OF_HANDLE) {
        // SAFETY: the send ends only after the registration, and that after the receiver's read.
        match unsafe { context.engine().register(Exposed::SendBuffer(bytes, endpoint.peer())) } {
            Ok(registration) => send.registration = registration,
            Err(error) => context.report(error.into()),
        }
    }
    let reserve = if len > remote.eager_limit { credit::reserve(remote.full_credit) } else { 0 };
    if send.registration.is_some() {
        remote.credit -= credit::OF_HANDLE;
    } else if len <= sizes::LONGEST_STREAM && remote.spend(credit::of_stream(len), reserve) {
        send.flags.set(Flags::AWAITS_DONE, is_spliced || send.is_synchronous);
        return Protocol::Stream;
    }
    Protocol::Offer
}

/// With an opening, it is the first piece of a stream.
fn send_piece<R: Request>(
    endpoint: &DedicatedEndpoint,
    (sender, key): (SenderId, u32),
    send: &mut Send<R>,
    opening: Option<Opening>,
) -> bool {
    let Send { request, sent, wanted, flags, is_alone, .. } = send;
    let (id, rest) = (if opening.is_some() { STREAM } else { PIECE }, *wanted - *sent);
    let opening = opening.as_ref().map_or(&[][..], IntoBytes::as_bytes);
    let head_len = size_of::<Piece>() + opening.len();
    let head_of = |len: usize, gap: usize| {
        let mut head = [0; size_of::<Piece>() + size_of::<Opening>()];
        let (piece, rest) = head.split_at_mut(size_of::<Piece>());
        let (len, gap) = (len as u32, gap as u32);
        piece.copy_from_slice(Piece { sender, send: key, len, gap, padding: 0 }.as_bytes());
        rest[..opening.len()].copy_from_slice(opening);
        head
    };
    // A convertor may stop short of `rest`, if that ends within an element. So it is given room for more.
    let room = sizes::piece(endpoint, *wanted, *is_alone).min(request.size() - *sent);
    let (mut len, is_on_node) = (room.min(rest), endpoint.class() == Class::Shared);
    let was_sent = match request.source() {
        Some(_) if !endpoint.is_clear() => false,
        Some(bytes) if endpoint.takes_payloads() && rest > sizes::eager_limit(endpoint) => {
            len = rest.min(sizes::PAYLOAD);
            // SAFETY: the send ends only once the endpoint is clear.
            let lent = unsafe { Lent::new(bytes.slice(*sent, len)) };
            let stays = flags.contains(Flags::AWAITS_DONE);
            endpoint.send_payload(id, head_of(len, 0)[..head_len].into(), lent, stays);
            true
        }
        Some(bytes) if !is_on_node => {
            endpoint.send(id, Buffer::from(&head_of(len, 0)[..head_len]), bytes.slice(*sent, len))
        }
        _ => endpoint.send_packed(id, head_len + LINE + room, &mut |mut frame: BufferMut| {
            let head = frame.take(head_len);
            let gap = frame.as_ptr().align_offset(LINE);
            len = rest.min(pack_into_frame(endpoint, request, *sent, frame.slice(gap, room)));
            head.write(&head_of(len, gap)[..head_len]);
        }),
    };
    *sent += if was_sent { len } else { 0 };
    was_sent
}

impl Remote {
    /// False if it cannot be reached, which has then been reported.
    pub fn connect(&mut self, context: &Dedicated) -> bool {
        if self.endpoint.is_none() && self.checks_failed == 0 {
            match context.connect(self.name) {
                Ok((endpoint, credit)) => {
                    (self.credit, self.full_credit) = (credit, credit);
                    self.eager_limit = sizes::eager_limit(&endpoint);
                    self.endpoint = Some(endpoint);
                }
                Err(error) => {
                    self.checks_failed = 1;
                    context.report(error.into());
                }
            }
        }
        self.endpoint.is_some()
    }

    fn open(&self) -> &DedicatedEndpoint {
        self.endpoint.as_ref().expect("it has been connected")
    }

    fn spend_on_eager(&mut self, send: &Send<impl Request>) -> bool {
        let len = send.request.size();
        len <= self.eager_limit && !send.is_synchronous && self.spend(credit::charge(len), 0)
    }

    fn spend(&mut self, charge: usize, reserve: usize) -> bool {
        let has_it = charge + reserve <= self.credit;
        self.credit -= if has_it { charge } else { 0 };
        has_it
    }

    /// A peer that has gone needs none.
    fn send_notices(&mut self) -> u32 {
        let mut count = 0;
        while let Some(notice) = self.notices.front()
            && (self.open().send(NOTICE, notice.as_bytes().into(), Buffer::EMPTY)
                || self.open().has_failed())
        {
            self.notices.pop_front();
            count += 1;
        }
        count
    }
}
