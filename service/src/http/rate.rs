//! A limit on the rate of requests, for each of any number of callers.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// Beyond this many callers who are all in debt, a new one is refused.
const MOST_CALLERS: usize = 65_536;

pub struct Limiter<K> {
    interval: Duration,
    burst: u32,
    /// When each caller will have paid off the requests that it has made.
    clear_at: Mutex<HashMap<K, Instant>>,
}

impl<K: Eq + Hash> Limiter<K> {
    /// One request in each `interval`, and `burst` at once.
    pub fn new(interval: Duration, burst: u32) -> Self {
        Limiter { interval, burst, clear_at: Mutex::default() }
    }

    pub fn admits(&self, caller: K, now: Instant) -> bool {
        let mut all = self.clear_at.lock().unwrap_or_else(PoisonError::into_inner);
        if !all.contains_key(&caller) && all.len() >= all.capacity().min(MOST_CALLERS) {
            all.retain(|_, at| *at > now);
            if all.len() >= MOST_CALLERS {
                return false;
            }
        }
        let at = all.entry(caller).or_insert(now);
        let next = (*at).max(now) + self.interval;
        let fits = next - now <= self.interval.saturating_mul(self.burst);
        *at = if fits { next } else { *at };
        fits
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_caller_has_its_burst_and_then_its_rate_and_a_refusal_costs_nothing() {
        let (limiter, start) = (Limiter::new(Duration::from_millis(100), 3), Instant::now());
        let admitted =
            |caller, ms| (0..10).filter(|_| limiter.admits(caller, start + Duration::from_millis(ms))).count();
        assert_eq!([admitted(1, 0), admitted(2, 0), admitted(1, 99), admitted(1, 250)], [3, 3, 0, 2]);
        assert_eq!(admitted(1, 60_000), 3);
    }

    #[test]
    fn callers_who_have_paid_off_make_room() {
        let (limiter, start) = (Limiter::new(Duration::from_secs(1), 1), Instant::now());
        assert!((0..MOST_CALLERS).all(|caller| limiter.admits(caller, start)));
        assert!(!limiter.admits(MOST_CALLERS, start));
        assert!(limiter.admits(MOST_CALLERS, start + Duration::from_secs(1)));
    }
}
