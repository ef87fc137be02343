//! The choice between frames and cma follows their times, and costs little.

use btl_uct::proto::ways::{Way, Ways};

const LEN: usize = 100_000;

/// The mean time of `count` transfers, whose ways take `times`.
fn run(ways: &mut Ways, times: [u64; 2], count: u64) -> f64 {
    let transfer = |_| {
        let (way, is_timed) = ways.choose(LEN);
        if is_timed {
            ways.record(LEN.ilog2(), way, times[way as usize]);
        }
        times[way as usize]
    };
    (0..count).map(transfer).sum::<u64>() as f64 / count as f64
}

#[test]
fn trials_cost_under_two_percent() {
    for times in [[100, 101], [100, 150], [100, 1000], [150, 100], [1000, 100]] {
        let ways = &mut Ways::default();
        run(ways, times, 20);
        assert!(run(ways, times, 50_000) < 102.0, "{times:?}");
    }
}

#[test]
fn the_choice_follows_a_change_for_that_size_alone() {
    let ways = &mut Ways::default();
    run(ways, [100, 200], 1000);
    run(ways, [300, 200], 1100);
    assert!(run(ways, [300, 200], 1000) < 204.0);
    assert_eq!(ways.choose(2 * LEN), (Way::Copy, false));
}

#[test]
fn without_timings_few_transfers_take_the_other_way() {
    let ways = &mut Ways::default();
    assert!((0..10_000).filter(|_| ways.choose(LEN).0 == Way::Cma).count() < 200);
}
