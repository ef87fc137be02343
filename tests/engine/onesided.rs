use crate::job::{Job, name};
use crate::memory::{Memory, atomic, get, put};
use crate::steps::{INCREMENT, lengths};
use btl_uct::engine::{Counter, Error, Exposed, Operation};
use btl_uct::mem::{Atomic, AtomicOp, BufferMut, Width};
use btl_uct::proto::wire::Handle;

on_every_lane!(
    a_put_of_any_size_is_in_place_when_it_is_done,
    a_large_put_may_be_the_first_contact,
    a_get_of_any_size_fetches_its_range_and_no_more,
    a_flood_of_puts_and_gets_all_complete,
    atomics_of_every_kind_width_and_alignment_match_the_model,
    increments_by_peers_and_by_the_owner_each_fetch_another_value,
    an_access_past_its_handle_is_refused_at_the_origin,
    an_access_past_its_registration_is_refused,
    the_handle_of_another_window_is_refused,
    the_number_of_another_window_is_refused_by_the_target,
    the_handle_of_an_attached_region_reaches_no_other_kind_of_window,
    the_handle_of_an_attached_region_reaches_another_attached_one,
    the_handle_of_a_detached_region_reaches_only_what_is_still_attached,
    an_access_with_a_widened_handle_is_refused_by_the_target,
    an_access_to_a_withdrawn_registration_misses_its_successor,
    a_large_put_into_a_withdrawn_registration_writes_nothing,
    a_message_that_is_exposed_for_reading_cannot_be_written,
);

/// Rank 0 reaches itself and a peer by different code.
const TARGETS: [usize; 2] = [0, 1];

fn a_put_of_any_size_is_in_place_when_it_is_done(domains: &str) {
    let (pattern, source) = (Memory::random(2 << 20, 1), Memory::zeroed(2 << 20));
    let (memory, job) = (Memory::zeroed(2 << 20), Job::new(domains, 2));
    for target in TARGETS {
        let window = job.ranks[target].window(memory.all());
        for (index, len) in lengths(1 << 20).into_iter().enumerate() {
            let (from, around) = (source.slice(1, len), memory.slice(0, len + 64));
            from.copy_from(pattern.slice(index + target, len));
            let mut expected = around.to_vec();
            expected[3..3 + len].copy_from_slice(&from.to_vec());
            job.operate(target, put(from), &window.handle(), memory.address(3)).unwrap();
            assert!(around.to_vec() == expected, "{len} bytes to rank {target}");
        }
    }
    assert_eq!(job.ranks[0].engine.count(Counter::CmaCopies) > 0, domains.contains("cma"));
    job.assert_no_error();
}

fn a_large_put_may_be_the_first_contact(domains: &str) {
    const LEN: usize = 1 << 20;
    let (source, memory, job) = (Memory::random(LEN, 9), Memory::zeroed(LEN), Job::new(domains, 2));
    let window = job.ranks[1].window(memory.all());
    job.operate(1, put(source.all()), &window.handle(), memory.address(0)).unwrap();
    assert!(memory.to_vec() == source.to_vec());
}

fn a_get_of_any_size_fetches_its_range_and_no_more(domains: &str) {
    let (memory, job) = (Memory::random(2 << 20, 2), Job::new(domains, 2));
    for target in TARGETS {
        let window = job.ranks[target].window(memory.all());
        for (offset, len) in lengths(1 << 20).into_iter().enumerate() {
            let local = Memory::zeroed(len + 16);
            let get = get(local.slice(5, len));
            job.operate(target, get, &window.handle(), memory.address(offset)).unwrap();
            let expected = [vec![0; 5], memory.slice(offset, len).to_vec(), vec![0; 11]].concat();
            assert!(local.to_vec() == expected, "{len} bytes from rank {target}");
        }
    }
    job.assert_no_error();
}

fn a_flood_of_puts_and_gets_all_complete(domains: &str) {
    const LEN: usize = 8 << 20;
    let (source, memory, copy) = (Memory::random(LEN, 3), Memory::zeroed(LEN), Memory::zeroed(LEN));
    let (job, mut rng) = (Job::new(domains, 2), fastrand::Rng::with_seed(3));
    let (origin, window) = (&job.ranks[0], job.ranks[1].window(memory.all()));
    let (peer, mut started) = (origin.peer(1), 0);
    for (mut rest, operation) in [(source.all(), put as fn(_) -> Operation), (copy.all(), get)] {
        while !rest.is_empty() {
            let (address, bits) = (memory.address(LEN - rest.len()), rng.u8(..=17));
            let part = rest.take(rng.usize(1..=1 << bits));
            origin.start(&peer, operation(part), &window.handle(), address).unwrap();
            started += 1;
        }
        job.run_until(|| origin.done() == started);
    }
    assert!(memory.to_vec() == source.to_vec() && copy.to_vec() == source.to_vec());
    job.assert_no_error();
}

