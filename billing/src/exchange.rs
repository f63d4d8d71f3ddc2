//! Settles corrections that are in an earlier currency than the statement that carries them.
//!
//! Such a correction stays as it is, since later ones are worked out from it. Two more follow it: one takes the sum out
//! of the earlier currency, and one brings it into the statement's.

use std::collections::BTreeMap;

use gpuledger_model::config::Config;
use gpuledger_model::text::in_words;
use gpuledger_model::time::Month;
use rust_decimal::Decimal;

use super::exact::{ratio, short_id};
use super::{Cause, Corrected, Correction, Line, Statement};

/// The sums that are not in `currency` and are not zero, by tenant, corrected month and currency.
fn foreign_sums<'a>(
    currency: &str,
    corrections: impl Iterator<Item = (&'a str, &'a Correction)>,
) -> BTreeMap<(&'a str, Month, &'a str), Decimal> {
    let mut sums: BTreeMap<_, Decimal> = BTreeMap::new();
    for (tenant, correction) in corrections.filter(|(_, correction)| correction.currency != currency) {
        let key = (tenant, correction.corrects.month, correction.currency.as_str());
        *sums.entry(key).or_default() += correction.line.cost.unwrap_or_default();
    }
    sums.retain(|_, sum| !sum.is_zero());
    sums
}

/// What statement `month` carries beside `corrections`, for those whose currency has an exchange rate.
pub fn exchanges(month: Month, config: &Config, corrections: &[(String, Correction)]) -> Vec<(String, Correction)> {
    let present = config.currency;
    let corrections = corrections.iter().map(|(tenant, correction)| (tenant.as_str(), correction));
    let mut exchanges = Vec::new();
    for ((tenant, corrected, earlier), sum) in foreign_sums(present.code(), corrections) {
        let Some(rate) = config.billing.exchange_rates.get(earlier) else { continue };
        let divisor = 10_i128.pow(sum.scale() + 9 - present.decimals());
        let minor_units = sum.mantissa().signum() * ratio(&[sum.mantissa().abs(), rate.billionths()], &[divisor]);
        let reason = format!("{sum} {earlier} at {} {} each", rate.decimal().normalize(), present.code());
        for (currency, cost) in [(earlier, -sum), (present.code(), present.sum(minor_units))] {
            let id = short_id('X', &serde_json::json!([month, tenant, corrected, earlier, currency]));
            let correction = Correction {
                corrects: Corrected { month: corrected, line: None },
                cause: Cause::Exchange,
                reason: Some(reason.clone()),
                currency: currency.to_owned(),
                line: Line::of_money(id, cost),
            };
            exchanges.push((tenant.to_owned(), correction));
        }
    }
    exchanges
}

/// An objection to the close for each currency in which the statement has sums that are in no total.
pub fn unsettled_currencies(statement: &Statement) -> Vec<String> {
    let present = &statement.currency;
    let corrections = (statement.tenants.iter())
        .flat_map(|tenant| tenant.corrections.iter().map(|correction| (tenant.tenant.as_str(), correction)));
    let mut by_currency: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for ((tenant, month, currency), sum) in foreign_sums(present, corrections) {
        by_currency.entry(currency).or_default().push(format!("{sum} {currency} for {tenant:?} in {month}"));
    }
    let objection = |(currency, sums): (&str, Vec<String>)| {
        format!(
            "Credits or corrections in {currency} are in no total, since the statement is in {present}: {}. To settle \
             them, put `exchange_rates = {{ {currency} = \"PRICE\" }}` under [billing], with the price of one {currency} \
             in {present}. A credit can also be taken back with `gpuledger amendments undo`. No override applies to this.",
            in_words(sums)
        )
    };
    by_currency.into_iter().map(objection).collect()
}
