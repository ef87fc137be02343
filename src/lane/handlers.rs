//! A worker's table of frame handlers.

use crate::mem::BufferMut;
use crate::proto::wire::id;

type Handler = Box<dyn Fn(&[u8])>;

type Placer = Box<dyn Fn(&[u8], usize, &mut dyn FnMut(BufferMut))>;

/// One handler for each frame id, and a last one for all ids from [`id::END`] on.
pub struct Handlers {
    frames: [Handler; id::END as usize + 1],
    placers: Vec<(u8, Placer)>,
}

impl Handlers {
    /// `unknown` gets the frames for which no handler is [set](Self::set).
    pub fn new(unknown: impl Fn(&[u8]) + Clone + 'static) -> Self {
        let frames = std::array::from_fn(|_| Box::new(unknown.clone()) as Handler);
        Self { frames, placers: Vec::new() }
    }

    pub fn set(&mut self, id: u8, handler: impl Fn(&[u8]) + 'static) {
        assert!(id < id::END);
        self.frames[usize::from(id)] = Box::new(handler);
    }

    /// `placer` does [`Self::place`] for the frames with this id.
    pub fn set_placer(
        &mut self,
        id: u8,
        placer: impl Fn(&[u8], usize, &mut dyn FnMut(BufferMut)) + 'static,
    ) {
        self.placers.push((id, Box::new(placer)));
    }

    /// Gives `fill` the `len` bytes where a frame's payload belongs, if the frame names a place for that
    /// many. A lane asks again for each piece that it reads.
    pub fn place(&self, id: u8, frame: &[u8], len: usize, fill: &mut dyn FnMut(BufferMut)) {
        if let Some((_, placer)) = self.placers.iter().find(|&&(its_id, _)| its_id == id) {
            placer(frame, len, fill);
        }
    }

    #[inline(always)]
    pub fn deliver(&self, id: u8, frame: &[u8]) {
        self.frames[usize::from(id.min(id::END))](frame);
    }
}