fn atomics_of_every_kind_width_and_alignment_match_the_model(domains: &str) {
    use AtomicOp::{Add, And, CompareSwap, Or, Swap, Xor};
    let (memory, result, job) = (Memory::random(32, 4), Memory::zeroed(8), Job::new(domains, 2));
    let windows = TARGETS.map(|target| job.ranks[target].window(memory.all()));
    let mut rng = fastrand::Rng::with_seed(4);
    for _ in 0..1000 {
        let width = if rng.bool() { Width::Bits32 } else { Width::Bits64 };
        let (offset, len, target) = ([8, 12, 13][rng.usize(..3)], width.bytes(), rng.usize(..2));
        let old = memory.number(offset, len);
        let op = [Add, And, Or, Xor, Swap, CompareSwap(old), CompareSwap(!old)][rng.usize(..7)];
        let atomic = Atomic { op, width, operand: rng.u64(..) };
        let into = if rng.bool() { result.slice(0, len) } else { BufferMut::EMPTY };
        let mut expected = memory.to_vec();
        expected[offset..offset + len].copy_from_slice(&atomic.apply(old).to_le_bytes()[..len]);

        let (operation, handle) = (crate::memory::atomic(atomic, into), &windows[target].handle());
        job.operate(target, operation, handle, memory.address(offset)).unwrap();
        assert_eq!(memory.to_vec(), expected, "{atomic:?} at {offset}");
        assert_eq!(into.to_vec(), &old.to_le_bytes()[..into.len()], "{atomic:?} at {offset}");
    }
}

fn increments_by_peers_and_by_the_owner_each_fetch_another_value(domains: &str) {
    const COUNT: usize = 3000;
    let (counter, fetched, job) =
        (Memory::zeroed(8), Memory::zeroed(8 * COUNT), Job::new(domains, 3));
    let window = job.ranks[0].window(counter.all());
    for (index, rank) in job.ranks.iter().cycle().take(COUNT).enumerate() {
        let increment = atomic(INCREMENT, fetched.slice(8 * index, 8));
        rank.start(&rank.peer(0), increment, &window.handle(), counter.address(0)).unwrap();
    }
    job.run_until(|| job.ranks.iter().all(|rank| rank.done() == COUNT / 3));
    let mut values: Vec<_> = (0..COUNT).map(|index| fetched.number(8 * index, 8)).collect();
    values.sort_unstable();
    assert!(values.into_iter().eq(0..COUNT as u64));
    assert_eq!(counter.number(0, 8), COUNT as u64);
}

/// Tries a put, a get and an atomic at `offset` of 256 bytes, through the handle that `prepare` makes.
/// Each gets a job of its own, since a refusal ends a stream.
fn assert_refused(domains: &str, offset: usize, prepare: impl Fn(&Job, usize, &Memory) -> Handle) {
    let (memory, local) = (Memory::random(256, 5), Memory::random(8, 6));
    let (before, buffer) = ((memory.to_vec(), local.to_vec()), local.all());
    for target in TARGETS {
        for operation in [put(buffer), get(buffer), atomic(INCREMENT, buffer)] {
            let (job, address) = (Job::new(domains, 2), memory.address(offset));
            let outcome = job.operate(target, operation, &prepare(&job, target, &memory), address);
            assert_eq!(outcome, Err(Error::OutOfRange { peer: name(target), address, len: 8 }));
            assert_eq!((memory.to_vec(), local.to_vec()), before);
        }
    }
}

fn an_access_past_its_handle_is_refused_at_the_origin(domains: &str) {
    assert_refused(domains, 121, |job, target, memory| Handle {
        len: 128,
        ..job.ranks[target].window(memory.all()).handle()
    });
}

fn an_access_past_its_registration_is_refused(domains: &str) {
    assert_refused(domains, 121, |job, target, memory| {
        job.ranks[target].window(memory.slice(0, 128)).handle()
    });
}

fn the_handle_of_another_window_is_refused(domains: &str) {
    assert_refused(domains, 0, |job, target, memory| {
        job.ranks[target].window(memory.slice(0, 128));
        job.ranks[target].window(memory.slice(128, 128)).handle()
    });
}

