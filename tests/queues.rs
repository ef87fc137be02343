//! The queues of matching, against lists that are searched from their start.

#[path = "support/allocator.rs"]
mod allocator;

use btl_uct::matching::queues::{Posted, Unexpected};
use btl_uct::matching::{ANY, Pattern};
use fastrand::Rng;

fn matches(receive: Pattern, message: Pattern) -> bool {
    (receive.source() == ANY || receive.source() == message.source())
        && (receive.tag() == message.tag() || (receive.tag() == ANY && message.tag() >= 0))
}

fn take(
    list: &mut Vec<(Pattern, u32)>,
    is_it: impl Fn(&(Pattern, u32)) -> bool,
) -> Option<(Pattern, u32)> {
    Some(list.remove(list.iter().position(is_it)?))
}

/// Some tags are a collective's, which are negative.
fn envelope(rng: &mut Rng, (sources, tags): (i32, i32)) -> Pattern {
    let tag = rng.i32(0..tags);
    Pattern::new(
        rng.i32(0..sources),
        if rng.u8(..8) == 0 { [-2, -i32::MAX][tag as usize % 2] } else { tag },
    )
}

#[test]
fn every_match_is_the_oldest() {
    for seed in 0..60 {
        let rng = &mut Rng::with_seed(seed);
        let (spread, wild) = ((1 << rng.u8(..6), 1 << rng.u8(..10)), [0, 5, 50][seed as usize % 3]);
        let (mut posted, mut unexpected) = (Posted::default(), Unexpected::default());
        let (mut receives, mut messages, mut arriving) = (Vec::new(), Vec::new(), 0);
        for number in 0..4000 {
            // Each queue gets to be deep.
            if number % 500 == 0 {
                arriving = rng.u8(5..95);
            }
            let exact = envelope(rng, spread);
            let mut or_any = |value| if rng.u8(..100) < wild { ANY } else { value };
            let pattern = Pattern::new(or_any(exact.source()), or_any(exact.tag()));
            if rng.u8(..100) < arriving {
                let expected = take(&mut receives, |&(receive, _)| matches(receive, exact));
                assert_eq!(posted.take(exact), expected.map(|found| found.1), "seed {seed}");
                if expected.is_none() {
                    unexpected.push(exact, number);
                    messages.push((exact, number));
                }
            } else if rng.u8(..10) == 0 && !receives.is_empty() {
                let (pattern, it) = receives.remove(rng.usize(..receives.len()));
                assert_eq!(posted.cancel(pattern, |&other| other == it), Some(it), "seed {seed}");
                assert_eq!(posted.cancel(pattern, |&other| other == it), None, "seed {seed}");
            } else {
                let expected = take(&mut messages, |&(message, _)| matches(pattern, message));
                assert_eq!(
                    unexpected.peek(pattern).map(|(at, &it)| (at, it)),
                    expected,
                    "seed {seed}"
                );
                assert_eq!(unexpected.take(pattern), expected, "seed {seed}");
                if expected.is_none() {
                    posted.push(pattern, number);
                    receives.push((pattern, number));
                }
            }
            assert_eq!(
                (posted.is_empty(), unexpected.is_empty()),
                (receives.is_empty(), messages.is_empty())
            );
        }
    }
}

#[test]
fn a_flood_gives_its_memory_back() {
    let mut unexpected = Unexpected::default();
    let usage = allocator::usage_of(|| {
        (0..100_000).for_each(|tag| unexpected.push(Pattern::new(0, tag), ()));
        (0..100_000).rev().for_each(|tag| _ = unexpected.take(Pattern::new(ANY, tag)).unwrap());
    });
    assert!(usage.allocations > 0 && usage.bytes == 0, "{usage:?}");
}
