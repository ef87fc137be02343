//! Decides from the kernel's view of a TCP connection that its peer is lost.
//!
//! `TCP_USER_TIMEOUT` cannot do that: it also fires on a full window, and so drops a receiver that only
//! computes. The kernel doubles its wait between retries, so the network may be back long before the next.
//! A peer is therefore lost only once a retry that was sent *after* the timeout has gone unanswered too.

use std::time::Duration;

/// How long the last retry gets for its answer. It covers a new address resolution.
const LAST_WAIT: Duration = Duration::from_secs(2);

/// What `TCP_INFO` says.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    /// Retransmissions and probes since the last acknowledgement.
    pub retries: u32,
    pub since_acknowledgement: Duration,
    /// While bytes are being sent again, how many have been acknowledged in all. Only more of those are then
    /// an answer: if one direction still works, the peer's own retries count as acknowledgements too.
    pub acknowledged: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Liveness(Option<Silence>);

#[derive(Clone, Copy, Debug)]
struct Silence {
    since: Duration,
    acknowledged: Option<u64>,
    /// The retries that had been sent when the timeout passed.
    retries_in_time: Option<u32>,
    /// When one more was seen.
    last_retry: Option<Duration>,
}

impl Liveness {
    /// For how long retries have gone unanswered. `now` may run a little backwards, when threads take turns.
    pub fn silence(&mut self, now: Duration, sample: Sample) -> Option<Duration> {
        self.0.take_if(|silence| {
            let is_stuck =
                sample.acknowledged.is_some() && sample.acknowledged == silence.acknowledged;
            sample.retries == 0
                || (!is_stuck && sample.since_acknowledgement < now.saturating_sub(silence.since))
        });
        let new = Silence {
            since: now,
            acknowledged: sample.acknowledged,
            retries_in_time: None,
            last_retry: None,
        };
        (sample.retries > 0).then(|| now.saturating_sub(self.0.get_or_insert(new).since))
    }

    pub fn is_lost(&mut self, now: Duration, sample: Sample, timeout: Duration) -> bool {
        let (Some(length), Some(silence)) = (self.silence(now, sample), &mut self.0) else {
            return false;
        };
        length >= timeout
            && sample.retries > *silence.retries_in_time.get_or_insert(sample.retries)
            && now.saturating_sub(*silence.last_retry.get_or_insert(now)) >= LAST_WAIT
    }
}
