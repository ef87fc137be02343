//! Reads the records of one link, and hands their frames and payloads to the workers that they are for.

use super::link::{Link, Side};
use super::mail::{Letter, Mail};
use super::socket::Socket;
use super::writer::Failure;
use crate::lane::Handlers;
use crate::mem::BufferMut;
use crate::proto::wire::record::{Header, MAX_FRAME, SOCKETS, Shares};
use crate::proto::wire::{Malformed, WorkerId};
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;
use std::time::Duration;

/// How far a read goes past the record that it completes. What it takes of a payload is copied again, so it
/// goes less far on a link that can have those.
const READ_AHEAD: usize = 65 << 10;
const READ_AHEAD_OF_PAYLOADS: usize = 17 << 10;
const BUFFER: usize = Header::LEN + MAX_FRAME + READ_AHEAD;
/// The most reads in one poll, so that other links get their turn.
const READS: usize = 8;
/// How long a payload is left for its own context to read in place, before another copies it on.
const OWNERS_TURN: Duration = Duration::from_millis(10);

/// The poll that a link is read in.
pub struct Poll<'a> {
    pub worker: WorkerId,
    pub handlers: &'a Handlers,
    pub now: Duration,
    pub mail: &'a mut Mail,
    /// A link keeps one only while it has part of a record.
    pub spare_buffers: &'a mut Vec<Box<[u8]>>,
}

pub struct Inbound {
    pub link: Arc<Link>,
    buffer: Option<Box<[u8]>>,
    /// The bytes of the buffer that are read and not yet used.
    unused: Range<usize>,
    payload: Option<Payload>,
    /// The last payload's frame, kept for its memory.
    frame: Vec<u8>,
}

/// A payload that is partly here. Its frame is delivered once it is whole.
struct Payload {
    header: Header,
    rest: Shares,
    /// When its own worker last looked at it.
    owner_came: Duration,
}

impl Inbound {
    pub fn new(link: Arc<Link>) -> Self {
        Self { link, buffer: None, unused: 0..0, payload: None, frame: Vec::new() }
    }

    #[inline]
    pub fn socket(&self) -> &Socket {
        self.link.main().expect("only open links are read")
    }

    /// Whether it may have work although its main socket is not readable.
    pub fn needs_polls(&self) -> bool {
        let waits = |payload: &Payload| payload.header.stripes != 0 || !self.unused.is_empty();
        self.payload.as_ref().is_some_and(waits) || self.socket().has_carried_bytes()
    }

    /// Returns how many things happened. After an error nothing more can be read.
    #[inline]
    pub fn read(&mut self, poll: &mut Poll) -> Result<u32, Failure> {
        let new = || poll.spare_buffers.pop().unwrap_or_else(|| vec![0; BUFFER].into());
        let mut buffer = self.buffer.take().unwrap_or_else(new);
        let count = self.read_into(&mut buffer, poll);
        match self.unused.is_empty() {
            true => poll.spare_buffers.push(buffer),
            false => self.buffer = Some(buffer),
        }
        count
    }

    #[inline]
    fn read_into(&mut self, buffer: &mut [u8], poll: &mut Poll) -> Result<u32, Failure> {
        let mut count = 0;
        for _ in 0..READS {
            let moved = match self.payload {
                Some(_) => self.read_payload(buffer, poll)?,
                None => self.read_records(buffer)?,
            };
            if moved == 0 {
                break;
            }
            count += 1 + self.deliver_frames(buffer, poll).map_err(|why| self.malformed(why))?;
            if self.unused.is_empty() && self.payload.is_none() {
                break;
            }
        }
        Ok(count)
    }

    #[inline]
    fn read_records(&mut self, buffer: &mut [u8]) -> Result<usize, Failure> {
        let had = self.unused.len();
        if self.unused.start > 0 {
            buffer.copy_within(self.unused.clone(), 0);
        }
        let header = Header::decode(&buffer[..had]).ok().flatten();
        let ahead = if self.link.key.has_payloads() { READ_AHEAD_OF_PAYLOADS } else { READ_AHEAD };
        let end = Header::LEN + header.map_or(0, Header::frame_len) + ahead;
        let socket = self.socket();
        let read =
            socket.receive((&mut buffer[had..end]).into()).map_err(|e| (socket.lane(), e))?;
        self.unused = 0..had + read;
        Ok(read)
    }

