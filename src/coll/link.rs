//! Carries the messages of one sequence of collectives between two ranks, in order, and in pieces.
//!
//! Each end offers the other an inbox. A sender fills a bank, and then sets its slot's *stamp*: the piece's
//! number, counted from 1, and in the low bits a digest of the call, which reveals ranks that are in different
//! collectives. It never gets further ahead of the receiver than there are banks.
//!
//! One thread at a time uses a link, so its counters need no order.

use super::error::Error;
use super::inbox::{Banks, CREDIT, Inbox, Inboxes, TAKEN};
use super::program::Program;
use super::slot::Taken;
use crate::engine::{
    Completion, Counter, Engine, Exposed, Handler, Message, Operation, Peer, Refused, Registration,
    SendMode, Service, Transfer,
};
use crate::mem::{Buffer, Lent, Prefetch, prefetch_for_writing};
use crate::proto::wire::{AmId, BankWrite, Client, Handle, LinkKey, LinkOffer};
use once_cell::sync::OnceCell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};
use zerocopy::IntoBytes;

pub const DIGEST_BITS: u32 = 24;
/// Set in a slot's count if a frame filled it. Its writer then has to be sent credits.
const BY_FRAME: u64 = 1 << 63;
const WRITE: AmId = AmId { client: Client::Coll, tag: 0 };
const OFFER: AmId = AmId { client: Client::Coll, tag: 1 };
/// A write of which only the count matters.
const CREDIT_ALONE: AmId = AmId { client: Client::Coll, tag: 2 };

/// What any thread may use to reach other ranks.
pub struct Transport {
    pub inboxes: Arc<Inboxes>,
    pub service: Arc<Service>,
}

pub fn handler(inboxes: Arc<Inboxes>) -> impl Handler {
    move |message: Message| {
        if message.tag == OFFER.tag {
            return LinkOffer::decode(message.data, inboxes.inbox_len)
                .map(|offer| inboxes.add_offer(offer));
        }
        let (BankWrite { inbox, offset, slot, stamp, taken }, bytes) =
            BankWrite::decode(message.data, inboxes.inbox_len)?;
        inboxes.with_open(inbox, |inbox| {
            inbox.word(CREDIT).fetch_max(taken, Release);
            if message.tag == CREDIT_ALONE.tag {
                return;
            }
            inbox.bytes(offset as usize, bytes.len()).write(bytes);
            inbox.slot(slot as usize).publish(stamp, taken | BY_FRAME);
        });
        Ok(())
    }
}

/// The other end's inbox.
struct Outbox {
    number: u64,
    mapped: Option<Inbox>,
    handle: Option<Handle>,
}

/// How a piece fared.
pub enum Sent {
    NoRoom,
    Stored,
    /// The link must be asked until it [has sent all](Link::has_sent_all).
    Posted,
}

pub struct Link {
    pub peer: Arc<Peer>,
    pub banks: Banks,
    /// That of the peer's offer.
    key: LinkKey,
    may_map: bool,
    prefetch: Prefetch,
    inbox: (u64, Inbox),
    outbox: OnceCell<Outbox>,
    /// Whether there is an outbox, and our own offer has left.
    is_open: AtomicBool,
    /// Pieces: those sent, those of them that the peer is known to have taken, those taken here, and those of
    /// them that the peer has been told of, or needs not be told of.
    sent: AtomicU64,
    freed: AtomicU64,
    taken: AtomicU64,
    told: AtomicU64,
    /// RDMA writes that have not landed.
    writes: AtomicU64,
    has_failed: AtomicBool,
    is_for_nic: bool,
    registration: Option<Box<Registration>>,
    inboxes: Arc<Inboxes>,
    engine: Weak<Engine>,
}

