//! Writes the records of one link, and keeps the bytes that its socket has not taken yet.

use super::socket::Socket;
use super::splice::{Pipe, SparePipe};
use crate::lane::LongPayload;
use crate::mem::{Buffer, BufferMut};
use crate::proto::wire::record::{Header, Shares};
use std::io;
use std::time::{Duration, Instant};
use zerocopy::IntoBytes;

/// A frame up to this length is copied behind its header, because a send of one buffer is cheaper.
const COPIED: usize = 1536;
/// Held frames leave once they have this many bytes.
const HELD: usize = 16 << 10;
/// Payloads from this length on are spliced where they may be, which halves the sender's work.
const SPLICED_FROM: usize = 2 << 20;
/// Spliced pages cost the receiver more, so a shorter payload arrives sooner as a copy. From this length
/// on it is spliced only if the sender is short of time, in that it starts right after the last.
const SPLICED_BACK_TO_BACK_FROM: usize = 384 << 10;
const BACK_TO_BACK: Duration = Duration::from_micros(25);

/// An error, and the lane of the socket that had it.
pub type Failure = (u8, io::Error);

#[derive(Default)]
pub struct Writer {
    /// Held frames, and the rest of one that the socket took in part.
    unsent: Vec<u8>,
    /// Whether the socket has refused some of them.
    is_blocked: bool,
    payload: Option<Unfinished>,
    last_payload_ended: Option<Instant>,
    /// Whether its link is in the list of those with unsent bytes.
    pub is_listed: bool,
}

/// A payload that is partly written. Nothing else may be until it is whole.
struct Unfinished {
    /// The id of the connection that sends it.
    owner: usize,
    rest: Shares,
    stays_until_received: bool,
    pipe: Option<Pipe>,
}

impl Writer {
    #[inline]
    pub fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    #[inline]
    pub fn is_blocked(&self) -> bool {
        self.is_blocked
    }

    pub fn is_sending_for(&self, owner: usize) -> bool {
        self.payload.as_ref().is_some_and(|payload| payload.owner == owner)
    }

    /// True if nothing is left unsent.
    #[inline]
    pub fn flush(&mut self, socket: &Socket) -> io::Result<bool> {
        if self.has_unsent() {
            let sent = socket.send(self.unsent[..].into())?;
            self.keep_rest(sent, []);
        }
        Ok(!self.is_blocked)
    }

    /// False if the socket has no room for any of the frame.
    #[inline]
    pub fn send(
        &mut self,
        socket: &Socket,
        header: Header,
        parts: [Buffer; 2],
    ) -> io::Result<bool> {
        if !self.can_start(socket)? {
            return Ok(false);
        }
        let (held, [head, body]) = (self.unsent.len(), parts);
        self.unsent.extend_from_slice(header.as_bytes());
        let (sent, uncopied) = if header.frame_len() <= COPIED {
            parts.iter().for_each(|part| part.append_to(&mut self.unsent));
            (socket.send(self.unsent[..].into())?, [Buffer::EMPTY; 2])
        } else {
            (socket.send_parts([self.unsent[..].into(), head, body], false)?, parts)
        };
        if sent > held {
            self.keep_rest(sent, uncopied);
        } else {
            self.unsent.truncate(held);
            self.keep_rest(sent, []);
        }
        Ok(sent > held)
    }

    pub fn send_packed(
        &mut self,
        socket: &Socket,
        header: Header,
        fill: &mut dyn FnMut(BufferMut),
    ) -> io::Result<bool> {
        if !self.can_start(socket)? {
            return Ok(false);
        }
        self.unsent.extend_from_slice(header.as_bytes());
        let start = self.unsent.len();
        self.unsent.resize(start + header.frame_len(), 0);
        fill((&mut self.unsent[start..]).into());
        self.flush(socket).map(|_| true)
    }

