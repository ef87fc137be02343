//! Ends what will never be matched: cancelled requests, and the messages of a freed communicator.

use super::communicators::Message;
use super::credit;
use super::queues::Pattern;
use super::remote::{RemoteId, Unopened};
use super::request::{Ending, Outcome, Request};
use super::state::{Protocol, Sink, State};
use crate::proto::wire::Malformed;
use crate::proto::wire::matching::{CANCEL, Cancel, Flags, Kind, Opening};
use zerocopy::IntoBytes;

impl<R: Request> State<R> {
    pub fn cancel_receive(&mut self, index: usize, pattern: Pattern, id: usize) {
        let posted = &mut self.communicators.of_index(index).posted;
        if let Some(receive) = posted.cancel(pattern, |receive| receive.id() == id) {
            let outcome = Outcome { envelope: pattern, len: 0, ending: Ending::Cancelled };
            self.ends.finish(receive, outcome);
        }
    }

    /// A send that will end without its receiver is left to do so.
    pub fn cancel_send(&mut self, id: usize) {
        let Some((key, send)) = self.sends.iter().find(|(_, send)| send.request.id() == id) else {
            return;
        };
        let (key, to, opening) = (key as u32, send.to, send.opening(key as u32));
        if to == RemoteId::SELF {
            return self.withdraw(to, opening);
        }
        let cancel = Cancel { sender: self.remotes.ours, opening };
        let remote = &mut self.remotes[to];
        if send.protocol == Protocol::Unchosen {
            remote.unopened.retain(|other| !matches!(*other, Unopened::Send(its) if its == key));
            self.end_send(key, Ending::Cancelled);
        } else if send.protocol == Protocol::Offer || send.flags.contains(Flags::AWAITS_DONE) {
            // It follows the send's own first frame, and precedes that of any send which reuses the number.
            remote.unopened.push_back(Unopened::Frame(CANCEL, cancel.as_bytes().into()));
            remote.sends += 1;
            self.remotes.list(to);
        }
    }

    pub fn receive_cancel(&mut self, frame: &[u8]) -> Result<(), Malformed> {
        let Cancel { sender, opening } = Cancel::decode(frame)?;
        let from = self.remotes.named(sender.name());
        self.withdraw(from, opening);
        Ok(())
    }

    fn withdraw(&mut self, from: RemoteId, Opening { envelope, send: number, .. }: Opening) {
        // Only a send that waits for an answer keeps its number to itself.
        let is_it = |message: &Message| match *message {
            Message::Eager(_) => false,
            Message::Offer { send, .. } => send == number,
            Message::Stream { inbound, .. } => {
                let inbound = &self.inbound[inbound as usize];
                inbound.send == number && inbound.flags.contains(Flags::AWAITS_DONE)
            }
        };
        if let Some(message) = self.communicators.withdraw(envelope, is_it) {
            self.discard(from, message);
        }
    }

    /// A send that waits for its receiver ends as cancelled, which its sender may yet ask for.
    pub fn remove_communicator(&mut self, index: usize) {
        let Some(mut communicator) = self.communicators.remove(index) else { return };
        for (envelope, message) in std::mem::take(&mut communicator.unexpected).into_messages() {
            let from = communicator.remote(envelope.source() as usize, &mut self.remotes);
            self.discard(from, message);
        }
    }

    fn discard(&mut self, from: RemoteId, message: Message) {
        match message {
            Message::Eager(bytes) => self.remotes.release(from, credit::charge(bytes.len())),
            Message::Stream { inbound, .. } => {
                self.inbound[inbound as usize].sink = Sink::Discard;
                self.settle(inbound);
            }
            Message::Offer { send, .. } if from == RemoteId::SELF => {
                self.end_send(send, Ending::Cancelled)
            }
            Message::Offer { send, handle, .. } => {
                self.remotes.notify(from, Kind::Cancelled, send, 0);
                self.remotes.release(from, handle.map_or(0, |_| credit::OF_HANDLE));
            }
        }
    }
}
