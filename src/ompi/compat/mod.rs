//! Workarounds for defects of Open MPI. `ompi-plugin/compat` has the parts that must be C.
//!
//! | Defect | Versions | Here | Test |
//! |---|---|---|---|
//! | osc/rdma fetches wrong values for a derived type | 4.1.0 to 4.1.4 | [`osc_rdma`] | `test_get_accumulate_on_arrays` |
//! | osc/rdma's compare-and-swap skips the lock of the other accumulates | 4.1.0 to 4.1.4 | [`osc_rdma`] | `test_swaps_and_additions_lose_nothing_of_each_other` |
//! | osc/rdma lets a word's owner swap it without the BTL | 4.1.5 and later, 5.0 | [`osc_rdma`] | `test_the_owner_swaps_against_another_node` |
//! | osc/rdma attaches at most 64 buffers | all | [`osc_rdma`] | `test_a_thousand_buffers_are_attached` |
//! | osc/rdma passes the handle of another attached buffer | all | [`osc_rdma::exposed`] | `test_get_outlives_the_buffer_that_shares_its_page` |
//! | osc/rdma passes no handle for a word of this process | 4.1.4 | [`osc_rdma::local_atomic`] | `test_owner_neighbour_and_remote_ranks_contend` |
//! | osc/rdma deadlocks on the region list of a dynamic window | 4.1.1 to 4.1.4 | [`relock`] | `test_every_epoch_on_every_flavour` |
//! | ob1 writes past the end of a received header | 5.0 | [`ob1`] | `test_sessions_in_turn` |
//! | OpenSHMEM's ticket lock is released without a quiet | all | [`oshmem`] | `test_releasing_a_lock_completes_the_holders_puts` |

pub mod ob1;
pub mod osc_rdma;
pub mod oshmem;
pub mod relock;

/// Which of the defects that depend on the patch level this Open MPI has.
#[derive(Clone, Copy)]
pub struct Defects {
    /// Short accumulates by network atomics are wrong.
    pub network_accumulate: bool,
    pub region_list_deadlock: bool,
}

impl Defects {
    pub fn of(version: &str) -> Self {
        // A packager may hide the patch level. What the oldest ones need does no harm to the others.
        let patch = version.strip_prefix("4.1").map(|rest| {
            let digits = rest.trim_start_matches('.').split(|c: char| !c.is_ascii_digit()).next();
            digits.and_then(|digits| digits.parse::<u32>().ok()).unwrap_or(4)
        });
        Self {
            network_accumulate: matches!(patch, Some(..=4)),
            region_list_deadlock: matches!(patch, Some(1..=4)),
        }
    }
}
