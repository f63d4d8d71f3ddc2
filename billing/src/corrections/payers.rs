//! Finds who pays a correction. It is whoever paid the month that it corrects.

use std::collections::BTreeMap;

use gpuledger_model::config::Config;
use rust_decimal::Decimal;

use crate::exact::apportion_decimal;
use crate::statement::{Cause, Correction, Line, Payer};

/// Gives a sum of money the payers of `billed`, which are the tenant's lines for the month that the sum corrects. Each
/// of them must name its payer.
///
/// A sum that names a line has that line's payer. Otherwise, if the tenant had several payers, the sum becomes one
/// correction for each, in proportion to what they were charged. If the tenant had no line, the sum gets no payer.
pub(crate) fn with_payers_of(correction: Correction, billed: &[Line]) -> Vec<Correction> {
    let named_line = billed.iter().find(|line| Some(&line.id) == correction.corrects.line.as_ref());
    let mut charged: BTreeMap<Payer, Decimal> = BTreeMap::new();
    for line in named_line.map_or(billed, std::slice::from_ref) {
        let payer = line.payer.as_ref().map(Payer::without_figures).unwrap_or_default();
        *charged.entry(payer).or_default() += line.cost.unwrap_or_default();
    }
    let Some(last_payer) = charged.keys().next_back().cloned() else { return vec![correction] };
    charged.retain(|_, cost| !cost.is_zero());
    if charged.is_empty() {
        charged.insert(last_payer, Decimal::ONE);
    }

    let sum = correction.line.cost.unwrap_or_default();
    let weights: Vec<Decimal> = charged.values().map(|cost| cost.abs()).collect();
    let mut parts = Vec::new();
    for (payer, cost) in charged.into_keys().zip(apportion_decimal(sum, sum.scale(), &weights)) {
        if cost.is_zero() && !sum.is_zero() {
            continue;
        }
        let id = numbered_id(&correction.line.id, parts.len());
        let line = Line { id, cost: Some(cost), payer: Some(payer), ..correction.line.clone() };
        parts.push(Correction { line, ..correction.clone() });
    }
    parts
}

/// Returns the id of the part with this index, of a correction that is divided among payers.
pub(super) fn numbered_id(id: &str, index: usize) -> String {
    if index == 0 { id.to_owned() } else { format!("{id}-{}", index + 1) }
}

/// Returns a correction's payer, completed by what the present configuration says of the month that it corrects.
///
/// A month may have been closed before its tenants were given parents or cost centres.
pub(crate) fn completed_payer(correction: &Correction, tenant: &str, config: &Config) -> Payer {
    let month_start = correction.corrects.month.range(&config.timezone).start;
    let Some(billed) = &correction.line.payer else { return Payer::in_force(&config.tenants, tenant, month_start) };
    let mut payer = billed.without_figures();

    let follows_usage = matches!(
        correction.cause,
        Cause::LateUsage | Cause::WithdrawnUsage | Cause::Repriced | Cause::Reassignment | Cause::Credit
    );
    if follows_usage {
        let present = Payer::in_force(&config.tenants, tenant, payer.from.unwrap_or(month_start));
        if payer.ancestors.is_empty() {
            payer.ancestors = present.ancestors;
        }
        if payer.cost_centres.is_empty() {
            payer.cost_centres = present.cost_centres;
        }
    }
    payer
}