    /// Keeps a frame back until the next send or flush.
    #[inline]
    pub fn hold(
        &mut self,
        socket: &Socket,
        header: Header,
        parts: [Buffer; 2],
    ) -> io::Result<bool> {
        if self.is_blocked || self.payload.is_some() {
            return Ok(false);
        }
        self.unsent.extend_from_slice(header.as_bytes());
        parts.iter().for_each(|part| part.append_to(&mut self.unsent));
        if self.unsent.len() >= HELD {
            self.flush(socket)?;
        }
        Ok(true)
    }

    /// Starts a record with a payload, which [`Self::continue_payload`] then writes. False if it cannot.
    pub fn start_payload(
        &mut self,
        socket: &Socket,
        (owner, header): (usize, Header),
        payload: &LongPayload,
        spare: &SparePipe,
    ) -> io::Result<bool> {
        if !self.can_start(socket)? {
            return Ok(false);
        }
        let is_spliced = payload.stays_until_received
            && header.stripes == 0
            && self.gains_by_splicing(payload.bytes.len());
        let pipe = is_spliced.then(|| spare.take()).flatten();
        self.unsent.extend_from_slice(header.as_bytes());
        self.unsent.extend_from_slice(payload.frame);
        self.payload = Some(Unfinished {
            owner,
            rest: header.shares(),
            stays_until_received: payload.stays_until_received,
            pipe,
        });
        Ok(true)
    }

    fn gains_by_splicing(&self, len: usize) -> bool {
        len >= SPLICED_FROM
            || len >= SPLICED_BACK_TO_BACK_FROM
                && self.last_payload_ended.is_some_and(|ended| ended.elapsed() < BACK_TO_BACK)
    }

    /// Writes what the sockets take of the payload. True once that is all.
    pub fn continue_payload<'a>(
        &mut self,
        sockets: impl Fn(usize) -> &'a Socket,
        bytes: Buffer,
    ) -> Result<bool, Failure> {
        let mut payload = self.payload.take().expect("a payload was started");
        let stays = payload.stays_until_received;
        for (number, rest) in payload.rest.iter_mut().enumerate().filter(|(_, r)| r.start < r.end) {
            let (socket, share) = (sockets(number), bytes.slice(rest.start, rest.len()));
            let sent = match number {
                0 => self.send_main_share(socket, (share, stays), &mut payload.pipe),
                _ => socket.send_parts([share], stays),
            };
            rest.start += sent.map_err(|error| (socket.lane(), error))?;
        }
        self.payload = Some(payload).filter(|payload| payload.rest.iter().any(|r| !r.is_empty()));
        self.last_payload_ended = self.payload.is_none().then(Instant::now);
        Ok(self.payload.is_none())
    }

    fn send_main_share(
        &mut self,
        socket: &Socket,
        (share, stays): (Buffer, bool),
        pipe: &mut Option<Pipe>,
    ) -> io::Result<usize> {
        if let Some(through) = pipe {
            let sent = if self.flush(socket)? { through.send(share, socket)? } else { Some(0) };
            match sent {
                Some(sent) => return Ok(sent),
                None => *pipe = None,
            }
        }
        let before = self.unsent.len();
        let sent = socket.send_parts([self.unsent[..].into(), share], stays)?;
        self.keep_rest(sent, []);
        Ok(sent.saturating_sub(before))
    }

    /// Gives back the memory that a long frame took.
    pub fn shrink(&mut self) {
        self.unsent.shrink_to(2 * HELD);
    }

    #[inline]
    fn can_start(&mut self, socket: &Socket) -> io::Result<bool> {
        Ok(self.payload.is_none() && (!self.is_blocked || self.flush(socket)?))
    }

    /// The socket took `sent` bytes of the unsent ones followed by `parts`.
    #[inline]
    fn keep_rest<const N: usize>(&mut self, mut sent: usize, parts: [Buffer; N]) {
        sent -= self.unsent.drain(..sent.min(self.unsent.len())).len();
        for mut part in parts {
            sent -= part.take(sent).len();
            part.append_to(&mut self.unsent);
        }
        self.is_blocked = self.has_unsent();
    }
}
