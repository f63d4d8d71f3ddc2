//! The `shares` of a `[[funding]]` entry, by which cost centres divide a tenant's charges.

use std::collections::BTreeMap;

use rust_decimal::Decimal;

use crate::money::unquoted;
use crate::tenant::entry::check_name;

const MAX_COST_CENTRES: usize = 100;
const MAX_WEIGHT: u32 = 1_000_000_000;
const MAX_PLACES: u32 = 4;

/// One cost centre's part in a tenant's charges.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Share {
    pub cost_centre: String,
    /// The centre pays this weight over the sum of all the weights. It is above zero.
    pub weight: Decimal,
}

impl Share {
    /// Returns the share of a cost centre that pays everything.
    pub(crate) fn whole(cost_centre: String) -> Share {
        Share { cost_centre, weight: Decimal::ONE_HUNDRED }
    }
}

/// Checks the shares as they are written. They are plain weights, or else percentages that add up to 100.
pub(super) fn resolve(written: &BTreeMap<String, toml::Value>) -> Result<Vec<Share>, String> {
    if written.len() > MAX_COST_CENTRES {
        return Err(format!("a tenant's charges can be split over at most {MAX_COST_CENTRES} cost centres"));
    }
    let mut shares = Vec::new();
    let mut percentages = 0;
    for (cost_centre, value) in written {
        check_name(cost_centre, "cost centre")?;
        if value.is_table() {
            return Err(format!(
                "the share of {cost_centre:?} is a table; put a cost centre whose name has a dot in quotes"
            ));
        }
        let text = unquoted(value.clone());
        let percentage = text.trim().strip_suffix('%');
        percentages += usize::from(percentage.is_some());
        let weight = parse_weight(percentage.unwrap_or(&text)).ok_or_else(|| {
            format!(
                "the share of {cost_centre:?} is {text}, and must be a number from 0 to {MAX_WEIGHT} with up to \
                 {MAX_PLACES} decimal places"
            )
        })?;
        if !weight.is_zero() {
            shares.push(Share { cost_centre: cost_centre.clone(), weight });
        }
    }

    let sum: Decimal = shares.iter().map(|share| share.weight).sum();
    if shares.is_empty() {
        Err("these shares name nobody who pays; write them as shares = { \"4711\" = 60, \"4712\" = 40 }".to_owned())
    } else if percentages != 0 && percentages != written.len() {
        Err("some of these shares are percentages and some are not; write them all in one way".to_owned())
    } else if percentages != 0 && sum != Decimal::ONE_HUNDRED {
        Err(format!("these shares add up to {sum}%, and percentages must add up to 100%"))
    } else {
        Ok(shares)
    }
}

fn parse_weight(text: &str) -> Option<Decimal> {
    let weight = Decimal::from_str_exact(text.trim()).ok()?.normalize();
    ((Decimal::ZERO..=MAX_WEIGHT.into()).contains(&weight) && weight.scale() <= MAX_PLACES).then_some(weight)
}
