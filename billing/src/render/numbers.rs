//! Writes numbers for people to read.

use rust_decimal::{Decimal, RoundingStrategy};

/// With thousands set apart by commas.
pub fn number(value: Decimal, places: u32) -> String {
    let mut rounded = value.round_dp_with_strategy(places, RoundingStrategy::MidpointAwayFromZero);
    rounded.rescale(places);
    let mut text = rounded.to_string();
    let mut at = text.find('.').unwrap_or(text.len());
    while at > 3 + usize::from(value.is_sign_negative()) {
        at -= 3;
        text.insert(at, ',');
    }
    text
}
