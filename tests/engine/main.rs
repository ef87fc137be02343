//! The engine on real UCT, without MPI. TCP traffic stays on the loopback interface.

#[path = "../support/allocator.rs"]
mod allocator;
#[path = "../support/job.rs"]
mod job;

/// Runs each of these functions, which take a list of memory domains, as a test on each kind of lane.
macro_rules! on_every_lane {
    ($($test:ident),* $(,)?) => {
        on_every_lane!(@ posix "posix" $($test)*);
        on_every_lane!(@ cma "posix,cma" $($test)*);
        on_every_lane!(@ tcp "lo" $($test)*);
    };
    (@ $lane:ident $domains:literal $($test:ident)*) => {
        mod $lane {
            $(#[test] fn $test() { super::$test($domains) })*
        }
    };
}

mod bad_peers;
mod clients;
mod costs;
mod matching;
mod memory;
mod messages;
mod onesided;
mod scopes;
mod steps;
mod tcp;
mod threads;
