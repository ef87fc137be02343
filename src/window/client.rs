//! What all windows of a process share.

use super::error::Error;
use super::exposure::Exposures;
use super::kernel::Library;
use super::replies::{Addressees, ReplyHandler};
use super::request::Request;
use super::server::WindowServer;
use crate::engine::{Engine, Local};
use crate::mem::{Arena, SharedFile};
use crate::proto::wire::Name;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::sync::{Arc, OnceLock};

pub struct Windows {
    pub(super) engine: Arc<Engine>,
    pub(super) library: Arc<dyn Library>,
    pub(super) addressees: Addressees,
    pub(super) exposures: Exposures,
    arena: OnceLock<Option<Arena>>,
    /// Those of the neighbours that have shared an allocated window with us.
    pub(super) arenas: Mutex<FxHashMap<Name, SharedFile>>,
}

impl Windows {
    pub fn new(engine: Arc<Engine>, library: Arc<dyn Library>) -> Arc<Self> {
        let addressees = Arc::new(
            engine.with_first_context(|first| Local::new(first.held(), Default::default())),
        );
        let exposures =
            Arc::new(engine.service().hold(|held| Local::new(held, Default::default())));
        let server = WindowServer { exposures: exposures.clone(), library: library.clone() };
        engine.register_channels(ReplyHandler(addressees.clone()), server);
        let (arena, arenas) = Default::default();
        Arc::new(Self { engine, library, addressees, exposures, arena, arenas })
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// `complete` runs on a thread of the program, perhaps inside the engine, which it must not call.
    pub fn request(&self, complete: impl Fn(Option<&Error>) + Send + Sync + 'static) -> Request {
        Request::new(Box::new(complete), self.engine.watch_losses_until_dropped())
    }

    /// Returns how many things happened in the engine.
    #[inline(never)]
    pub(super) fn poll(&self, with_library: bool) -> u32 {
        if with_library {
            self.library.progress();
        }
        self.engine.progress()
    }

    /// `None` if nobody could map it.
    pub(super) fn arena(&self) -> Option<&Arena> {
        self.arena.get_or_init(|| self.engine.has_neighbours().then(Arena::new).flatten()).as_ref()
    }
}
