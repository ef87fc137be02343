//! A ring in the place of a connection through UCT's shared-memory queue.

use super::ends::RingWriter;
use crate::lane::{Connection, Posted};
use crate::mem::{Buffer, BufferMut, SMALL_COPY};
use crate::proto::wire::id;

pub struct RingConnection {
    writer: RingWriter,
    /// Whether the reader may be asleep, as a helper thread is.
    wakes_reader: bool,
    /// The connection that the ring replaced. A store to a ring wakes nobody, and a frame on this does.
    queue: Box<dyn Connection>,
}

impl RingConnection {
    /// The reader has accepted the ring, and has been told on `queue` that all later frames take it.
    pub fn new(mut writer: RingWriter, queue: Box<dyn Connection>, wakes_reader: bool) -> Self {
        writer.stop_sharing();
        Self { writer, wakes_reader, queue }
    }

    pub fn writer(&self) -> &RingWriter {
        &self.writer
    }

    #[inline(always)]
    fn wake_reader_if(&self, was_sent: bool) -> Posted {
        if was_sent && self.wakes_reader && self.writer.should_wake() {
            // If the queue is full, its frames have woken the reader already.
            self.queue.send(id::WAKE, Buffer::from(&[0; 8][..]), Buffer::EMPTY)?;
        }
        Ok(was_sent)
    }
}

impl Connection for RingConnection {
    fn send(&self, id: u8, head: Buffer, body: Buffer) -> Posted {
        self.wake_reader_if(match head.len() + body.len() {
            ..=SMALL_COPY => self.writer.send_small(id, head, body),
            _ => self.writer.send_parts(id, head, body),
        })
    }

    fn send_packed(&self, id: u8, len: usize, fill: &mut dyn FnMut(BufferMut)) -> Posted {
        self.wake_reader_if(self.writer.send(id, len, fill))
    }

    fn id(&self) -> usize {
        self.queue.id()
    }
}
