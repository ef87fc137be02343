//! What can go wrong in a collective, in the words that the user reads.

use crate::engine;
use crate::proto::wire::Name;
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Engine(Arc<engine::Error>),
    #[error(
        "The banks of coll/uct need {mib} MiB more of address space: {cause}.\n\
         Raise ulimit -v, or lower coll_uct_banks or coll_uct_communicators."
    )]
    Banks { mib: usize, cause: String },
    #[error(
        "The ranks differ in their coll_uct parameters. Give all the same.\n\
         Here: {ours}.\nOn {peer}: {theirs}."
    )]
    OtherSettings { peer: Name, ours: String, theirs: String },
    #[error(
        "This rank and {0} of MPI_COMM_WORLD are in different collectives.\n\
         Check that all ranks make the same calls in the same order, with the same length, root and operation,\n\
         and wait for MPI_Comm_idup before another non-blocking collective on its communicator."
    )]
    OtherCollective(Name),
    #[error("A collective's message between this rank and {0} of MPI_COMM_WORLD has failed.")]
    Undelivered(Name),
    #[error("There is no memory for the {0} bytes of scratch that a collective needs.")]
    Scratch(usize),
}

impl From<engine::Error> for Error {
    fn from(error: engine::Error) -> Self {
        Self::Engine(error.into())
    }
}
