//! Open MPI, as the engine's runtime.

use crate::engine::{Error, Phase, Runtime};
use crate::mem::Accelerator;
use crate::ompi::{accelerator, modex, output, shim};
use crate::proto::wire::Name;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// What the components tell the runtime about the job.
#[derive(Default)]
pub struct JobState {
    /// The worker addresses that did not come through the launcher.
    pub late_addresses: Mutex<BTreeMap<Name, Vec<u8>>>,
    /// Whether other ranks may close their engines, although MPI is still running.
    pub peers_may_close: AtomicBool,
    pub is_closing: AtomicBool,
}

pub struct Callbacks {
    pub our_job: u32,
    pub state: Arc<JobState>,
}

impl Runtime for Callbacks {
    fn address_of(&self, peer: Name) -> Option<Vec<u8>> {
        let late = self.state.late_addresses.lock().get(&peer).cloned();
        late.or_else(|| modex::WORKER_ADDRESS.look_up(peer, self.our_job))
    }

    fn dedicated_address_of(&self, peer: Name) -> Option<Vec<u8>> {
        modex::DEDICATED_ADDRESS.look_up(peer, self.our_job)
    }

    /// Only the loss of a rank can be survived, and only under ULFM.
    fn fail(&self, error: &Error) {
        if error.lost_peer().is_none() || !self.tolerates_failures() {
            output::abort(error);
        }
        output::survive(error);
    }

    fn warn(&self, error: &Error) {
        let how = match error {
            Error::Registration { .. } => "and copies the data instead",
            Error::FallsToTcp { .. } => "over TCP, which is slower",
            Error::Failover { .. } => "over another, and nothing is lost",
            _ => "without it",
        };
        output::warn(error, how);
    }

    fn trace(&self, line: std::fmt::Arguments) {
        output::trace(line);
    }

    fn phase(&self) -> Phase {
        match shim::btl_uct_shim_is_running() && !self.state.peers_may_close.load(Relaxed) {
            _ if self.state.is_closing.load(Relaxed) => Phase::Closing,
            true => Phase::Running,
            false => Phase::Unknown,
        }
    }

    fn tolerates_failures(&self) -> bool {
        shim::btl_uct_shim_tolerates_failures()
    }

    fn yields(&self) -> bool {
        shim::btl_uct_shim_yields()
    }

    fn accelerator(&self) -> Option<&'static dyn Accelerator> {
        accelerator::chosen()
    }
}
