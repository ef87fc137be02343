//! One worker's use of a link, for frames to one worker of the peer.

use super::link::{Failed, Link};
use super::shared::Tcp;
use super::socket::Socket;
use super::writer::Writer;
use crate::lane::{Connection, LongPayload, Posted};
use crate::mem::{Buffer, BufferMut};
use crate::proto::wire::WorkerId;
use crate::proto::wire::record::Header;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// Payloads from this length on are spread over a link's stripes.
const STRIPED_FROM: usize = 128 << 10;

/// Its lane keeps a weak pointer to it, to report the link's failure.
pub struct TcpConnection {
    pub link: Arc<Link>,
    pub to: WorkerId,
    pub tcp: Arc<Tcp>,
}

impl TcpConnection {
    #[inline]
    fn header(&self, id: u8, len: usize) -> Header {
        Header::of_frame(id, self.to, self.link.stripes(), len)
    }

    /// Nothing is taken before the link is open.
    #[inline]
    fn write(&self, write: impl FnOnce(&mut Writer, &Socket) -> io::Result<bool>) -> Posted {
        let Self { link, tcp, .. } = self;
        if let Some(Failed { cause, .. }) = link.failure.get() {
            return Err(cause.clone());
        }
        let Some(socket) = link.main() else { return Ok(false) };
        let writer = &mut *link.writer.lock();
        let posted = write(writer, socket);
        tcp.unsent.note(link, writer);
        posted.map_err(|error| tcp.links.fail(link, Some(socket.lane()), error))
    }
}

impl Connection for Rc<TcpConnection> {
    fn send(&self, id: u8, head: Buffer, body: Buffer) -> Posted {
        let header = self.header(id, head.len() + body.len());
        self.write(|writer, socket| writer.send(socket, header, [head, body]))
    }

    fn send_packed(&self, id: u8, len: usize, fill: &mut dyn FnMut(BufferMut)) -> Posted {
        self.write(|writer, socket| writer.send_packed(socket, self.header(id, len), fill))
    }

    fn can_hold(&self) -> bool {
        self.tcp.unsent.has_helper()
    }

    fn hold(&self, id: u8, head: Buffer, body: Buffer) -> Posted {
        let header = self.header(id, head.len() + body.len());
        self.write(|writer, socket| writer.hold(socket, header, [head, body]))
    }

    fn release(&self) -> Posted {
        self.write(|writer, socket| writer.flush(socket).map(|_| true))
    }

    fn send_in_place(&self, payload: &LongPayload) -> Posted {
        let TcpConnection { link, to, tcp } = &**self;
        self.write(|writer, socket| {
            if !writer.is_sending_for(self.id()) {
                let LongPayload { id, frame, bytes, .. } = *payload;
                let stripes = if bytes.len() >= STRIPED_FROM { link.stripes() } else { 0 };
                let header = Header::of_payload(id, *to, stripes, frame.len(), bytes.len());
                if !writer.start_payload(socket, (self.id(), header), payload, &tcp.spare_pipe)? {
                    return Ok(false);
                }
                tcp.counts().striped.fetch_add((stripes != 0).into(), Relaxed);
            }
            let sockets =
                |number: usize| link.sockets[number].get().expect("the link has that stripe");
            // An error on one socket ends them all, or the peer would wait for the rest of the payload.
            let abort = |failure| io::Error::other(tcp.links.abort(link, failure));
            writer.continue_payload(sockets, payload.bytes).map_err(abort)
        })
    }

    fn abandon_payload(&self) {
        let TcpConnection { link, tcp, .. } = &**self;
        abandon_payload(link, tcp, self.id());
    }

    fn holds_unsent_bytes(&self) -> bool {
        !self.link.has_failed() && self.link.writer.lock().is_blocked()
    }

    fn lane_in_use(&self) -> Option<u8> {
        let failed_on = self.link.failure.get().and_then(|failure| failure.lane);
        failed_on.or(self.link.main().map(|socket| socket.lane()))
    }

    fn has_timed_out(&self) -> bool {
        self.link.failure.get().is_some_and(|failure| failure.has_timed_out)
    }

    fn id(&self) -> usize {
        Rc::as_ptr(self).addr()
    }
}

impl Drop for TcpConnection {
    fn drop(&mut self) {
        abandon_payload(&self.link, &self.tcp, std::ptr::from_ref(self).addr());
    }
}

/// No record can follow one that is cut short, so the link ends with it.
fn abandon_payload(link: &Link, tcp: &Tcp, owner: usize) {
    if let Some(socket) = link.main().filter(|_| link.writer.lock().is_sending_for(owner)) {
        tcp.links.abort(link, (socket.lane(), io::Error::other("a long transfer was called off")));
    }
}
