//! The connection of an endpoint whose NIC has failed. It writes the records of its flow into the frames
//! of another endpoint, the *carrier*.

use super::Endpoint;
use crate::lane::{Connection, Outflow, Posted};
use crate::mem::{self, Buffer, BufferMut};
use crate::proto::wire::flow::{Control, Detoured, record_head};
use crate::proto::wire::{Framing, LanePair, SenderId, id};
use std::cell::{Cell, RefCell};
use std::rc::Rc;

pub struct Tunnel {
    /// That of the next frame.
    head: Cell<Detoured>,
    record: RefCell<Vec<u8>>,
    carrier: Rc<Endpoint>,
}

impl Tunnel {
    /// It sends a frame even if all is acknowledged, which closes the flow at the other end.
    pub fn open(
        flow: &Outflow,
        (sender, lanes): (SenderId, LanePair),
        carrier: Rc<Endpoint>,
    ) -> Self {
        let (position, records) = flow.take();
        let head = Detoured { tag: flow.tag, position, sender, lanes };
        let tunnel = Self { head: head.into(), record: RefCell::default(), carrier };
        tunnel.write(records[..].into());
        tunnel
    }

    fn write(&self, mut records: Buffer) {
        loop {
            let head = self.head.get();
            let start = Control::Detoured(head, &[]).encode();
            let part = records.take(self.carrier.max_frame - start.len());
            self.carrier.send_copy(Framing::Whole(id::FLOW), start[..].into(), part);
            self.head.set(Detoured { position: head.position + part.len() as u64, ..head });
            if records.is_empty() {
                return;
            }
        }
    }
}

impl Connection for Tunnel {
    fn send(&self, id: u8, head: Buffer, body: Buffer) -> Posted {
        self.send_packed(id, head.len() + body.len(), &mut |mut frame| {
            frame.take(head.len()).copy_from(head);
            frame.copy_from(body);
        })
    }

    fn send_packed(&self, id: u8, len: usize, fill: &mut dyn FnMut(BufferMut)) -> Posted {
        if self.carrier.is_backed_up() {
            return Ok(false);
        }
        let record = &mut *self.record.borrow_mut();
        record_head(id, len)[..].clone_into(record);
        fill(mem::extend(record, len));
        self.write(record[..].into());
        Ok(true)
    }

    fn holds_unsent_bytes(&self) -> bool {
        !self.carrier.has_sent_all(false)
    }

    fn is_flushed(&self) -> bool {
        self.carrier.is_flushed()
    }

    fn id(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}
