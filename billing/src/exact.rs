//! Exact arithmetic for money and GPU time.
//!
//! The ledger keeps quantities as whole numbers of very small units, such as part-milliseconds for GPU time, of which
//! one device has 5,040,000 in each millisecond. Products are taken in 256 bits and divided last, so that each figure
//! of a statement is rounded only once.

use std::cmp::Reverse;
use std::ops::Add;

use arrow_buffer::i256;
use gpuledger_model::config::RateUnit;
use gpuledger_model::time::HOUR_MS;
use gpuledger_model::units::{PART_MS_PER_GPU_HOUR, PART_MS_PER_GPU_SECOND};
use rust_decimal::Decimal;

/// The decimal places of GPU-hours and of other billed quantities.
pub const QUANTITY_PLACES: u32 = 6;
/// The decimal places of GPU-seconds.
pub const SECOND_PLACES: u32 = 3;
/// The decimal places of a price, which is kept in billionths.
pub const PRICE_PLACES: u32 = 9;

const KIB_PER_GIB: i128 = 1 << 20;
const MILLIJOULES_PER_KWH: i128 = 3_600_000_000;

fn product(factors: &[i128]) -> i256 {
    factors.iter().fold(i256::ONE, |product, &factor| product * i256::from_i128(factor))
}

/// Divides the product of `factors` by the product of `divisors`, and rounds a half up.
///
/// None of the numbers may be negative. A division by zero gives zero.
pub fn ratio(factors: &[i128], divisors: &[i128]) -> i128 {
    let divisor = product(divisors);
    let half = divisor >> 1_u8;
    let rounded = (product(factors) + half).checked_div(divisor).unwrap_or_default();
    rounded.to_i128().unwrap_or(i128::MAX)
}

/// Splits `total` in proportion to `weights`, by the largest remainder method, so that the shares add up to it.
///
/// A tie goes to the earlier weight. If all the weights are zero, so are all the shares.
pub fn apportion(total: i128, weights: &[i128]) -> Vec<i128> {
    let total_weight = i256::from_i128(weights.iter().sum());
    if total_weight == i256::ZERO {
        return vec![0; weights.len()];
    }
    let weighted = |weight: i128| product(&[total, weight]);
    let mut shares: Vec<i128> = weights.iter().map(|&weight| (weighted(weight) / total_weight).as_i128()).collect();

    let left_over = total - shares.iter().sum::<i128>();
    if left_over > 0 {
        let mut by_remainder: Vec<usize> = (0..weights.len()).collect();
        by_remainder.sort_by_cached_key(|&index| Reverse(weighted(weights[index]) % total_weight));
        for &index in by_remainder.iter().take(left_over as usize) {
            shares[index] += 1;
        }
    }
    shares
}

/// Splits a figure with `places` decimal places as [`apportion`] does. A negative one is split as its opposite is, so
/// that taking a charge back takes back exactly its parts.
pub fn apportion_decimal(total: Decimal, places: u32, weights: &[Decimal]) -> Vec<Decimal> {
    let weight_places = weights.iter().map(Decimal::scale).max().unwrap_or(0);
    let weights: Vec<i128> = weights.iter().map(|&weight| with_places(weight, weight_places).mantissa()).collect();
    let total = with_places(total, places).mantissa();
    let shares = apportion(total.abs(), &weights);
    shares.into_iter().map(|share| Decimal::from_i128_with_scale(share * total.signum(), places)).collect()
}

/// Returns how many of the ledger's units (part-milliseconds, KiB-milliseconds or millijoules) make one of `unit`.
pub fn ledger_units_per(unit: RateUnit) -> i128 {
    match unit {
        RateUnit::GpuHour | RateUnit::InstanceHour => PART_MS_PER_GPU_HOUR.into(),
        RateUnit::GibHour => i128::from(HOUR_MS) * KIB_PER_GIB,
        RateUnit::Kwh => MILLIJOULES_PER_KWH,
    }
}

/// Divides `amount` by `divisor` to `places` decimal places, and rounds a half away from zero.
pub fn quotient(amount: i128, divisor: i128, places: u32) -> Decimal {
    let rounded = ratio(&[amount.abs(), 10_i128.pow(places)], &[divisor]) * amount.signum();
    Decimal::try_from_i128_with_scale(rounded, places).unwrap_or(Decimal::MAX)
}

/// Converts an amount in the ledger's units to `unit`, with six decimal places.
pub fn quantity(amount: i128, unit: RateUnit) -> Decimal {
    quotient(amount, ledger_units_per(unit), QUANTITY_PLACES)
}

/// Converts part-milliseconds to GPU-hours, with six decimal places.
pub fn gpu_hours(part_ms: i128) -> Decimal {
    quantity(part_ms, RateUnit::GpuHour)
}

/// Converts part-milliseconds to GPU-seconds, with three decimal places.
pub fn gpu_seconds(part_ms: i128) -> Decimal {
    quotient(part_ms, PART_MS_PER_GPU_SECOND.into(), SECOND_PLACES)
}

/// Adds up the values that are known, and returns `None` if none is.
pub fn known_sum<T: Add<Output = T>>(values: impl IntoIterator<Item = Option<T>>) -> Option<T> {
    values.into_iter().flatten().reduce(Add::add)
}

/// Gives a sum exactly `places` decimal places. A `Decimal` sum that comes to zero can lose its places or be negative.
pub fn with_places(sum: Decimal, places: u32) -> Decimal {
    let mut sum = if sum.is_zero() { Decimal::ZERO } else { sum };
    sum.rescale(places);
    sum
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn products_beyond_128_bits_are_exact() {
        let big = 10_i128.pow(30);
        assert_eq!(ratio(&[big, big, 5], &[big, big, 2]), 3);
        assert_eq!(ratio(&[big, big, 7], &[big, big, 3]), 2);
        assert_eq!(apportion(big + 1, &[big, big, 0]), [big / 2 + 1, big / 2, 0]);
        assert_eq!(apportion(100, &[1, 2, 4]), [14, 29, 57]);
    }
}
