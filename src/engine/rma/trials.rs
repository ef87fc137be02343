//! Chooses between cma and frames for a window on the node, by timing both now and then.

use super::path::{Operation, Transfer};
use crate::engine::completion::Completion;
use crate::engine::peer::Peer;
use crate::proto::ways::{Way, Ways, pace};
use crate::proto::wire::Name;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::sync::Arc;
use std::time::Instant;

/// By peer, and by whether the transfers are puts.
#[derive(Default)]
pub struct Trials(RefCell<FxHashMap<(Name, bool), Shared>>);

/// A completion holds it too.
type Shared = Arc<Mutex<Record>>;

#[derive(Default)]
struct Record {
    ways: Ways,
    last_end: Option<Instant>,
}

impl Trials {
    /// The way for a transfer that cma could take. If it is to be timed, that is added to its completion.
    #[inline(never)]
    pub fn choose(
        &self,
        peer: &Peer,
        transfer: &Transfer,
        completion: &mut Option<Completion>,
    ) -> Way {
        let key = (peer.name, matches!(transfer.operation, Operation::Put(_)));
        let (record, len) =
            (self.0.borrow_mut().entry(key).or_default().clone(), transfer.operation.extent());
        let (way, is_timed) = record.lock().ways.choose(len);
        if is_timed {
            let (start, own) = (Instant::now(), Box::new(completion.take()));
            *completion = Some(Completion::new(move |status| {
                let (mut record, now) = (record.lock(), Instant::now());
                // The time that it waited behind earlier transfers is not its own.
                let start = record.last_end.replace(now).map_or(start, |end| end.max(start));
                record.ways.record(len.ilog2(), way, pace(now - start, len));
                drop(record);
                if let Some(own) = *own {
                    own.run(status);
                }
            }));
        }
        way
    }
}