    /// Uses the whole records in the buffer, up to one with a payload. Returns how many frames they had.
    #[inline]
    fn deliver_frames(&mut self, buffer: &[u8], poll: &mut Poll) -> Result<u32, Malformed> {
        let mut count = 0;
        while self.payload.is_none()
            && let bytes = &buffer[self.unused.clone()]
            && let Some(header) = Header::decode(bytes)?
            && let Some(frame) = bytes[Header::LEN..].get(..header.frame_len())
        {
            self.check(header)?;
            self.unused.start += Header::LEN + frame.len();
            if header.payload_len().is_some() {
                frame.clone_into(&mut self.frame);
                self.payload =
                    Some(Payload { header, rest: header.shares(), owner_came: poll.now });
            } else {
                deliver(header, frame, poll);
                count += 1;
            }
        }
        Ok(count)
    }

    #[inline]
    fn check(&self, header: Header) -> Result<(), Malformed> {
        let Link { key, sockets, stripes, .. } = &*self.link;
        if header.stripes != 0 && header.stripes & !self.link.stripes() != 0 {
            if (1..SOCKETS).any(|n| header.stripes >> n & 1 == 1 && sockets[n].get().is_none()) {
                return Err(Malformed::Field("set of stripes"));
            }
            stripes.fetch_or(header.stripes, Release);
        }
        (Side::of(header.to()) == key.ours).then_some(()).ok_or(Malformed::Field("worker"))
    }

    /// Reads once from each socket that owes a share. Returns 0 if nothing has changed.
    ///
    /// The place is asked for anew each time, so memory that has been given up is never written.
    fn read_payload(&mut self, buffer: &[u8], poll: &mut Poll) -> Result<usize, Failure> {
        let Self {
            link, unused, payload: Some(Payload { header, rest, owner_came }), frame, ..
        } = self
        else {
            return Ok(0);
        };
        let (header, is_ours) = (*header, header.to() == poll.worker);
        let (id, len) = (header.id, header.payload_len().expect("it has a payload"));
        if is_ours {
            *owner_came = poll.now;
        } else if poll.now < *owner_came + OWNERS_TURN {
            return Ok(0);
        }
        let mut moved = 0;
        for (number, rest) in rest.iter_mut().enumerate().filter(|(_, r)| r.start < r.end) {
            let socket = link.sockets[number].get().expect("the stripes were checked");
            let mut fill = |mut into: BufferMut| -> io::Result<usize> {
                if number > 0 || unused.start == unused.end {
                    return socket.receive(into);
                }
                let into = into.take(unused.len());
                into.write(&buffer[unused.start..][..into.len()]);
                unused.start += into.len();
                Ok(into.len())
            };
            let mut read = None;
            if is_ours {
                let mut in_place =
                    |all: BufferMut| read = Some(fill(all.slice(rest.start, rest.len())));
                poll.handlers.place(id, frame, len, &mut in_place);
            }
            // Bytes that have no place are dropped. The frame's handler then says why.
            let read = read.unwrap_or_else(|| {
                let mut bytes = vec![0; rest.len().min(MAX_FRAME)];
                let read = fill(bytes.as_mut_slice().into())?;
                bytes.truncate(read);
                if !is_ours && read > 0 {
                    let (frame, offset) = (frame.clone(), rest.start);
                    poll.mail.post(header.to(), Letter::Piece { id, frame, len, offset, bytes });
                }
                Ok(read)
            });
            let read = read.map_err(|error| (socket.lane(), error))?;
            (rest.start, moved) = (rest.start + read, moved + read);
        }
        if rest.iter().all(Range::is_empty) {
            deliver(header, frame, poll);
            (self.payload, moved) = (None, moved + 1);
        }
        Ok(moved)
    }

    #[cold]
    fn malformed(&self, why: Malformed) -> Failure {
        let cause = format!("it sent a record that cannot be used: {why}");
        (self.socket().lane(), io::Error::new(io::ErrorKind::InvalidData, cause))
    }
}

#[inline]
fn deliver(header: Header, frame: &[u8], poll: &mut Poll) {
    if header.to() == poll.worker {
        poll.handlers.deliver(header.id, frame);
    } else {
        poll.mail.post(header.to(), Letter::Frame { id: header.id, frame: frame.into() });
    }
}
