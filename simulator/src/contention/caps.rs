//! What MPS caps do to a pair of jobs. Nobody has published this for Gavel's pairs, so it is a model, fitted to
//! iGniter's measurements on a V100.

use rand::RngExt;
use rand_chacha::ChaCha8Rng;

/// A job's time for a unit of work when it is alone under a cap of so many percent: the least and the most measured.
const COSTS: [(f64, [f64; 2]); 5] =
    [(100.0, [1.0, 1.0]), (80.0, [1.01, 1.17]), (50.0, [1.19, 1.71]), (20.0, [1.73, 3.75]), (10.0, [3.1, 7.4])];

/// Where a job lies between those, from 0 to 1.
#[derive(Clone, Copy, Debug)]
pub struct Curve(pub f64);

/// The victim first.
#[derive(Clone, Copy, Debug)]
pub struct Pair {
    pub curves: [Curve; 2],
    /// Gavel's slowdowns of the two, with no caps.
    pub uncapped: [f64; 2],
    /// What caps that add up to 100% leave, over each job's cost alone.
    pub residue: f64,
    /// The part of the uncapped harm that is through memory bandwidth or caches, which no cap divides.
    pub undivided: f64,
}

impl Curve {
    pub fn cost(self, percent: f64) -> f64 {
        let at = |(percent, [least, most]): (f64, [f64; 2])| (percent.ln(), (least + self.0 * (most - least)).ln());
        let below = COSTS.iter().position(|own| own.0 < percent).unwrap_or(COSTS.len() - 1).max(1);
        let ((x0, y0), (x1, y1)) = (at(COSTS[below - 1]), at(COSTS[below]));
        (y0 + (y1 - y0) * (percent.max(1.0).ln() - x0) / (x1 - x0)).exp()
    }
}

impl Pair {
    pub(super) fn draw(victim: Curve, uncapped: [f64; 2], random: &mut ChaCha8Rng) -> Pair {
        let undivided = if random.random_bool(0.25) { random.random_range(0.3..1.0) } else { 0.0 };
        Pair { curves: [victim, Curve(random.random())], uncapped, residue: random.random_range(1.05..1.16), undivided }
    }

    /// Each one's time for a unit of work, over what that is alone with no cap.
    pub fn slowdowns(&self, caps: [f64; 2]) -> [f64; 2] {
        [0, 1].map(|own| {
            let (curve, cap, left) = (self.curves[own], caps[own], 100.0 - caps[1 - own]);
            let residue = self.residue.min(self.uncapped[own]);
            // It does at least as well as on the threads that the other cannot have, and otherwise contends as before.
            let walled_off = curve.cost(cap.min(left)) * residue + self.undivided * (self.uncapped[own] - 1.0);
            let contending = curve.cost(cap) * self.uncapped[own];
            if left > 0.0 { walled_off.min(contending) } else { contending }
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
            [100.0, 80.0, 50.0, 20.0, 10.0].map(|own| hundredths(Curve(1.0).cost(own))),
            [100.0, 117.0, 171.0, 375.0, 740.0]
        );
        let pair = Pair { curves: [Curve(0.0); 2], uncapped: [2.0, 1.5], residue: 1.1, undivided: 0.0 };
        assert_eq!(pair.slowdowns([100.0, 100.0]), [2.0, 1.5]);
        assert_eq!(pair.slowdowns([50.0, 50.0]).map(hundredths), [131.0, 131.0]);
        assert_eq!(pair.slowdowns([100.0, 20.0]).map(hundredths), [111.0, 260.0]);
        assert_eq!(Pair { undivided: 1.0, ..pair }.slowdowns([100.0, 10.0])[0], 2.0);
    }
}
