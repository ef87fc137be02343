//! The two ends of a ring in shared memory. Both prefetch, because moving a cache line between two
//! cores is most of what a small frame costs.

use super::protocol::{LINE, Next, Reader, Words, Writer};
use crate::lane::{Error, Handlers};
use crate::mem::{Buffer, BufferMut, is_streamed, prefetch, prefetch_for_writing};
use crate::uct::{Domain, Iface, SharedWords};
use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::{self, Acquire, Release};
use std::sync::atomic::fence;

const SIZE: usize = 256 << 10;
/// The offset of the reader's answer to the offer of the ring, on another cache line than its position.
const ANSWER: usize = SIZE + 2 * LINE;
const ACCEPTED: u64 = 1;
const DECLINED: u64 = 2;
/// The most frames that one poll delivers.
const BURST: u32 = 64;
/// It also stops after this many bytes, so that two ranks which exchange long messages both keep sending.
const BURST_BYTES: usize = 32 << 10;
/// How many lines a reader asks for ahead of a burst's frames.
const AHEAD: usize = 4;
/// No frame has this id.
const DAMAGED: u8 = u8::MAX;

type Memory = SharedWords<{ (SIZE + 4 * LINE) / 8 }>;

impl Words for Memory {
    const SIZE: usize = SIZE;
    const CLOSED: usize = ANSWER + 8;
    const ASLEEP: usize = ANSWER + 16;

    #[inline(always)]
    fn load(&self, offset: usize, order: Ordering) -> u64 {
        self.words()[offset / 8].load(order)
    }

    #[inline(always)]
    fn store(&self, offset: usize, value: u64, order: Ordering) {
        self.words()[offset / 8].store(value, order);
    }

    #[inline(always)]
    fn swap(&self, offset: usize, value: u64, order: Ordering) -> u64 {
        self.words()[offset / 8].swap(value, order)
    }

    #[inline(always)]
    fn fence(order: Ordering) {
        fence(order);
    }
}

impl Memory {
    #[inline(always)]
    fn at(&self, offset: usize) -> *mut u8 {
        self.words().as_ptr().cast::<u8>().cast_mut().wrapping_add(offset)
    }
}

/// The line on which the next frame to a peer will start, or null.
///
/// The peer polls that line, so writing it waits for a round trip between the cores. A lone frame from
/// the peer is often answered, and asking for the line then hides the trip behind Open MPI's work.
#[derive(Clone, Default)]
pub struct ReplyLine(Rc<Cell<*const u8>>);

pub struct RingWriter {
    writer: Writer,
    /// `None` for a writer that prefetches by storing: see [`Prefetch`](crate::mem::Prefetch).
    next: Option<ReplyLine>,
    memory: Memory,
}

impl RingWriter {
    pub const LONGEST: usize = Memory::LONGEST;

    /// Also returns the address and packed key that the peer gives to [`RingReader::attach`].
    pub fn allocate(
        iface: &Iface,
        next: Option<ReplyLine>,
    ) -> Result<(Self, (u64, Vec<u8>)), Error> {
        if iface.caps.am_bcopy > Self::LONGEST {
            return Err(Error("the lane's frames are too long for a ring".into()));
        }
        Memory::allocate(iface)
            .map(|(memory, key)| (Self { writer: Writer::default(), next, memory }, key))
    }

    /// The peer has attached.
    pub(super) fn stop_sharing(&mut self) {
        self.memory.stop_sharing();
    }

    /// Whether the peer will read the ring, once it has said.
    pub fn answer(&self) -> Option<bool> {
        Some(self.memory.load(ANSWER, Acquire))
            .filter(|&answer| answer != 0)
            .map(|answer| answer == ACCEPTED)
    }

    /// Sends a frame of `len` bytes that `fill` writes, if there is room.
    #[inline(always)]
    pub fn send(&self, id: u8, len: usize, fill: impl FnOnce(BufferMut)) -> bool {
        assert!(len <= Self::LONGEST);
        let Some(offset) = self.writer.reserve(&self.memory, len) else { return false };
        // SAFETY: the reserved bytes lie in the ring, and the reader keeps off them until the commit.
        fill(unsafe { BufferMut::new(self.memory.at(offset), len) });
        let (next, free) = self.writer.commit(&self.memory, id, len);
        // Take the lines for another frame of this size from the reader now, while it is busy with this one.
        // A streamed copy is faster without.
        if is_streamed(len) {
            return true;
        }
        let Some(reply) = &self.next else {
            self.writer.claim(&self.memory, len + 4 * LINE);
            return true;
        };
        reply.0.set(self.memory.at(next));
        let lines = (len + 4 * LINE).min(free) / LINE;
        if len <= 2 * LINE {
            prefetch_for_writing(self.memory.at(next + lines * LINE));
        } else {
            (1..lines).for_each(|line| prefetch_for_writing(self.memory.at(next + line * LINE)));
        }
        true
    }

    /// Sends a frame whose parts are at most [`SMALL_COPY`](crate::mem::SMALL_COPY) bytes each.
    #[inline(always)]
    pub fn send_small(&self, id: u8, head: Buffer, body: Buffer) -> bool {
        self.send(
            id,
            head.len() + body.len(),
            #[inline(always)]
            |frame| {
                frame.slice(head.len(), body.len()).copy_from(body);
                frame.slice(0, head.len()).copy_from(head);
            },
        )
    }