fn the_number_of_another_window_is_refused_by_the_target(domains: &str) {
    assert_refused(domains, 0, |job, target, memory| Handle {
        region: job.ranks[target].window(memory.slice(128, 128)).handle().region,
        ..job.ranks[target].window(memory.slice(0, 128)).handle()
    });
}

fn the_handle_of_an_attached_region_reaches_no_other_kind_of_window(domains: &str) {
    assert_refused(domains, 0, |job, target, memory| {
        job.ranks[target].window(memory.slice(0, 128));
        job.ranks[target].attach(memory.slice(128, 128)).handle()
    });
}

fn the_handle_of_an_attached_region_reaches_another_attached_one(domains: &str) {
    let (source, job) = (Memory::random(1 << 16, 8), Job::new(domains, 2));
    let (memory, other) = (Memory::zeroed(1 << 16), Memory::zeroed(64));
    job.ranks[1].attach(memory.all());
    let wrong = job.ranks[1].attach(other.all()).handle();
    job.operate(1, put(source.all()), &wrong, memory.address(0)).unwrap();
    assert!(memory.all().to_vec() == source.all().to_vec());
}

fn the_handle_of_a_detached_region_reaches_only_what_is_still_attached(domains: &str) {
    let detach_one_of_two = |job: &Job, target: usize, memory: &Memory| {
        let (owner, first) = (&job.ranks[target], job.ranks[target].attach(memory.slice(0, 192)));
        let stale = first.handle();
        owner.attach(memory.slice(128, 128));
        owner.engine.deregister(first);
        stale
    };
    assert_refused(domains, 120, detach_one_of_two);

    let (memory, local, job) = (Memory::random(256, 9), Memory::zeroed(64), Job::new(domains, 2));
    let stale = detach_one_of_two(&job, 1, &memory);
    job.operate(1, get(local.all()), &stale, memory.address(128)).unwrap();
    assert_eq!(local.all().to_vec(), memory.slice(128, 64).to_vec());
}

fn an_access_with_a_widened_handle_is_refused_by_the_target(domains: &str) {
    for offset in [63, 121] {
        assert_refused(domains, offset, |job, target, memory| Handle {
            base: 0,
            len: u64::MAX,
            ..job.ranks[target].window(memory.slice(64, 64)).handle()
        });
    }
}

fn an_access_to_a_withdrawn_registration_misses_its_successor(domains: &str) {
    assert_refused(domains, 0, |job, target, memory| {
        let (owner, window) = (&job.ranks[target], job.ranks[target].window(memory.all()));
        let stale = window.handle();
        owner.engine.deregister(window);
        owner.window(memory.all());
        stale
    });
}

fn a_large_put_into_a_withdrawn_registration_writes_nothing(domains: &str) {
    const LEN: usize = 1 << 20;
    let (source, memory, job) = (Memory::random(LEN, 7), Memory::zeroed(LEN), Job::new(domains, 2));
    let window = job.ranks[1].window(memory.all());
    let stale = window.handle();
    job.operate(1, get(source.slice(0, 8)), &stale, memory.address(0)).unwrap();
    job.ranks[1].engine.deregister(window);
    let outcome = job.operate(1, put(source.all()), &stale, memory.address(0));
    assert!(memory.to_vec() == vec![0; LEN], "the put was written, and ended with {outcome:?}");
    assert!(matches!(outcome, Err(Error::OutOfRange { .. })), "{outcome:?}");
}

fn a_message_that_is_exposed_for_reading_cannot_be_written(domains: &str) {
    let (message, local, job) =
        (Memory::random(1 << 20, 8), Memory::zeroed(8), Job::new(domains, 2));
    let (owner, before) = (&job.ranks[1], message.to_vec());
    let exposed = owner.register(Exposed::SendBuffer(message.all().read_only(), &owner.peer(0)));
    assert_eq!(
        exposed.is_none(),
        domains == "posix",
        "only frames carry messages over posix alone"
    );
    if let Some(exposed) = exposed {
        job.operate(1, get(local.all()), &exposed.handle(), message.address(0)).unwrap();
        assert_eq!(local.to_vec(), before[..8]);
        let outcome = job.operate(1, put(local.all()), &exposed.handle(), message.address(8));
        assert!(matches!(outcome, Err(Error::OutOfRange { .. })), "{outcome:?}");
        assert!(message.to_vec() == before);
    }
}
