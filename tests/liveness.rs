//! When a TCP peer counts as lost, on a model of the kernel's retries.

use btl_uct::proto::liveness::{Liveness, Sample};
use std::time::Duration;

const STEP: Duration = Duration::from_millis(50);
const FIRST_RETRY: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(120);

/// When the peer is declared lost, if the network is gone for the first `outage`.
fn verdict(outage: Duration, timeout: Duration) -> Option<Duration> {
    let (mut liveness, mut retries, mut next) = (Liveness::default(), 0, FIRST_RETRY);
    for now in (0..).map(|step| STEP * step) {
        if now >= next {
            if now >= outage {
                break;
            }
            retries += 1;
            next = now + LONGEST_RETRY.min(FIRST_RETRY * (1 << retries));
        }
        if liveness.is_lost(
            now,
            Sample { retries, since_acknowledgement: now, acknowledged: None },
            timeout,
        ) {
            return Some(now);
        }
    }
    None
}

#[test]
fn an_outage_within_the_timeout_is_survived_and_a_lasting_one_is_an_error_within_two() {
    for timeout in (1..=300).map(Duration::from_secs) {
        assert_eq!(verdict(timeout, timeout), None);
        let lost = verdict(Duration::MAX, timeout).unwrap();
        assert!(
            timeout < lost && lost <= 2 * timeout + Duration::from_secs(3),
            "{lost:?} for {timeout:?}"
        );
    }
}

#[test]
fn a_peer_whose_kernel_answers_each_probe_is_never_lost_however_seldom_it_is_probed() {
    for period in [1, 5, 120].map(Duration::from_secs) {
        let mut liveness = Liveness::default();
        // Each look comes just as a probe is on its way.
        for now in (1..100).map(|probe| period * probe) {
            let sample =
                Sample { retries: 1, since_acknowledgement: period - STEP, acknowledged: None };
            assert!(!liveness.is_lost(now, sample, Duration::from_secs(1)));
        }
    }
}

#[test]
fn a_peer_that_sends_but_cannot_hear_is_lost() {
    let lost_at = |acknowledged: fn(u32) -> u64| {
        let mut liveness = Liveness::default();
        (1..20).find(|&second| {
            let sample = Sample {
                retries: second,
                since_acknowledgement: STEP,
                acknowledged: Some(acknowledged(second)),
            };
            liveness.is_lost(Duration::from_secs(second.into()), sample, Duration::from_secs(4))
        })
    };
    assert_eq!((lost_at(|_| 100), lost_at(u64::from)), (Some(8), None));
}
