//! How long to wait before the next attempt at something that has failed.

use std::time::Duration;

/// An exponential back-off. The wait doubles after each failure in a row, up to a maximum.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    /// The wait after the first failure.
    pub first: Duration,
    /// The longest wait. It is taken as `first` if it is shorter than that.
    pub max: Duration,
    /// The largest fraction, from 0 to 1, that is taken off a wait at random, so that a fleet's nodes do not all
    /// retry at the same instant.
    pub jitter: f64,
}

impl Backoff {
    /// Returns the wait after a failure that followed `earlier_failures` others in a row.
    pub fn delay(&self, earlier_failures: u32) -> Duration {
        let doubled = self.first.saturating_mul(2u32.saturating_pow(earlier_failures));
        let capped = doubled.min(self.max.max(self.first));
        let random_fraction = f64::from(uuid::Uuid::new_v4().as_bytes()[0]) / 256.0;
        capped.mul_f64(1.0 - self.jitter * random_fraction)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    const STEADY: Backoff = Backoff { first: Duration::from_secs(1), max: Duration::from_secs(5), jitter: 0.0 };

    #[test]
    fn the_wait_doubles_up_to_the_maximum() {
        let seconds = [0, 1, 2, 3, u32::MAX].map(|failures| STEADY.delay(failures).as_secs_f64());
        assert_eq!(seconds, [1.0, 2.0, 4.0, 5.0, 5.0]);
    }

    #[test]
    fn a_maximum_below_the_first_wait_does_not_shorten_it() {
        let backoff = Backoff { max: Duration::from_millis(10), ..STEADY };
        assert_eq!(backoff.delay(3), Duration::from_secs(1));
    }

    #[test]
    fn jitter_only_shortens_the_wait_and_by_no_more_than_its_fraction() {
        let backoff = Backoff { jitter: 0.25, ..STEADY };
        let waits: BTreeSet<Duration> = (0..1_000).map(|_| backoff.delay(2)).collect();
        let allowed = Duration::from_secs(3)..=Duration::from_secs(4);
        assert!(waits.len() > 100 && waits.iter().all(|wait| allowed.contains(wait)), "{waits:?}");
    }
}
