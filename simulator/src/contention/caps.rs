//! What MPS caps do to a pair of jobs. Nobody has published this for Gavel's pairs, so it is a model, fitted to
//! iGniter's measurements on a V100.

use rand::RngExt;
use rand_chacha::ChaCha8Rng;

/// What a cap costs a job that runs alone. Each row has a cap in percent, and the lowest and the highest measured time
/// for a unit of work under it, relative to the time with no cap.
const COSTS: [(f64, [f64; 2]); 5] =
    [(100.0, [1.0, 1.0]), (80.0, [1.01, 1.17]), (50.0, [1.19, 1.71]), (20.0, [1.73, 3.75]), (10.0, [3.1, 7.4])];

/// How sensitive a job is to a cap, from 0 (the lowest measured costs) to 1 (the highest).
#[derive(Clone, Copy, Debug)]
pub struct Curve(pub f64);

/// Two jobs that share a GPU. In each array the victim comes first.
#[derive(Clone, Copy, Debug)]
pub struct Pair {
    pub curves: [Curve; 2],
    /// The slowdowns that Gavel measured for the two jobs, with no caps.
    pub uncapped: [f64; 2],
    /// The slowdown that remains when the caps add up to 100%, on top of what each cap costs its job.
    pub residue: f64,
    /// The fraction of the uncapped harm that comes through memory bandwidth or caches, which no cap divides.
    pub undivided: f64,
}

impl Curve {
    /// Returns the job's slowdown when it runs alone under a cap. The table is interpolated on logarithmic axes.
    pub fn cost(self, percent: f64) -> f64 {
        let log_point =
            |(cap, [lowest, highest]): (f64, [f64; 2])| (cap.ln(), (lowest + self.0 * (highest - lowest)).ln());
        let row_below = COSTS.iter().position(|&(cap, _)| cap < percent).unwrap_or(COSTS.len() - 1).max(1);
        let (x0, y0) = log_point(COSTS[row_below - 1]);
        let (x1, y1) = log_point(COSTS[row_below]);
        (y0 + (y1 - y0) * (percent.max(1.0).ln() - x0) / (x1 - x0)).exp()
    }
}

impl Pair {
    pub(super) fn draw(victim: Curve, uncapped: [f64; 2], random: &mut ChaCha8Rng) -> Pair {
        let undivided = if random.random_bool(0.25) { random.random_range(0.3..1.0) } else { 0.0 };
        Pair { curves: [victim, Curve(random.random())], uncapped, residue: random.random_range(1.05..1.16), undivided }
    }

    /// Returns each job's time for a unit of work under `caps`, relative to its time alone with no cap.
    pub fn slowdowns(&self, caps: [f64; 2]) -> [f64; 2] {
        [0, 1].map(|job| {
            let curve = self.curves[job];
            let uncapped = self.uncapped[job];
            let contending = curve.cost(caps[job]) * uncapped;

            // A job does at least as well as it would on just the threads that the other job cannot have.
            let reserved_percent = 100.0 - caps[1 - job];
            let residue = self.residue.min(uncapped);
            let isolated = curve.cost(caps[job].min(reserved_percent)) * residue + self.undivided * (uncapped - 1.0);
            if reserved_percent > 0.0 { isolated.min(contending) } else { contending }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cap_costs_what_was_measured_and_does_not_divide_bandwidth() {
        let hundredths = |value: f64| (value * 100.0).round();
        assert_eq!(
            [100.0, 80.0, 50.0, 20.0, 10.0].map(|percent| hundredths(Curve(1.0).cost(percent))),
            [100.0, 117.0, 171.0, 375.0, 740.0]
        );
        let pair = Pair { curves: [Curve(0.0); 2], uncapped: [2.0, 1.5], residue: 1.1, undivided: 0.0 };
        assert_eq!(pair.slowdowns([100.0, 100.0]), [2.0, 1.5]);
        assert_eq!(pair.slowdowns([50.0, 50.0]).map(hundredths), [131.0, 131.0]);
        assert_eq!(pair.slowdowns([100.0, 20.0]).map(hundredths), [111.0, 260.0]);
        assert_eq!(Pair { undivided: 1.0, ..pair }.slowdowns([100.0, 10.0])[0], 2.0);
    }
}
