//! Hands arriving messages to their clients, whether they come alone, in a batch or in fragments.

use crate::engine::deferred::Deferred;
use crate::engine::worker::Worker;
use crate::proto::wire::{self, AmId, Batch, Client, Fragment, Malformed, Name, id};
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::rc::Rc;

pub struct Message<'a> {
    pub tag: u8,
    /// Valid until the handler returns. The next message may lie right behind it.
    pub data: &'a [u8],
    /// Known only if the tag has no [frame id](AmId::frame_id) or the message came in fragments.
    pub from: Option<Name>,
}

/// A client's receive callback. It runs inside progress, so it may send but cannot wait.
pub trait Handler: Fn(Message) -> Result<(), Malformed> + Clone + Send + 'static {}

impl<F: Fn(Message) -> Result<(), Malformed> + Clone + Send + 'static> Handler for F {}

type BoxedHandler = Box<dyn Fn(Message) -> Result<(), Malformed>>;

pub struct Receiver {
    /// By client.
    handlers: RefCell<[Option<BoxedHandler>; Client::ALL.len()]>,
    /// The messages that are partly here. A sender finishes one before it starts the next.
    /// `None` stands for one whose sender has ended, and whose last fragments may still come.
    partial: RefCell<FxHashMap<wire::SenderId, Option<Vec<u8>>>>,
    deferred: Rc<Deferred>,
}

impl Receiver {
    pub fn new(worker: &Worker) -> Rc<Self> {
        let (handlers, partial) = Default::default();
        let receiver = Rc::new(Self { handlers, partial, deferred: worker.deferred.clone() });
        let (batches, fragments) = (receiver.clone(), receiver.clone());
        worker.register(id::BATCH, "frame", move |frame| batches.receive_batch(frame));
        worker.register(id::FRAGMENT, "frame", move |frame| fragments.receive_fragment(frame));
        receiver
    }

    /// Replaces the client's handler.
    pub fn register(&self, worker: &Worker, client: Client, handler: impl Handler) {
        // Each of the client's frame ids gets a copy, so that a lone message takes one indirect call.
        for tag in 0..=u8::MAX {
            if let Some(frame_id) = (AmId { client, tag }).frame_id() {
                let handler = handler.clone();
                let deliver = move |data: &[u8]| handler(Message { tag, data, from: None });
                worker.register(frame_id, "message", deliver);
            }
        }
        self.handlers.borrow_mut()[client as usize] = Some(Box::new(handler));
    }

    /// Drops what a peer that is gone has left unfinished.
    pub fn forget(&self, peer: Name) {
        let mut partial = self.partial.borrow_mut();
        partial
            .iter_mut()
            .filter(|(sender, _)| sender.name() == peer)
            .for_each(|(_, part)| *part = None);
    }

    #[inline]
    fn deliver(&self, client: usize, message: Message) -> Result<(), Malformed> {
        let (handlers, from) = (self.handlers.borrow(), message.from);
        let handler =
            handlers.get(client).and_then(Option::as_ref).ok_or(Malformed::Field("kind"))?;
        handler(message).unwrap_or_else(|why| self.deferred.report_malformed("message", from, why));
        Ok(())
    }

    fn receive_batch(&self, frame: &[u8]) -> Result<(), Malformed> {
        let mut batch = Batch::decode(frame);
        while let Some((frame_id, data)) = batch.next_message()? {
            let AmId { client, tag } =
                AmId::of_frame_id(frame_id).ok_or(Malformed::Field("kind"))?;
            self.deliver(client as usize, Message { tag, data, from: None })?;
        }
        Ok(())
    }

    fn receive_fragment(&self, frame: &[u8]) -> Result<(), Malformed> {
        let (Fragment { sender, total, offset, client, tag, .. }, part) = Fragment::decode(frame)?;
        let from = Some(sender.name());
        let deliver = |data: &[u8]| self.deliver(client.into(), Message { tag, data, from });
        if part.len() == total as usize {
            return deliver(part);
        }
        let earlier = self.partial.borrow_mut().remove(&sender);
        let Some(mut message) = earlier.unwrap_or_else(|| Some(Vec::with_capacity(total as usize)))
        else {
            self.partial.borrow_mut().insert(sender, None);
            return Ok(());
        };
        if message.len() != offset as usize {
            return Err(Malformed::Field("offset"));
        }
        message.extend_from_slice(part);
        if message.len() == total as usize {
            return deliver(&message);
        }
        self.partial.borrow_mut().insert(sender, Some(message));
        Ok(())
    }
}