impl Link {
    /// Offers the peer an inbox. `key` is ours, and differs from the peer's only in the name.
    pub fn open(
        engine: &Arc<Engine>,
        transport: &Transport,
        (peer, key): (Arc<Peer>, LinkKey),
        banks: Banks,
        is_for_nic: bool,
    ) -> Result<Self, Error> {
        let (inboxes, may_map) = (transport.inboxes.clone(), engine.shares_memory(&peer));
        let inbox = inboxes.open(is_for_nic)?;
        // SAFETY: the drop ends the registration before the inbox, and no write is under way by then.
        let register =
            || unsafe { engine.register(Exposed::Window(inbox.1.bytes(0, inboxes.inbox_len))) };
        // Past the limit of locked memory, frames fill it.
        let registration = is_for_nic.then(register).and_then(Result::ok).flatten();
        let (share, handle) = (
            may_map.then(|| inbox.1.share()).flatten(),
            registration.as_ref().map(|it| it.handle()),
        );
        let offer = LinkOffer { key, inbox: inbox.0, share, handle }.encode();
        engine.connect_service(&peer);
        transport.service.send(
            peer.name,
            OFFER,
            Buffer::EMPTY,
            offer.as_slice().into(),
            Counter::CollectiveLinks,
        );
        let (outbox, is_open, sent, freed, taken, told, writes) = Default::default();
        let prefetch = engine.settings().ring_prefetch;
        let (key, engine) = (LinkKey { from: peer.name, ..key }, Arc::downgrade(engine));
        Ok(Self {
            peer,
            banks,
            key,
            may_map,
            prefetch,
            inbox,
            outbox,
            is_open,
            sent,
            freed,
            taken,
            told,
            writes,
            has_failed: false.into(),
            is_for_nic,
            registration,
            inboxes,
            engine,
        })
    }

    /// `None` until both offers have crossed. Neither end may leave its collective before that.
    #[inline(always)]
    fn outbox(&self, transport: &Transport) -> Result<Option<&Outbox>, Box<Error>> {
        Ok(if self.is_open.load(Relaxed) || self.finish_opening(transport)? {
            self.outbox.get()
        } else {
            None
        })
    }

    #[cold]
    fn finish_opening(&self, transport: &Transport) -> Result<bool, Box<Error>> {
        if self.outbox.get().is_none()
            && let Some(LinkOffer { inbox, share, handle, .. }) = self.inboxes.take_offer(self.key)
        {
            let mapped =
                share.filter(|_| self.may_map).and_then(|share| self.inboxes.attach(share));
            self.outbox.get_or_init(|| Outbox { number: inbox, mapped, handle });
        }
        self.is_open.store(self.has_sent_all(transport)? && self.outbox.get().is_some(), Relaxed);
        Ok(self.is_open.load(Relaxed))
    }

    /// Whether only a store of the peer's is awaited, and no progress.
    #[inline]
    pub fn is_mapped(&self) -> bool {
        self.is_open.load(Relaxed)
            && self.outbox.get().is_some_and(|outbox| outbox.mapped.is_some())
    }

    pub fn has_sent_all(&self, transport: &Transport) -> Result<bool, Box<Error>> {
        let has_landed = self.writes.load(Acquire) == 0;
        if self.has_failed.load(Relaxed) {
            return Err(Error::Undelivered(self.peer.name).into());
        }
        Ok(has_landed && transport.service.has_sent_all(self.peer.name).map_err(Error::Engine)?)
    }

    /// Sends one piece, which a bank must hold. Only the `program` can start an RDMA write.
    ///
    /// # Safety
    /// If it is posted, the piece stays valid until the link has sent all.
    #[inline(always)]
    pub unsafe fn send(
        self: &Arc<Self>,
        piece: Buffer,
        digest: u64,
        transport: &Transport,
        program: Option<&Program>,
    ) -> Result<Sent, Box<Error>> {
        let (Some(outbox), sent) = (self.outbox(transport)?, self.sent.load(Relaxed)) else {
            return Ok(Sent::NoRoom);
        };
        if sent - self.freed.load(Relaxed) >= self.banks.count {
            let theirs = outbox.mapped.as_ref().map(|theirs| theirs.word(TAKEN));
            let freed = Taken(theirs.unwrap_or_else(|| self.inbox.1.word(CREDIT))).get();
            if sent - freed >= self.banks.count {
                return Ok(Sent::NoRoom);
            }
            self.freed.store(freed, Relaxed);
        }
        let (slot, stamp, taken) =
            (self.banks.slot(sent), (sent + 1) << DIGEST_BITS | digest, self.taken.load(Relaxed));
        let offset = self.banks.bytes(slot, piece.len());
        let Some(theirs) = &outbox.mapped else {
            let write = BankWrite {
                inbox: outbox.number,
                offset: offset as u32,
                slot: slot as u32,
                stamp,
                taken,
            };
            // SAFETY: from the caller.
            return unsafe {
                self.post(write, piece, transport, program.zip(outbox.handle.as_ref()))
            };
        };
        theirs.bytes(offset, piece.len()).copy_from(piece);
        theirs.slot(slot).publish(stamp, taken);
        self.sent.store(sent + 1, Relaxed);
        // The next piece often comes soon, so fetch its slot's cache line now.
        let next = self.banks.slot(sent + 1);
        match self.prefetch {
            Prefetch::Store if sent + 1 - self.freed.load(Relaxed) < self.banks.count => {
                theirs.word(next + 8).store(0, Relaxed)
            }
            _ => prefetch_for_writing(theirs.bytes(next, 0).as_ptr()),
        }
        Ok(Sent::Stored)
    }

