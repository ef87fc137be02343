//! Scopes: what a flush waits for, and how it ends.

use crate::job::{Job, name};
use crate::memory::{Memory, atomic, put};
use crate::steps::INCREMENT;
use btl_uct::engine::{Counter, Error, Transfer};
use btl_uct::mem::BufferMut;
use btl_uct::proto::wire::Handle;

on_every_lane!(
    a_flush_does_not_wait_for_the_operations_of_another_scope,
    a_refusal_fails_its_scope_for_good_and_no_other,
    a_closed_scope_leaves_its_successor_no_error,
    an_operation_on_our_own_memory_completes_without_progress,
);

/// Rank 1 has a helper thread. Rank 2 has none, and answers only when the test progresses it.
fn job_with_a_sleeper(domains: &str) -> Job {
    Job::with(domains, 3, |settings| settings.async_progress = settings.name == name(1))
}

#[test]
fn cma_reaches_a_neighbour_that_has_no_helper_thread_every_time() {
    let job = job_with_a_sleeper("posix,cma");
    let (memory, source) = (Memory::zeroed(8 << 10), Memory::random(8 << 10, 1));
    let (origin, window) = (&job.ranks[1], job.ranks[2].window(memory.all()));
    for _ in 0..30 {
        origin
            .start(&origin.peer(2), put(source.all()), &window.handle(), memory.address(0))
            .unwrap();
        assert!(origin.flush());
    }
    assert_eq!(origin.engine.count(Counter::CmaCopies), 30);
    assert_eq!(memory.to_vec(), source.to_vec());
}

fn increment(handle: &Handle, address: u64) -> Transfer<'_> {
    Transfer { operation: atomic(INCREMENT, BufferMut::EMPTY), address, handle }
}

fn a_flush_does_not_wait_for_the_operations_of_another_scope(domains: &str) {
    let (memory, job) = (Memory::zeroed(16), job_with_a_sleeper(domains));
    let (origin, slow) = (&job.ranks[0], job.ranks[0].engine.open_scope());
    let [awake, asleep] = [1, 2].map(|rank| job.ranks[rank].window(memory.all()).handle());
    origin.start_in(&slow, &origin.peer(2), increment(&asleep, memory.address(8))).unwrap();
    origin.start_in(&origin.scope, &origin.peer(1), increment(&awake, memory.address(0))).unwrap();

    assert!(origin.flush());
    assert_eq!((origin.done(), memory.number(0, 8), memory.number(8, 8)), (1, 1, 0));
    job.run_until(|| origin.done() == 2);
    assert_eq!((origin.engine.close_scope(slow), memory.number(8, 8)), (Ok(()), 1));
}

fn a_refusal_fails_its_scope_for_good_and_no_other(domains: &str) {
    let (memory, source, job) =
        (Memory::zeroed(64), Memory::random(8, 1), job_with_a_sleeper(domains));
    let (origin, peer, address) = (&job.ranks[0], job.ranks[0].peer(1), memory.address(32));
    let widened = Handle { len: 64, ..job.ranks[1].window(memory.slice(0, 16)).handle() };
    let (failing, sound) = (&origin.scope, origin.engine.open_scope());
    origin.start_in(&sound, &peer, increment(&widened, memory.address(0))).unwrap();
    origin.start(&peer, put(source.all()), &widened, address).unwrap();
    origin.start(&peer, put(source.all()), &widened, memory.address(8)).unwrap();

    let refusal = Error::OutOfRange { peer: name(1), address, len: 8 };
    for _ in 0..2 {
        assert_eq!(origin.engine.flush(failing), Err(refusal.clone().into()));
    }
    assert_eq!(origin.engine.flush(&sound), Ok(()));
    assert_eq!((origin.done(), origin.failed(), origin.take_error()), (1, 2, Some(refusal)));
    assert_eq!([0, 8, 32].map(|offset| memory.number(offset, 8)), [1, 0, 0]);
}

fn a_closed_scope_leaves_its_successor_no_error(domains: &str) {
    let (memory, job) = (Memory::zeroed(64), Job::new(domains, 1));
    let (rank, scope) = (&job.ranks[0], job.ranks[0].engine.open_scope());
    let widened = Handle { len: 64, ..rank.window(memory.slice(0, 8)).handle() };
    rank.start_in(&scope, &rank.peer(0), increment(&widened, memory.address(32))).unwrap();
    assert!(rank.engine.close_scope(scope).is_err());
    assert_eq!(rank.engine.flush(&rank.engine.open_scope()), Ok(()));
}

fn an_operation_on_our_own_memory_completes_without_progress(domains: &str) {
    let (memory, job) = (Memory::zeroed(8), Job::new(domains, 1));
    let (rank, handle) = (&job.ranks[0], job.ranks[0].window(memory.all()).handle());
    rank.start_in(&rank.scope, &rank.peer(0), increment(&handle, memory.address(0))).unwrap();
    assert_eq!((rank.done(), memory.number(0, 8)), (1, 1));
}
