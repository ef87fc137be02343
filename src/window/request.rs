//! The end of an operation that the program waits for by itself.

use super::error::Error;
use crate::engine::LossWatch;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};

type Complete = Box<dyn Fn(Option<&Error>) + Send + Sync>;

/// Each unfinished part of the operation holds a clone. Dropping the last one completes it.
#[derive(Clone)]
pub struct Request(Arc<Inner>);

struct Inner {
    complete: Complete,
    error: OnceLock<Error>,
    _watch: LossWatch<Arc<AtomicUsize>>,
}

impl Request {
    pub(super) fn new(complete: Complete, watch: LossWatch<Arc<AtomicUsize>>) -> Self {
        Self(Arc::new(Inner { complete, error: OnceLock::new(), _watch: watch }))
    }

    /// The first error stands.
    pub(super) fn fail(&self, error: Error) {
        self.0.error.get_or_init(|| error);
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        (self.complete)(self.error.get());
    }
}
