//! The memory that a link receives into.
//!
//! An inbox is two counters, and a ring of *banks*. A bank holds one piece of a message, and has a *slot*: a
//! cache line with the piece's stamp, and with the piece itself if it is short.

use super::error::Error;
use super::slot::Slot;
use crate::engine::page_size;
use crate::mem::{BufferMut, Mapping, SharedFile};
use crate::proto::wire::{LinkKey, LinkOffer};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

/// The owner's count of the pieces that it has taken out. A sender that has the inbox mapped reads it.
pub const TAKEN: usize = 0;
/// That count of the other end's, as its frames have told it, for a sender that cannot read it.
pub const CREDIT: usize = 128;
const SLOTS: usize = 256;
const SLOT: usize = 64;
/// A slot's stamp, and then the count of pieces that its writer has taken.
const SLOT_HEADER: usize = 16;
pub const LONGEST_PIECE: usize = 32 << 10;
/// The inboxes of the first file. Each further one is as large as all before it.
const FIRST_FILE: usize = 64;

/// A process, and an inode.
type FileId = (u32, u64);

/// An inbox of this process or of a neighbour.
#[derive(Clone)]
pub struct Inbox {
    file: Arc<Mapping>,
    offset: usize,
}

impl Inbox {
    #[inline(always)]
    pub fn word(&self, at: usize) -> &AtomicU64 {
        self.file.word(self.offset + at)
    }

    #[inline(always)]
    pub fn slot(&self, at: usize) -> Slot<'_> {
        Slot { stamp: self.word(at), taken: self.word(at + 8) }
    }

    #[inline(always)]
    pub fn bytes(&self, at: usize, len: usize) -> BufferMut<'_> {
        self.file.buffer().slice(self.offset + at, len)
    }

    pub fn share(&self) -> Option<(SharedFile, u64)> {
        Some((self.file.share()?, self.offset as u64))
    }
}

/// Where the pieces of one link lie. Both of its ends have the same.
#[derive(Clone, Copy)]
pub struct Banks {
    pub count: u64,
    /// The bytes of each.
    pub len: usize,
    start: usize,
}

impl Banks {
    #[inline(always)]
    pub fn slot(self, piece: u64) -> usize {
        SLOTS + (piece % self.count) as usize * SLOT
    }

    /// Where the `len` bytes of the piece with this slot lie.
    #[inline(always)]
    pub fn bytes(self, slot: usize, len: usize) -> usize {
        if len <= SLOT - SLOT_HEADER {
            slot + SLOT_HEADER
        } else {
            self.start + (slot - SLOTS) / SLOT * self.len
        }
    }
}

/// All inboxes of a process. They lie in a few files, so that a neighbour maps each file once, and they take
/// pages only as those are touched.
pub struct Inboxes {
    banks: Banks,
    pub inbox_len: usize,
    /// Those that hold only zeros, and how many there are in all.
    free: Mutex<(Vec<Inbox>, usize)>,
    /// Those of open links, by number, and the next number.
    open: Mutex<(FxHashMap<u64, Inbox>, u64)>,
    /// What peers have offered, until this process opens its end of the link.
    offers: Mutex<FxHashMap<LinkKey, VecDeque<LinkOffer>>>,
    /// The files of neighbours. `None` for one that cannot be mapped.
    attached: Mutex<FxHashMap<FileId, Option<Arc<Mapping>>>>,
}

impl Inboxes {
    pub fn new(banks: usize) -> Self {
        let pages = |len: usize| len.next_multiple_of(page_size() as usize);
        // A peer may have pages of another size.
        let start = (SLOTS + banks * SLOT).next_multiple_of(4096);
        let (free, open, offers, attached) = Default::default();
        let inbox_len = pages(start + banks * LONGEST_PIECE);
        Self {
            banks: Banks { count: banks as u64, len: LONGEST_PIECE, start },
            inbox_len,
            free,
            open,
            offers,
            attached,
        }
    }

    pub fn banks(&self, len: usize) -> Banks {
        Banks { len: len.min(LONGEST_PIECE), ..self.banks }
    }

    fn new_file(&self, inboxes: usize) -> Result<Mapping, Error> {
        let len = inboxes * self.inbox_len;
        Mapping::new(len)
            .map_err(|cause| Error::Banks { mib: len.div_ceil(1 << 20), cause: cause.to_string() })
    }

    /// Returns its number too. One for a NIC gets a mapping of its own, whose end the registration cache sees.
    pub fn open(&self, is_for_nic: bool) -> Result<(u64, Inbox), Error> {
        let inbox = if is_for_nic {
            let mut file = self.new_file(1)?;
            file.stop_sharing();
            Inbox { file: file.into(), offset: 0 }
        } else {
            let (free, count) = &mut *self.free.lock();
            if free.is_empty() {
                let added = FIRST_FILE.max(*count);
                let file = Arc::new(self.new_file(added)?);
                free.extend(
                    (0..added)
                        .rev()
                        .map(|index| Inbox { file: file.clone(), offset: index * self.inbox_len }),
                );
                *count += added;
            }
            free.pop().expect("it was filled")
        };
        let (open, number) = &mut *self.open.lock();
        *number += 1;
        open.insert(*number, inbox.clone());
        Ok((*number, inbox))
    }

    /// Gives its pages back. Every piece for it has been taken, so only a credit can still come.
    pub fn close(&self, number: u64, is_for_nic: bool) {
        let inbox = self.open.lock().0.remove(&number).expect("it was open");
        if !is_for_nic {
            // qemu-user only pretends to drop pages, so the counters and stamps are wiped first.
            inbox.bytes(0, self.banks.start).write(&vec![0; self.banks.start]);
            inbox.file.clear(inbox.offset, self.inbox_len);
            self.free.lock().0.push(inbox);
        }
    }

    /// Does nothing if it has been closed.
    pub fn with_open(&self, number: u64, work: impl FnOnce(&Inbox)) {
        self.open.lock().0.get(&number).map(work);
    }

    pub fn add_offer(&self, offer: LinkOffer) {
        self.offers.lock().entry(offer.key).or_default().push_back(offer);
    }

    pub fn take_offer(&self, key: LinkKey) -> Option<LinkOffer> {
        let offers = &mut *self.offers.lock();
        let mut waiting = offers.remove(&key)?;
        let offer = waiting.pop_front();
        offers.extend((!waiting.is_empty()).then_some((key, waiting)));
        offer
    }

    /// A neighbour's inbox, if it can be mapped.
    pub fn attach(&self, (file, offset): (SharedFile, u64)) -> Option<Inbox> {
        let map = || Mapping::attach(&file).ok().map(Arc::new);
        let file =
            self.attached.lock().entry((file.pid, file.inode)).or_insert_with(map).clone()?;
        Some(Inbox { file, offset: offset as usize })
    }
}
