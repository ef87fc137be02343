//! The MPI program that `info`, `enable` and `check` start. It loads the host's own library, so that a
//! cluster needs no compiler, and one binary fits every Open MPI.

mod mpi;
mod time;
mod verify;

pub use time::Case;
pub use verify::Group;

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use mpi::Mpi;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

/// Starts a line that holds an [`Event`].
pub const MARK: &str = "btl-uct event: ";

#[derive(Serialize, Deserialize)]
pub enum Event {
    Started {
        ranks: usize,
        nodes: usize,
        timed_between: String,
    },
    Wrong {
        group: Group,
        what: String,
    },
    /// All ranks are through a group, right or wrong.
    Verified(Group),
    Timed {
        case: Case,
        seconds: f64,
    },
    Finished,
}

#[derive(Args)]
pub struct Options {
    library: PathBuf,
    #[command(subcommand)]
    task: Task,
}

#[derive(Subcommand)]
enum Task {
    Start,
    Verify,
    /// The first so many cases
    Time {
        cases: usize,
    },
}

impl Event {
    fn tell(&self) {
        println!("{MARK}{}", serde_json::to_string(self).expect("it has no map"));
    }

    fn tell_once(&self, mpi: &Mpi) {
        if mpi.rank == 0 {
            self.tell();
        }
    }
}

/// The first rank on another node than rank 0's, or else rank 1.
fn find_partner(mpi: &Mpi) -> Result<usize> {
    ensure!(
        mpi.ranks > 1,
        "this job has one rank, and the check needs two: give the launcher -n 2, or for srun --mpi=pmix"
    );
    let mut names = mpi.node_names();
    let partner = names.iter().position(|name| *name != names[0]).unwrap_or(1);
    let timed_between = format!("rank 0 on {} and rank {partner} on {}", names[0], names[partner]);
    names.sort();
    names.dedup();
    Event::Started { ranks: mpi.ranks, nodes: names.len(), timed_between }.tell_once(mpi);
    Ok(partner)
}

/// False if this rank found wrong data. That fails the job even if its line is lost.
pub fn run(options: &Options) -> Result<bool> {
    let (mpi, mut is_exact) = (Mpi::start(&options.library)?, true);
    match options.task {
        Task::Start => {}
        Task::Verify => is_exact = verify::all(&mpi, find_partner(&mpi)?),
        Task::Time { cases } => time::first(cases, &mpi, find_partner(&mpi)?),
    }
    mpi.barrier();
    Event::Finished.tell_once(&mpi);
    mpi.finalize();
    Ok(is_exact)
}