    /// # Safety
    /// As for [`Self::send`].
    #[inline(never)]
    unsafe fn post(
        self: &Arc<Self>,
        write: BankWrite,
        piece: Buffer,
        transport: &Transport,
        nic: Option<(&Program, &Handle)>,
    ) -> Result<Sent, Box<Error>> {
        if let Some((Program { engine, scope, .. }, handle)) = nic {
            // A frame may pass an RDMA write, so the stamp waits until that has landed.
            let (link, service) = (self.clone(), transport.service.clone());
            let landed = Completion::new(move |status| {
                match status {
                    Ok(()) => link.send_frame(&service, WRITE, write, Buffer::EMPTY),
                    Err(_) => link.has_failed.store(true, Relaxed),
                }
                link.writes.fetch_sub(1, Release);
            });
            // SAFETY: from the caller.
            let operation = Operation::Put(unsafe { Lent::new(piece) });
            let transfer =
                Transfer { operation, address: handle.base + u64::from(write.offset), handle };
            self.writes.fetch_add(1, Relaxed);
            match engine.with_context(|context| {
                context.rma.start(&self.peer, transfer, scope, Some(landed), SendMode::Now)
            }) {
                Ok(()) => {}
                Err(Refused::Invalid(error)) => return Err(Error::Engine(error).into()),
                Err(Refused::Full) => {
                    self.writes.fetch_sub(1, Relaxed);
                    return Ok(Sent::NoRoom);
                }
            }
        } else {
            self.send_frame(&transport.service, WRITE, write, piece);
        }
        self.sent.store(self.sent.load(Relaxed) + 1, Relaxed);
        self.told.store(write.taken, Relaxed);
        Ok(Sent::Posted)
    }

    /// Has `take` read the next piece, of `len` bytes, if that has come.
    #[inline(always)]
    pub fn receive(
        &self,
        len: usize,
        digest: u64,
        transport: &Transport,
        take: impl FnOnce(Buffer),
    ) -> Result<bool, Box<Error>> {
        let (Some(outbox), taken) = (self.outbox(transport)?, self.taken.load(Relaxed)) else {
            return Ok(false);
        };
        // A credit waits until the next piece is due, because an answer may yet carry it.
        if taken - self.told.load(Relaxed) > self.banks.count / 2 {
            self.send_credit(outbox, transport);
        }
        let (inbox, slot, expected) =
            (&self.inbox.1, self.banks.slot(taken), (taken + 1) << DIGEST_BITS | digest);
        let head = inbox.slot(slot);
        match head.stamp() ^ expected {
            0 => {}
            difference if difference >> DIGEST_BITS == 0 => {
                return Err(Error::OtherCollective(self.peer.name).into());
            }
            _ => return Ok(false),
        }
        let freed = head.taken();
        take(inbox.bytes(self.banks.bytes(slot, len), len).read_only());
        self.freed.store(self.freed.load(Relaxed).max(freed & !BY_FRAME), Relaxed);
        self.taken.store(taken + 1, Relaxed);
        Taken(inbox.word(TAKEN)).set(taken + 1);
        if freed & BY_FRAME == 0 {
            self.told.store(taken + 1, Relaxed);
        }
        Ok(true)
    }

    #[inline(never)]
    fn send_credit(&self, outbox: &Outbox, transport: &Transport) {
        let taken = self.taken.load(Relaxed);
        let write = BankWrite { inbox: outbox.number, offset: 0, slot: 0, stamp: 0, taken };
        self.send_frame(&transport.service, CREDIT_ALONE, write, Buffer::EMPTY);
        self.told.store(taken, Relaxed);
    }

    fn send_frame(&self, service: &Service, id: AmId, write: BankWrite, bytes: Buffer) {
        service.send(self.peer.name, id, write.as_bytes().into(), bytes, Counter::CollectiveFrames);
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if let Some((engine, registration)) = self.engine.upgrade().zip(self.registration.take()) {
            engine.deregister(registration);
        }
        self.inboxes.close(self.inbox.0, self.is_for_nic);
    }
}
