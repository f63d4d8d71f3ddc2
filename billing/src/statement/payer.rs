//! Who pays a line: the tenant's place in the hierarchy at the time, and the cost centres that divide the cost.
//!
//! Each line and each correction has exactly one payer. Most have the one that the tenant's own `ancestors` and
//! `cost_centre` describe, and a statement leaves that one out.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use gpuledger_model::tenant::TenantRules;
use gpuledger_model::time::{Timestamp, rfc3339};
use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Correction, Line, TenantTotal};
use crate::exact::{gpu_hours, known_sum};

/// The departments and the cost centres that a line falls on.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Payer {
    /// When this payer took over, if that was after the start of the month that the line is for.
    #[serde(with = "rfc3339::optional")]
    #[schemars(with = "Option<rfc3339::Text>")]
    pub from: Option<Timestamp>,
    /// When another payer took over, if that was before the end of that month.
    #[serde(with = "rfc3339::optional")]
    #[schemars(with = "Option<rfc3339::Text>")]
    pub until: Option<Timestamp>,
    /// The tenant's ancestors at the time, starting with its parent.
    pub ancestors: Vec<String>,
    /// The cost centres in order of name. The list is empty if the tenant had none.
    pub cost_centres: Vec<CostShare>,
}

/// One cost centre's part of a line.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct CostShare {
    pub name: String,
    /// The centre's weight. It pays this over the sum of the line's weights.
    pub share: Decimal,
    pub gpu_hours: Decimal,
    /// It is null if the line has no price.
    pub cost: Option<Decimal>,
}

/// One cost centre's part of all of a tenant's charges.
#[derive(Clone, Debug, PartialEq)]
pub struct CostCentreTotal {
    /// It is `None` for the charges that fall on no cost centre.
    pub name: Option<String>,
    /// The hours of this month, without the corrections.
    pub gpu_hours: Decimal,
    pub cost: Option<Decimal>,
}

impl CostShare {
    /// Makes a share that has not been given its part of a line yet.
    pub fn new(name: String, share: Decimal) -> CostShare {
        CostShare { name, share, gpu_hours: gpu_hours(0), cost: None }
    }
}

impl Payer {
    /// Returns who pays for the tenant `at` a time, with no dates and no figures.
    pub(crate) fn in_force(rules: &TenantRules, tenant: &str, at: Timestamp) -> Payer {
        let shares = rules.funding(tenant, at).iter();
        Payer {
            from: None,
            until: None,
            ancestors: rules.lineage(tenant, at).skip(1).map(str::to_owned).collect(),
            cost_centres: shares.map(|share| CostShare::new(share.cost_centre.clone(), share.weight)).collect(),
        }
    }

    /// Returns the payer without its parts of a line, so that the payers of two lines can be compared.
    pub(crate) fn without_figures(&self) -> Payer {
        let shares = self.cost_centres.iter().map(|share| CostShare::new(share.name.clone(), share.share));
        Payer { cost_centres: shares.collect(), ..self.clone() }
    }

    /// Returns the cost centre if there is exactly one.
    pub fn only_cost_centre(&self) -> Option<&String> {
        match self.cost_centres.as_slice() {
            [only] => Some(&only.name),
            _ => None,
        }
    }
}

