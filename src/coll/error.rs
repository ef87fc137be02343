//! What can go wrong in a collective, in the words that the user reads.

use crate::engine;
use crate::proto::wire::Name;
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Engine(Arc<engine::Error>),
    #[error(
        "The banks of coll/uct need {mib} MiB of address space: {cause}.\n\
         Lower coll_uct_size_limit, coll_uct_banks or coll_uct_communicators."
    )]
    Banks { mib: usize, cause: String },
    #[error(
        "The ranks differ in their coll_uct parameters. Give all the same.\n\
         Here: {ours}.\nOn {peer}: {theirs}."
    )]
    OtherSettings { peer: Name, ours: String, theirs: String },
    #[error(
        "This rank and {0} of MPI_COMM_WORLD are in different collectives.\n\
         Check that all ranks make the same calls in the same order, with the same length, root and operation."
    )]
    OtherCollective(Name),
}

impl From<engine::Error> for Error {
    fn from(error: engine::Error) -> Self {
        Self::Engine(error.into())
    }
}
