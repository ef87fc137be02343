//! The receiving ends of a worker's [flows](crate::proto::wire::flow). They decide which of a NIC's frames
//! are this job's, and count them.

use super::{Event, Events};
use crate::proto::wire::flow::RECORD_HEAD;
use crate::proto::wire::id;
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::rc::Rc;

/// A flow is acknowledged after this many bytes, where each frame counts for `FRAME_WEIGHT` more.
const ACKNOWLEDGED_AFTER: i64 = 64 << 10;
const FRAME_WEIGHT: i64 = 256;

pub struct Inflows {
    token: u64,
    state: RefCell<State>,
    events: Rc<Events>,
}

#[derive(Default)]
struct State {
    /// The flow of the last frame. Its entry in `all` is out of date.
    current: Option<(u64, Inflow)>,
    /// By tag. `None` for one that is closed.
    all: FxHashMap<u64, Option<Inflow>>,
}

#[derive(Clone, Copy)]
struct Inflow {
    position: u64,
    until_acknowledgement: i64,
}

impl Inflows {
    pub fn new(token: u64, events: Rc<Events>) -> Self {
        Self { token, state: RefCell::default(), events }
    }

    /// Counts a frame of `len` bytes, and says whether to deliver it.
    #[inline(always)]
    pub fn admit(&self, id: u8, tag: u64, len: usize) -> bool {
        match &mut self.state.borrow_mut().current {
            Some((current, flow)) if *current == tag => {
                self.count(tag, flow, len);
                return true;
            }
            _ => {}
        }
        self.admit_other(id, tag, len)
    }

    #[inline(never)]
    fn admit_other(&self, id: u8, tag: u64, len: usize) -> bool {
        if (id, tag) == (id::FLOW, self.token) {
            return true;
        }
        let state = &mut *self.state.borrow_mut();
        state.settle();
        match state.all.get(&tag) {
            Some(&Some(flow)) => self.count(tag, &mut state.current.insert((tag, flow)).1, len),
            Some(None) => {}
            None => self.note_foreign_frame(),
        }
        state.current.is_some()
    }

    #[inline(always)]
    fn count(&self, tag: u64, flow: &mut Inflow, len: usize) {
        flow.position += (RECORD_HEAD + len) as u64;
        flow.until_acknowledgement -= len as i64 + FRAME_WEIGHT;
        if flow.until_acknowledgement < 0 {
            self.ask_for_acknowledgement(tag, flow);
        }
    }

    #[cold]
    fn ask_for_acknowledgement(&self, tag: u64, flow: &mut Inflow) {
        flow.until_acknowledgement = ACKNOWLEDGED_AFTER;
        self.events.push(Event::Received { tag, position: flow.position });
    }

    #[cold]
    pub fn note_foreign_frame(&self) {
        self.events.push(Event::ForeignFrame);
    }

    /// A flow that has been closed stays so.
    pub fn open(&self, tag: u64, is_acknowledged: bool) {
        let until_acknowledgement = if is_acknowledged { ACKNOWLEDGED_AFTER } else { i64::MAX };
        let new = Inflow { position: 0, until_acknowledgement };
        self.state.borrow_mut().all.entry(tag).or_insert(Some(new));
    }

    /// Drops whatever the NIC still brings of a flow. Returns how far that had come.
    pub fn close(&self, tag: u64) -> u64 {
        let state = &mut *self.state.borrow_mut();
        state.settle();
        state.all.insert(tag, None).flatten().map_or(0, |flow| flow.position)
    }
}

impl State {
    fn settle(&mut self) {
        if let Some((tag, flow)) = self.current.take() {
            self.all.insert(tag, Some(flow));
        }
    }
}