impl TenantTotal {
    /// Returns who pays one of the tenant's lines, or the line of one of its corrections.
    pub fn payer_of<'a>(&self, line: &'a Line) -> Cow<'a, Payer> {
        if let Some(payer) = &line.payer {
            return Cow::Borrowed(payer);
        }
        let whole = |name: &String| CostShare {
            name: name.clone(),
            share: Decimal::ONE_HUNDRED,
            gpu_hours: line.gpu_hours,
            cost: line.cost,
        };
        let cost_centres = self.cost_centre.iter().map(whole).collect();
        Cow::Owned(Payer { from: None, until: None, ancestors: self.ancestors.clone(), cost_centres })
    }

    /// Returns a copy of one of the tenant's lines that names its payer, so that it can stand by itself.
    pub fn with_payer(&self, line: &Line) -> Line {
        Line { payer: Some(self.payer_of(line).into_owned()), ..line.clone() }
    }

    /// Returns the tenant's ancestors at the time of one of its lines.
    pub fn ancestors_of<'a>(&'a self, line: &'a Line) -> &'a [String] {
        line.payer.as_ref().map_or(&self.ancestors, |payer| &payer.ancestors)
    }

    /// Returns the lines and corrections that count in the tenant's cost. `currency` is the statement's.
    ///
    /// A correction in an earlier currency is left out, since its exchange into this one is a further correction.
    pub fn charges<'a>(&'a self, currency: &'a str) -> impl Iterator<Item = &'a Line> {
        let in_currency = self.corrections.iter().filter(move |correction| correction.currency == currency);
        self.lines.iter().chain(in_currency.map(|correction| &correction.line))
    }

    /// Whether this is the tenant `name`, or was a descendant of it at the time of this line.
    pub fn line_is_under(&self, line: &Line, name: &str) -> bool {
        self.tenant == name || self.ancestors_of(line).iter().any(|ancestor| ancestor == name)
    }

    /// Whether one of the tenant's lines is under every tenant of `scope`, so that a reader with that scope may see it.
    pub fn line_is_within(&self, line: &Line, scope: &[String]) -> bool {
        scope.iter().all(|name| self.line_is_under(line, name))
    }

    /// Whether any of the tenant's lines or corrections is under `name`. If the tenant has moved, others may not be.
    pub fn is_under(&self, name: &str) -> bool {
        self.tenant == name || self.distinct_ancestors().into_iter().flatten().any(|ancestor| ancestor == name)
    }

    /// Returns the tenant's lines, and then those of all its corrections.
    pub fn all_lines(&self) -> impl Iterator<Item = &Line> {
        self.lines_with_corrections().map(|(line, _)| line)
    }

    /// Returns [all lines](Self::all_lines), each with the correction that it belongs to, if it does.
    pub fn lines_with_corrections(&self) -> impl Iterator<Item = (&Line, Option<&Correction>)> {
        let corrections = self.corrections.iter().map(|correction| (&correction.line, Some(correction)));
        self.lines.iter().map(|line| (line, None)).chain(corrections)
    }

    /// Returns each list of ancestors that some line or correction has. A tenant without any has its own list.
    pub fn distinct_ancestors(&self) -> BTreeSet<&[String]> {
        let mut lists: BTreeSet<&[String]> = self.all_lines().map(|line| self.ancestors_of(line)).collect();
        if lists.is_empty() {
            lists.insert(&self.ancestors);
        }
        lists
    }

    /// Returns the hours that the tenant held while its ancestors met a condition.
    pub(crate) fn gpu_hours_while(&self, is_counted: impl Fn(&[String]) -> bool) -> Decimal {
        let is_counted = |line: &&Line| is_counted(self.ancestors_of(line));
        // The tenant's own figure was rounded only once.
        if self.lines.iter().all(|line| is_counted(&line)) {
            return self.gpu_hours;
        }
        self.lines.iter().filter(is_counted).fold(gpu_hours(0), |sum, line| sum + line.gpu_hours)
    }

    /// Returns the cost of the charges for the time in which the tenant's ancestors met a condition.
    pub(crate) fn cost_while(&self, currency: &str, is_counted: impl Fn(&[String]) -> bool) -> Option<Decimal> {
        known_sum(self.charges(currency).filter(|line| is_counted(self.ancestors_of(line))).map(|line| line.cost))
    }

    /// Adds the tenant's charges up by cost centre. Those that fall on none come first.
    pub fn cost_centres(&self, currency: &str) -> Vec<CostCentreTotal> {
        let mut totals: BTreeMap<Option<String>, CostCentreTotal> = BTreeMap::new();
        for (index, line) in self.charges(currency).enumerate() {
            let is_correction = index >= self.lines.len();
            for part in self.parts_of(line) {
                let empty = || CostCentreTotal { name: part.name.clone(), gpu_hours: gpu_hours(0), cost: None };
                let total = totals.entry(part.name.clone()).or_insert_with(empty);
                total.cost = known_sum([total.cost, part.cost]);
                if !is_correction {
                    total.gpu_hours += part.gpu_hours;
                }
            }
        }
        if totals.is_empty() {
            return vec![CostCentreTotal { name: self.cost_centre.clone(), gpu_hours: gpu_hours(0), cost: None }];
        }

        // Each line's hours were rounded, but the tenant's were rounded once. The largest part takes the difference.
        let mut totals: Vec<CostCentreTotal> = totals.into_values().collect();
        let difference = self.gpu_hours - totals.iter().map(|total| total.gpu_hours).sum::<Decimal>();
        if let Some(largest) = totals.iter_mut().max_by_key(|total| total.gpu_hours) {
            largest.gpu_hours += difference;
        }
        totals
    }

    /// Returns each cost centre's part of one line. A line that has no cost centre has one part without a name.
    pub fn parts_of(&self, line: &Line) -> Vec<CostCentreTotal> {
        let shares = self.payer_of(line).into_owned().cost_centres;
        if shares.is_empty() {
            return vec![CostCentreTotal { name: None, gpu_hours: line.gpu_hours, cost: line.cost }];
        }
        let part =
            |share: CostShare| CostCentreTotal { name: Some(share.name), gpu_hours: share.gpu_hours, cost: share.cost };
        shares.into_iter().map(part).collect()
    }
}
