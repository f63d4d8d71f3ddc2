//! A limit on the rate of requests, for each of any number of callers.
//!
//! This is the generic cell rate algorithm. Each admitted request puts its caller one interval into debt, and the debt
//! runs down with time. A request is refused if it would make the debt longer than a whole burst.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::threads::lock;

/// While this many callers are in debt, a new caller is refused.
const MAX_CALLERS: usize = 65_536;

/// A rate limit that is kept separately for each caller `K`.
pub struct RateLimiter<K> {
    interval: Duration,
    burst: u32,
    /// When each caller will have paid off the requests that it has made.
    paid_off_at: Mutex<HashMap<K, Instant>>,
}

impl<K: Eq + Hash> RateLimiter<K> {
    /// Allows one request in each `interval` on average, and `burst` requests at once.
    pub fn new(interval: Duration, burst: u32) -> Self {
        RateLimiter { interval, burst, paid_off_at: Mutex::default() }
    }

    /// Returns whether the request is allowed, and counts it if so.
    pub fn admits(&self, caller: K, now: Instant) -> bool {
        let mut callers = lock(&self.paid_off_at);
        if !callers.contains_key(&caller) && callers.len() >= callers.capacity().min(MAX_CALLERS) {
            callers.retain(|_, paid_off_at| *paid_off_at > now);
            if callers.len() >= MAX_CALLERS {
                return false;
            }
        }

        let paid_off_at = callers.entry(caller).or_insert(now);
        let with_this_request = (*paid_off_at).max(now) + self.interval;
        if with_this_request - now > self.interval.saturating_mul(self.burst) {
            return false;
        }
        *paid_off_at = with_this_request;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_caller_has_its_burst_and_then_its_rate_and_a_refusal_costs_nothing() {
        let limiter = RateLimiter::new(Duration::from_millis(100), 3);
        let start = Instant::now();
        let admitted =
            |caller, ms| (0..10).filter(|_| limiter.admits(caller, start + Duration::from_millis(ms))).count();
        assert_eq!([admitted(1, 0), admitted(2, 0), admitted(1, 99), admitted(1, 250)], [3, 3, 0, 2]);
        assert_eq!(admitted(1, 60_000), 3);
    }

    #[test]
    fn callers_who_have_paid_off_make_room() {
        let limiter = RateLimiter::new(Duration::from_secs(1), 1);
        let start = Instant::now();
        assert!((0..MAX_CALLERS).all(|caller| limiter.admits(caller, start)));
        assert!(!limiter.admits(MAX_CALLERS, start));
        assert!(limiter.admits(MAX_CALLERS, start + Duration::from_secs(1)));
    }
}
