//! Shares of a device, and the one method by which a total is divided.

use serde::{Deserialize, Serialize};

/// A share of one device. The whole divides evenly by 1 to 10, by 56 and by 10,000, so MIG slices,
/// small replica counts and four-digit fractions are exact.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(transparent)]
pub struct Parts(pub u64);

impl Parts {
    pub const DEVICE: Parts = Parts(5_040_000);

    /// Returns `ratio` of this share, to the nearest part.
    pub fn scaled(self, ratio: f64) -> Parts {
        Parts((self.0 as f64 * ratio).round() as u64)
    }
}

/// Parts × milliseconds in one GPU-second.
pub const PART_MS_PER_GPU_SECOND: u64 = Parts::DEVICE.0 * 1_000;
/// Parts × milliseconds in one GPU-hour.
pub const PART_MS_PER_GPU_HOUR: u64 = PART_MS_PER_GPU_SECOND * 3_600;
pub const MIB: u64 = 1 << 20;

/// Divides `total` in proportion to `weights` by largest remainder, so that the pieces add up to it
/// exactly. Ties go to the earlier weight. Weights that are all zero count as equal.
pub fn apportion(total: u64, weights: &[u64]) -> Vec<u64> {
    let sum: u128 = weights.iter().map(|&weight| u128::from(weight)).sum();
    if sum == 0 {
        return if weights.is_empty() { Vec::new() } else { apportion(total, &vec![1; weights.len()]) };
    }
    let exact = |index: usize| u128::from(total) * u128::from(weights[index]);
    let mut pieces: Vec<u64> = (0..weights.len()).map(|index| (exact(index) / sum) as u64).collect();
    let remainder = total - pieces.iter().sum::<u64>();
    if remainder > 0 {
        let mut order: Vec<usize> = (0..weights.len()).collect();
        order.sort_by_key(|&index| std::cmp::Reverse(exact(index) % sum));
        for &index in &order[..remainder as usize] {
            pieces[index] += 1;
        }
    }
    pieces
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_remainders_get_what_is_left() {
        for (total, weights, pieces) in [
            (10, vec![1, 1, 1], vec![4, 3, 3]),
            (100, vec![1, 2, 4], vec![14, 29, 57]),
            (7, vec![0, 5, 0], vec![0, 7, 0]),
            (5, vec![0, 0], vec![3, 2]),
            (u64::MAX, vec![u64::MAX, u64::MAX], vec![1 << 63, (1 << 63) - 1]),
            (3, vec![], vec![]),
        ] {
            assert_eq!(apportion(total, &weights), pieces, "{total} by {weights:?}");
        }
    }
}
