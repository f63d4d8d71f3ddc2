//! The arrivals of a server's requests. They depend only on the traffic, so every run of a scenario has the same ones.

use super::random::Random;
use super::scenario::Traffic;

/// A fifth of the seconds of bursty traffic have this rate, and the others have the rate that keeps the mean.
const BURST_RATE: f64 = 3.0;
const BURST_SHARE: f64 = 0.2;
const CALM_RATE: f64 = (1.0 - BURST_RATE * BURST_SHARE) / (1.0 - BURST_SHARE);

pub(super) struct Arrivals {
    traffic: Traffic,
    second: f64,
    rate: f64,
    at: f64,
    random: Random,
}

impl Arrivals {
    pub fn new(traffic: &Traffic, from: f64) -> Arrivals {
        let second = from.ceil();
        let mut random = Random::new(traffic.seed, second as u64);
        let burst = match traffic.is_bursty {
            true if random.chance(BURST_SHARE) => BURST_RATE,
            true => CALM_RATE,
            false => 1.0,
        };
        let level = traffic.levels[(second / Traffic::LEVEL_SECONDS) as usize % traffic.levels.len()];
        let rate = traffic.requests_per_second * level * burst;
        Arrivals { traffic: traffic.clone(), second, rate, at: second, random }
    }

    /// Returns when the next request arrives and its relative size, unless none does before `end`.
    pub fn next_before(&mut self, end: f64) -> Option<(f64, f64)> {
        while self.second < end {
            self.at += self.random.exponential() / self.rate;
            if self.at < self.second + 1.0 {
                return Some((self.at, 1.0 + self.traffic.size_spread * self.random.within(-1.0..1.0)));
            }
            *self = Arrivals::new(&self.traffic, self.second + 1.0);
        }
        None
    }
}
