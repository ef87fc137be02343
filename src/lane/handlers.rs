//! A worker's table of frame handlers.

use crate::proto::wire::id;

type Handler = Box<dyn Fn(&[u8])>;

/// One handler for each frame id, and a last one for all ids from [`id::END`] on.
pub struct Handlers([Handler; id::END as usize + 1]);

impl Handlers {
    /// `unknown` gets the frames for which no handler is [set](Self::set).
    pub fn new(unknown: impl Fn(&[u8]) + Clone + 'static) -> Self {
        Self(std::array::from_fn(|_| Box::new(unknown.clone()) as Handler))
    }

    pub fn set(&mut self, id: u8, handler: impl Fn(&[u8]) + 'static) {
        assert!(id < id::END);
        self.0[usize::from(id)] = Box::new(handler);
    }

    #[inline(always)]
    pub fn deliver(&self, id: u8, frame: &[u8]) {
        self.0[usize::from(id.min(id::END))](frame);
    }
}
