//! Messages that arrive: bare, in batches, or in pieces.

use super::Context;
use crate::engine::Host;
use crate::engine::counters::Counter;
use crate::wire::{Batch, Malformed, Name, Piece, Sender};
use rustc_hash::FxHashMap;

/// The messages that are partly here. A sender finishes one before it starts the next.
#[derive(Default)]
pub struct Inbox(FxHashMap<Sender, Vec<u8>>);

impl<H: Host> Context<H> {
    #[inline(always)]
    pub(super) fn deliver(&self, tag: u8, message: &[u8], from: Option<Name>) {
        self.counters().add(Counter::Receives, 1);
        self.shared.host.deliver(tag, message, from);
    }

    pub(super) fn receive_batch(&self, frame: &[u8]) -> Result<(), Malformed> {
        let mut batch = Batch::decode(frame);
        while let Some((tag, message)) = batch.next_message()? {
            self.deliver(tag, message, None);
        }
        Ok(())
    }

    pub(super) fn receive_piece(&self, frame: &[u8]) -> Result<(), Malformed> {
        let (Piece { sender, total, offset, tag, .. }, bytes) = Piece::decode(frame)?;
        if bytes.len() == total as usize {
            self.deliver(tag, bytes, Some(sender.name()));
            return Ok(());
        }
        let mut message = self
            .inbox
            .borrow_mut()
            .0
            .remove(&sender)
            .unwrap_or_else(|| Vec::with_capacity(total as usize));
        if message.len() != offset as usize {
            return Err(Malformed::Field("offset"));
        }
        message.extend_from_slice(bytes);
        if message.len() == total as usize {
            self.deliver(tag, &message, Some(sender.name()));
        } else {
            self.inbox.borrow_mut().0.insert(sender, message);
        }
        Ok(())
    }
}
