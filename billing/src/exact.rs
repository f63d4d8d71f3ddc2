//! Arithmetic on whole numbers, which rounds once.

use arrow_buffer::i256;
use gpuledger_model::config::RateUnit;
use gpuledger_model::ids::Digest;
use gpuledger_model::time::HOUR_MS;
use gpuledger_model::units::{PART_MS_PER_GPU_HOUR, PART_MS_PER_GPU_SECOND};
use rust_decimal::Decimal;

fn product(factors: &[i128]) -> i256 {
    factors.iter().fold(i256::ONE, |product, &factor| product * i256::from_i128(factor))
}

/// The product of `factors` over that of `divisors`, with a half rounded up. None of them is negative.
pub fn ratio(factors: &[i128], divisors: &[i128]) -> i128 {
    let divisor = product(divisors);
    let rounded = (product(factors) + (divisor >> 1_u8)).checked_div(divisor).unwrap_or_default();
    rounded.to_i128().unwrap_or(i128::MAX)
}

/// Divides `total` by largest remainder. Ties go to the earlier weight, and where all are zero so are the pieces.
pub fn apportion(total: i128, weights: &[i128]) -> Vec<i128> {
    let sum = i256::from_i128(weights.iter().sum());
    if sum == i256::ZERO {
        return vec![0; weights.len()];
    }
    let exact = |weight: i128| product(&[total, weight]);
    let mut pieces: Vec<i128> = weights.iter().map(|&weight| (exact(weight) / sum).as_i128()).collect();
    let left = total - pieces.iter().sum::<i128>();
    if left > 0 {
        let mut order: Vec<usize> = (0..weights.len()).collect();
        order.sort_by_cached_key(|&index| std::cmp::Reverse(exact(weights[index]) % sum));
        order.iter().take(left as usize).for_each(|&index| pieces[index] += 1);
    }
    pieces
}

/// How many of the ledger's own units make one of `unit`.
pub fn size_of(unit: RateUnit) -> i128 {
    match unit {
        RateUnit::GpuHour | RateUnit::InstanceHour => PART_MS_PER_GPU_HOUR.into(),
        RateUnit::GibHour => i128::from(HOUR_MS) << 20,
        RateUnit::Kwh => 3_600_000_000,
    }
}

pub fn quotient(amount: i128, unit: i128, places: u32) -> Decimal {
    let rounded = ratio(&[amount.abs(), 10_i128.pow(places)], &[unit]) * amount.signum();
    Decimal::try_from_i128_with_scale(rounded, places).unwrap_or(Decimal::MAX)
}

/// To six decimal places.
pub fn quantity(amount: i128, unit: RateUnit) -> Decimal {
    quotient(amount, size_of(unit), 6)
}

/// To six decimal places.
pub fn gpu_hours(part_ms: i128) -> Decimal {
    quantity(part_ms, RateUnit::GpuHour)
}

pub fn gpu_seconds(part_ms: i128) -> Decimal {
    quotient(part_ms, PART_MS_PER_GPU_SECOND.into(), 3)
}

/// The sum of those that are known; `None` if none is.
pub fn known_sum<T: std::ops::Add<Output = T>>(values: impl IntoIterator<Item = Option<T>>) -> Option<T> {
    values.into_iter().flatten().reduce(|a, b| a + b)
}

/// Ledgers keep these, so the recipe is fixed. The letter keeps a spreadsheet from reading one as a number.
pub fn short_id(letter: char, identity: &serde_json::Value) -> String {
    format!("{letter}{}", &Digest::of(identity.to_string().as_bytes()).to_string()[..11])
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
