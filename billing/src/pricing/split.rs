//! Divides a tenant's charges among its cost centres by their shares.
//!
//! All that a tenant is charged for one month under one payer is divided as one sum, by the largest remainder method.
//! Each line is then divided in proportion to what the cost centres have still to bear of that sum. The parts so add up
//! both to each line and to each cost centre's part of the sum, and no part of a charge is negative.

use std::collections::BTreeMap;

use gpuledger_model::time::Month;
use rust_decimal::Decimal;

use crate::exact::{QUANTITY_PLACES, apportion_decimal};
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

    let mut lines_by_sum: BTreeMap<SumKey, Vec<&mut Line>> = BTreeMap::new();
    for (month, currency, line) in lines.chain(corrections) {
        line.payer.take_if(is_usual);
        if let Some(payer) = line.payer.as_ref().map(Payer::without_figures) {
            lines_by_sum.entry(SumKey { month, currency: currency.to_owned(), payer }).or_default().push(line);
        }
    }
    for (key, lines) in lines_by_sum {
        let shares: Vec<Decimal> = key.payer.cost_centres.iter().map(|centre| centre.share).collect();
        divide_sum(lines, &shares);
    }
}

/// Divides the lines of one sum among the cost centres that have these `shares`.
fn divide_sum(mut lines: Vec<&mut Line>, shares: &[Decimal]) {
    let sum: Decimal = lines.iter().filter_map(|line| line.cost).sum();
    let places = lines.iter().filter_map(|line| line.cost).map(|cost| cost.scale()).max().unwrap_or(0);
    let mut remaining = apportion_decimal(sum, places, shares);

    // Lines that go against the sum, such as a credit, come first and go by the shares. The others take up the rest.
    let has_sign_of_sum = |line: &Line| (line.cost.unwrap_or_default() < Decimal::ZERO) == (sum < Decimal::ZERO);
    lines.sort_by_key(|line| has_sign_of_sum(line));

    for line in lines {
        let weights: Vec<Decimal> =
            if has_sign_of_sum(line) { remaining.iter().map(|part| part.abs()).collect() } else { shares.to_vec() };
        let costs = apportion_decimal(line.cost.unwrap_or_default(), places, &weights);
        let hours = apportion_decimal(line.gpu_hours, QUANTITY_PLACES, shares);

        let Some(payer) = &mut line.payer else { continue };
        for (index, centre) in payer.cost_centres.iter_mut().enumerate() {
            centre.cost = line.cost.map(|_| costs[index]);
            centre.gpu_hours = hours[index];
            remaining[index] -= costs[index];
        }
    }
}
