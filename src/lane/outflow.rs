//! The sending end of a NIC's [flow](crate::proto::wire::flow), which keeps frames until they are acknowledged.

use crate::mem::{Buffer, BufferMut};
use crate::proto::wire::Malformed;
use crate::proto::wire::flow::{RECORD_HEAD, record_head};
use std::cell::{Cell, RefCell};

/// Room beyond this is given back once the records have left it.
const SPARE: usize = 256 << 10;

pub struct Outflow {
    pub tag: u64,
    /// The receiver's.
    pub token: u64,
    /// If not, no lane could take over, and nothing is acknowledged.
    pub keeps_frames: bool,
    /// The frame that has to precede all others, until it has left.
    pub opening: RefCell<Option<Vec<u8>>>,
    /// The frames that are shorter than this go by `am_short`. It is 0 unless the flow is open.
    pub short_below: Cell<usize>,
    is_stopped: Cell<bool>,
    records: RefCell<Vec<u8>>,
    /// How many bytes at the start of `records` are acknowledged, and the position of what follows.
    acknowledged: Cell<(usize, u64)>,
}

impl Outflow {
    pub fn new(tag: u64, token: u64, keeps_frames: bool, opening: Vec<u8>) -> Self {
        let (short_below, is_stopped, records, acknowledged) = Default::default();
        Self {
            tag,
            token,
            keeps_frames,
            opening: Some(opening).into(),
            short_below,
            is_stopped,
            records,
            acknowledged,
        }
    }

    /// A frame has been lost, so no later one may leave: dc would deliver it in the lost one's place.
    pub fn stop(&self) {
        self.is_stopped.set(true);
        self.short_below.set(0);
    }

    pub fn is_stopped(&self) -> bool {
        self.is_stopped.get()
    }

    /// Puts a frame together where it will be kept, and offers it to `post`, which says whether it left.
    #[inline(always)]
    pub fn stage(&self, id: u8, head: Buffer, body: Buffer, post: impl FnOnce(Buffer) -> bool) {
        let (records, len) = (&mut *self.records.borrow_mut(), head.len() + body.len());
        let start = records.len();
        records.reserve(RECORD_HEAD + len);
        // SAFETY: the vector has room for the record, and grows over it only once all of that is written.
        unsafe {
            let mut room = BufferMut::new(records.as_mut_ptr().add(start), RECORD_HEAD + len);
            room.as_ptr().cast::<[u8; RECORD_HEAD]>().write(record_head(id, len));
            room = BufferMut::new(room.as_ptr().add(RECORD_HEAD), len);
            BufferMut::new(room.as_ptr(), head.len()).copy_from(head);
            BufferMut::new(room.as_ptr().add(head.len()), body.len()).copy_from(body);
            if post(room.read_only()) && self.keeps_frames {
                records.set_len(start + RECORD_HEAD + len);
            }
        }
    }

    /// For a frame that has left from elsewhere.
    pub fn keep(&self, id: u8, head: Buffer, body: Buffer) {
        if self.keeps_frames {
            self.stage(id, head, body, |_| true);
        }
    }

    /// Drops the records before `position`.
    pub fn acknowledge(&self, position: u64) -> Result<(), Malformed> {
        let (records, (dead, first)) = (&mut *self.records.borrow_mut(), self.acknowledged.get());
        // One that was under way may come after the records have been taken.
        let Some(more) = position.checked_sub(first) else { return Ok(()) };
        let live = ((records.len() - dead) as u64).checked_sub(more);
        let live = live.ok_or(Malformed::Field("position"))? as usize;
        // The rest moves to the front only when that costs little beside what it frees.
        if live <= records.len() / 4 {
            records.drain(..records.len() - live);
            records.shrink_to(SPARE.max(4 * live));
        }
        self.acknowledged.set((records.len() - live, position));
        Ok(())
    }

    /// Removes the records that are not acknowledged, and returns their position too.
    pub fn take(&self) -> (u64, Vec<u8>) {
        let (mut records, (dead, position)) = (self.records.take(), self.acknowledged.get());
        records.drain(..dead);
        self.acknowledged.set((0, position + records.len() as u64));
        (position, records)
    }
}
