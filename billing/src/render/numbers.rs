//! Writes numbers for people to read.

use rust_decimal::{Decimal, RoundingStrategy};

/// Rounds a number to `places` decimal places, and separates its thousands with commas.
pub fn number(value: Decimal, places: u32) -> String {
    let mut rounded = value.round_dp_with_strategy(places, RoundingStrategy::MidpointAwayFromZero);
    rounded.rescale(places);
    let mut text = rounded.to_string();

    let sign_length = usize::from(value.is_sign_negative());
    let mut group_end = text.find('.').unwrap_or(text.len());
    while group_end > 3 + sign_length {
        group_end -= 3;
        text.insert(group_end, ',');
    }
    text
}
