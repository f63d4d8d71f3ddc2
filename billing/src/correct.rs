//! A correction is a closed month worked out again, less what has been billed for it.

use std::collections::{BTreeMap, BTreeSet};

use gpuledger_model::time::{Month, Timestamp, rfc3339};
use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::exact::short_id;
use super::{Cause, Corrected, Correction, Kind, Line, Statement};

/// What has been billed for a month: its own lines with all their corrections, by tenant and id.
pub struct Billed {
    month: Month,
    currency: String,
    lines: BTreeMap<(String, String), Line>,
}

/// An operator's order to bill a workload to another tenant for a month.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Moved {
    pub id: String,
    #[serde(with = "rfc3339")]
    #[schemars(with = "rfc3339::Text")]
    pub made: Timestamp,
    pub month: Month,
    pub workload: String,
    pub from: Option<String>,
    pub to: String,
    pub reason: String,
    pub billed_in: Option<Month>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Credit {
    pub id: String,
    #[serde(with = "rfc3339")]
    #[schemars(with = "rfc3339::Text")]
    pub made: Timestamp,
    pub month: Month,
    pub tenant: String,
    pub line: Option<String>,
    /// A negative one is a charge.
    pub amount: Decimal,
    pub currency: String,
    pub reason: String,
    pub billed_in: Option<Month>,
}

impl Billed {
    pub fn new<'a>(own: &Statement, closed: impl Iterator<Item = &'a Statement>) -> Billed {
        let lines = own.tenants.iter().flat_map(|tenant| tenant.lines.iter().map(move |line| (tenant, line)));
        let lines = lines.map(|(tenant, line)| ((tenant.tenant.clone(), line.id.clone()), line.clone())).collect();
        let mut billed = Billed { month: own.month, currency: own.currency.clone(), lines };
        for tenant in closed.flat_map(|statement| &statement.tenants) {
            tenant.corrections.iter().for_each(|correction| billed.add(&tenant.tenant, correction));
        }
        billed
    }

    fn add(&mut self, tenant: &str, correction: &Correction) {
        let of_month = correction.corrects.month == self.month && correction.cause != Cause::Credit;
        let Some(id) = correction.corrects.line.clone().filter(|_| of_month) else { return };
        let line = self.lines.entry((tenant.to_owned(), id)).and_modify(|line| line.add(&correction.line, 1));
        line.or_insert_with(|| correction.line.clone());
    }

    pub fn has_unpriced_usage(&self) -> bool {
        self.lines.values().any(|line| line.unpriced_gpu_hours() > Decimal::ZERO)
    }
}

/// What statement `month` must carry so that `billed` comes to `worked`; `billed` then does.
/// With `moved`, all the difference comes of those orders.
pub fn corrections(
    month: Month,
    billed: &mut Billed,
    worked: Vec<(String, Line)>,
    moved: &[Moved],
) -> Vec<(String, Correction)> {
    let mut differences: Vec<(String, String, Line)> = Vec::new();
    let mut gone: BTreeSet<&(String, String)> = billed.lines.keys().collect();
    for (tenant, mut line) in worked {
        let key = (tenant, line.id.clone());
        gone.remove(&key);
        billed.lines.get(&key).into_iter().for_each(|before| line.add(before, -1));
        differences.push((key.0, key.1, line));
    }
    for key in gone {
        let mut line = billed.lines[key].clone();
        line.add(&billed.lines[key], -2);
        differences.push((key.0.clone(), key.1.clone(), line));
    }
    let figures = |line: &Line| {
        [Some(line.gpu_hours), Some(line.gpu_seconds), Some(line.unpriced_gpu_hours()), line.quantity(), line.cost]
    };
    differences.retain(|(.., line)| figures(line).iter().flatten().any(|figure| !figure.is_zero()));

    // Hours that only went from one of a tenant's lines to another are neither late nor withdrawn.
    let mut net = BTreeMap::new();
    let sort = |tenant: &String, line: &Line| (tenant.clone(), line.model.clone(), line.profile.clone(), line.sharing);
    differences
        .iter()
        .for_each(|(tenant, _, line)| *net.entry(sort(tenant, line)).or_insert(Decimal::ZERO) += line.gpu_seconds);

    let correction = |(tenant, id, line): (String, String, Line)| {
        let orders = moved.iter().filter(|own| own.to == tenant || own.from.as_ref() == Some(&tenant));
        let reasons: BTreeSet<&str> = orders.map(|own| own.reason.as_str()).collect();
        let change = match line.kind {
            Kind::Usage if line.gpu_seconds.is_zero() => Decimal::ZERO,
            _ => net[&sort(&tenant, &line)],
        };
        let cause = match change.cmp(&Decimal::ZERO) {
            _ if !reasons.is_empty() => Cause::Reassignment,
            std::cmp::Ordering::Greater => Cause::LateUsage,
            std::cmp::Ordering::Less => Cause::WithdrawnUsage,
            std::cmp::Ordering::Equal => Cause::Repriced,
        };
        let correction = Correction {
            line: Line { id: short_id('C', &serde_json::json!([month, id, moved.is_empty()])), ..line },
            corrects: Corrected { month: billed.month, line: Some(id) },
            cause,
            reason: (!reasons.is_empty()).then(|| Vec::from_iter(reasons).join("; ")),
            currency: billed.currency.clone(),
        };
        (tenant, correction)
    };
    let corrections: Vec<_> = differences.into_iter().map(correction).collect();
    corrections.iter().for_each(|(tenant, correction)| billed.add(tenant, correction));
    corrections
}

impl Credit {
    pub fn correction(self) -> (String, Correction) {
        let line = Line::of_money(self.id, -self.amount);
        let corrects = Corrected { month: self.month, line: self.line };
        (
            self.tenant,
            Correction { corrects, cause: Cause::Credit, reason: Some(self.reason), currency: self.currency, line },
        )
    }
}
