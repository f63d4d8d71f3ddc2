//! Divides a tenant's charges among its cost centres by their shares.
//!
//! All that a tenant is charged for one month under one payer is divided as one sum, by the largest remainder method.
//! Each line gets what its cost adds to the division of the running total. The parts then add up both to each line and
//! to each cost centre's part of the sum, however many lines there are.

use std::collections::BTreeMap;

use gpuledger_model::time::Month;
use rust_decimal::Decimal;

use crate::exact::{QUANTITY_PLACES, apportion_decimal, with_places};
use crate::statement::{Line, Payer, TenantTotal};

/// The charges that are divided as one sum.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SumKey {
    /// The month that they are for, which for a correction is the one that it corrects.
    month: Month,
    currency: String,
    payer: Payer,
}

/// Gives each cost centre its part of each line, and leaves out the payers that the tenant's own keys describe.
pub(super) fn divide_among_cost_centres(tenant: &mut TenantTotal, month: Month, currency: &str) {
    let usual_centres = tenant.cost_centre.as_slice();
    let is_usual = |payer: &mut Payer| {
        payer.from.is_none()
            && payer.until.is_none()
            && payer.ancestors == tenant.ancestors
            && payer.cost_centres.iter().map(|share| &share.name).eq(usual_centres)
    };

    let lines = tenant.lines.iter_mut().map(|line| (month, currency, line));
    let corrections = tenant.corrections.iter_mut();
    let corrections =
        corrections.map(|correction| (correction.corrects.month, correction.currency.as_str(), &mut correction.line));

    let mut running_totals: BTreeMap<SumKey, Decimal> = BTreeMap::new();
    for (month, currency, line) in lines.chain(corrections) {
        line.payer.take_if(is_usual);
        if let Some(payer) = &line.payer {
            let key = SumKey { month, currency: currency.to_owned(), payer: payer.without_figures() };
            divide_line(line, running_totals.entry(key).or_default());
        }
    }
}

fn divide_line(line: &mut Line, running_total: &mut Decimal) {
    let Some(payer) = &mut line.payer else { return };
    let weights: Vec<Decimal> = payer.cost_centres.iter().map(|share| share.share).collect();
    let cost = line.cost.unwrap_or_default();
    let places = cost.scale().max(running_total.scale());

    let before = apportion_decimal(*running_total, places, &weights);
    *running_total = with_places(*running_total + cost, places);
    let after = apportion_decimal(*running_total, places, &weights);
    let hours = apportion_decimal(line.gpu_hours, QUANTITY_PLACES, &weights);

    for (index, share) in payer.cost_centres.iter_mut().enumerate() {
        share.cost = line.cost.map(|_| with_places(after[index] - before[index], places));
        share.gpu_hours = hours[index];
    }
}