    /// Fills the frame's first line last, so that it is taken from the polling reader only once.
    #[inline(never)]
    pub fn send_parts(&self, id: u8, head: Buffer, mut body: Buffer) -> bool {
        self.send(id, head.len() + body.len(), |mut frame| {
            let near = body.take(LINE);
            let (first, second) = (frame.take(head.len()), frame.take(near.len()));
            frame.copy_from(body);
            second.copy_from(near);
            first.copy_from(head);
        })
    }

    /// After a frame: whether the reader went to sleep without it, and it is for us to wake it.
    #[inline]
    pub fn should_wake(&self) -> bool {
        self.writer.should_wake(&self.memory)
    }
}

impl Drop for RingWriter {
    fn drop(&mut self) {
        self.memory.close();
    }
}

pub struct RingReader {
    reader: Reader,
    /// Whether the last poll found a frame.
    streaming: Cell<bool>,
    reply: ReplyLine,
    memory: Memory,
}

impl RingReader {
    /// # Safety
    /// The address and the key are what [`RingWriter::allocate`] returned in a peer.
    pub unsafe fn attach(
        domain: &Arc<Domain>,
        address: u64,
        packed_key: &[u8],
        reply: ReplyLine,
    ) -> Result<Self, Error> {
        // SAFETY: from the caller.
        let memory = unsafe { Memory::attach(domain, address, packed_key) }?;
        Ok(Self { reader: Reader::default(), streaming: Cell::new(false), reply, memory })
    }

    pub fn answer(&self, accepted: bool) {
        self.memory.store(ANSWER, if accepted { ACCEPTED } else { DECLINED }, Release);
    }

    /// Closes the ring on behalf of a writer that is gone.
    pub fn close(&self) {
        self.memory.close();
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.reader.is_idle(&self.memory)
    }

    /// Whether nothing more will come.
    pub fn has_ended(&self) -> bool {
        self.reader.has_ended(&self.memory)
    }

    /// Says whether the writer has to wake us for its next frame. False if one is waiting already.
    pub fn arm(&self, asleep: bool) -> bool {
        self.reader.arm(&self.memory, asleep)
    }

    /// Returns how many frames it delivered. A handler must not poll.
    ///
    /// Looking for a second frame has to wait for a cache line that the writer holds. So the first
    /// frame after an empty poll, which the program is probably waiting for, is delivered alone.
    #[inline(always)]
    pub fn poll(&self, handlers: &Handlers) -> u32 {
        if self.is_empty() {
            self.streaming.set(false);
            0
        } else if self.streaming.replace(true) {
            self.drain(handlers)
        } else {
            self.deliver_one(handlers)
        }
    }

    /// Offers the next frame to `takes`, in place of its handler. `None` if there is no frame.
    #[inline(always)]
    pub fn offer(&self, takes: impl FnOnce(u8, &[u8]) -> bool) -> Option<bool> {
        let (id, offset, len) = match self.reader.peek(&self.memory) {
            Next::Frame { id, offset, len } => (id, offset, len),
            Next::Nothing => return None,
            Next::Damaged => return Some(false),
        };
        // SAFETY: as in `deliver`.
        let was_taken =
            takes(id, unsafe { std::slice::from_raw_parts(self.memory.at(offset), len) });
        if was_taken {
            self.reader.release(&self.memory, len);
        }
        Some(was_taken)
    }

    #[inline(never)]
    fn deliver_one(&self, handlers: &Handlers) -> u32 {
        let Some(len) = self.deliver(handlers, 0) else { return 0 };
        let reply = self.reply.0.get();
        if reply.is_null() || is_streamed(len) {
            return 1;
        }
        if len > LINE - 8 {
            (1..=lines_of(len))
                .for_each(|line| prefetch_for_writing(reply.wrapping_add(line * LINE)));
        }
        prefetch_for_writing(reply);
        1
    }

    #[inline(never)]
    fn drain(&self, handlers: &Handlers) -> u32 {
        let (start, mut count) = (self.reader.offset::<Memory>(), 0);
        (1..=AHEAD).for_each(|line| prefetch(self.memory.at(start + line * LINE)));
        let mut bytes = 0;
        while count < BURST
            && bytes < BURST_BYTES
            && let Some(len) = self.deliver(handlers, AHEAD * LINE)
        {
            (count, bytes) = (count + 1, bytes + len);
        }
        count
    }

    /// Delivers a frame and returns its length. It first asks for the line `ahead` bytes past it.
    #[inline(always)]
    fn deliver(&self, handlers: &Handlers, ahead: usize) -> Option<usize> {
        let (id, offset, len) = match self.reader.peek(&self.memory) {
            Next::Frame { id, offset, len } => (id, offset, len),
            Next::Nothing => return None,
            Next::Damaged => {
                handlers.deliver(DAMAGED, &[]);
                return None;
            }
        };
        if len > LINE && !is_streamed(len) {
            // Open MPI matches a message before it copies it, so fetch the rest meanwhile.
            (1..lines_of(len)).for_each(|line| prefetch(self.memory.at(offset + line * LINE)));
        }
        prefetch(self.memory.at(offset + len + ahead));
        // SAFETY: `peek` checked that the bytes lie in the ring, and the writer keeps off them until
        // the release.
        handlers.deliver(id, unsafe { std::slice::from_raw_parts(self.memory.at(offset), len) });
        self.reader.release(&self.memory, len);
        Some(len)
    }
}

/// The lines of a frame that are worth asking for at once; the processor streams the rest.
#[inline(always)]
fn lines_of(len: usize) -> usize {
    (len / LINE).min(32) + 1
}
