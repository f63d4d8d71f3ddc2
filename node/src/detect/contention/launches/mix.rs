//! Tells whether two windows ran the same mix of kernels.

/// Two mixes are the same below this squared Hellinger distance. It is about what a fiftieth of other kernels adds.
const MAX_DISTANCE: f64 = 0.008;
/// Few launches differ by chance, so this many times the distance that chance gives is allowed too.
const CHANCE_FACTOR: f64 = 3.0;
/// However few the launches are, mixes that are this far apart differ.
const DISTINCT_DISTANCE: f64 = 0.2;

/// Launches, counted by a hash of their kernel and grid.
#[derive(Clone, Debug)]
pub(super) struct Mix(Box<[f32; 256]>);

impl Default for Mix {
    fn default() -> Mix {
        Mix(Box::new([0.0; 256]))
    }
}

impl Mix {
    pub fn add(&mut self, buckets: &[(u8, u64)]) {
        for &(bucket, launches) in buckets {
            self.0[usize::from(bucket)] += launches as f32;
        }
    }

    fn total(&self) -> f64 {
        self.0.iter().map(|&launches| f64::from(launches)).sum()
    }

    /// Returns whether the two have the same kernels in the same proportions. An empty mix is like no other.
    pub fn is_like(&self, other: &Mix) -> bool {
        let totals = [self.total(), other.total()];
        if totals.contains(&0.0) {
            return false;
        }
        let pairs = || self.0.iter().zip(other.0.iter()).map(|(&ours, &theirs)| [ours, theirs].map(f64::from));
        let overlap: f64 = pairs().map(|[ours, theirs]| (ours * theirs).sqrt()).sum();
        let distance = 1.0 - overlap / (totals[0] * totals[1]).sqrt();

        let buckets = pairs().filter(|[ours, theirs]| ours + theirs > 0.0).count() as f64;
        let by_chance = (buckets - 1.0) / 8.0 * (1.0 / totals[0] + 1.0 / totals[1]);
        distance < (MAX_DISTANCE + CHANCE_FACTOR * by_chance).min(DISTINCT_DISTANCE)
    }
}
