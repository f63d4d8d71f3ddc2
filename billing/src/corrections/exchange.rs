//! Settles corrections that are in an earlier currency than the statement that carries them.
//!
//! Such a correction stays as it is, since later ones are worked out from it. Two more follow it: one takes the sum out
//! of the earlier currency, and one brings it into the statement's.

use std::collections::BTreeMap;

use gpuledger_model::config::Config;
use gpuledger_model::text::join_with_and;
use gpuledger_model::time::Month;
use rust_decimal::Decimal;

use super::payers::{completed_payer, numbered_id};
use crate::exact::{PRICE_PLACES, ratio};
use crate::statement::{Cause, Corrected, Correction, Line, Payer, Statement, short_id};

/// The corrections that are exchanged as one sum: one tenant's, for one month, in one currency, with one payer.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SumKey<'a> {
    tenant: &'a str,
    corrected_month: Month,
    currency: &'a str,
    payer: Option<Payer>,
    /// The id of one half of a move of cost. Each is a sum of its own, so that the halves are rounded alike.
    moved: Option<&'a str>,
}

/// Adds up the corrections that are not in `present_currency`, and leaves out the sums that are zero.
fn foreign_sums<'a>(
    present_currency: &str,
    corrections: impl Iterator<Item = (&'a str, &'a Correction)>,
    payer_of: impl Fn(&str, &Correction) -> Option<Payer>,
) -> BTreeMap<SumKey<'a>, Decimal> {
    let mut sums: BTreeMap<SumKey, Decimal> = BTreeMap::new();
    for (tenant, correction) in corrections {
        if correction.currency != present_currency {
            let key = SumKey {
                tenant,
                corrected_month: correction.corrects.month,
                currency: &correction.currency,
                payer: payer_of(tenant, correction),
                moved: (correction.cause == Cause::CostMove).then_some(correction.line.id.as_str()),
            };
            *sums.entry(key).or_default() += correction.line.cost.unwrap_or_default();
        }
    }
    sums.retain(|_, sum| !sum.is_zero());
    sums
}

/// Returns the exchanges that the statement of `month` carries beside `corrections`. A currency that has no exchange
/// rate gets none. Each correction comes with the name of its tenant.
pub fn exchanges(month: Month, config: &Config, corrections: &[(String, Correction)]) -> Vec<(String, Correction)> {
    let present = config.currency;
    let corrections = corrections.iter().map(|(tenant, correction)| (tenant.as_str(), correction));

    let payer_of = |tenant: &str, correction: &Correction| {
        correction.line.payer.is_some().then(|| completed_payer(correction, tenant, config))
    };

    let mut exchanges = Vec::new();
    let mut uses_by_id: BTreeMap<String, usize> = BTreeMap::new();
    for (key, sum) in foreign_sums(present.code(), corrections, payer_of) {
        let SumKey { tenant, corrected_month, currency: earlier, payer, .. } = key;
        let Some(rate) = config.billing.exchange_rates.get(earlier) else { continue };
        let divisor = 10_i128.pow(sum.scale() + PRICE_PLACES - present.decimals());
        let minor_units = sum.mantissa().signum() * ratio(&[sum.mantissa().abs(), rate.billionths()], &[divisor]);
        let reason = format!("{sum} {earlier} at {} {} each", rate.decimal().normalize(), present.code());

        for (currency, cost) in [(earlier, -sum), (present.code(), present.to_decimal(minor_units))] {
            let id = short_id('X', &serde_json::json!([month, tenant, corrected_month, earlier, currency]));
            let uses = uses_by_id.entry(id.clone()).or_default();
            let line = Line { payer: payer.clone(), ..Line::from_money(numbered_id(&id, *uses), cost) };
            *uses += 1;
            let correction = Correction {
                corrects: Corrected { month: corrected_month, line: None },
                cause: Cause::Exchange,
                reason: Some(reason.clone()),
                currency: currency.to_owned(),
                line,
            };
            exchanges.push((tenant.to_owned(), correction));
        }
    }
    exchanges
}

/// Returns an objection to the close for each earlier currency in which the statement has sums that are in no total.
pub fn unsettled_currencies(statement: &Statement) -> Vec<String> {
    let present = &statement.currency;
    let corrections = statement
        .tenants
        .iter()
        .flat_map(|tenant| tenant.corrections.iter().map(|correction| (tenant.tenant.as_str(), correction)));

    let mut by_currency: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for (SumKey { tenant, corrected_month, currency, .. }, sum) in foreign_sums(present, corrections, |_, _| None) {
        by_currency.entry(currency).or_default().push(format!("{sum} {currency} for {tenant:?} in {corrected_month}"));
    }

    let mut objections = Vec::new();
    for (currency, sums) in by_currency {
        objections.push(format!(
            "Credits or corrections in {currency} are in no total, since the statement is in {present}: {}. To settle \
             them, put `exchange_rates = {{ {currency} = \"PRICE\" }}` under [billing], with the price of one {currency} \
             in {present}. A credit or a move can also be taken back with `gpuledger amendments undo`. No override \
             applies to this.",
            join_with_and(sums)
        ));
    }
    objections
}
