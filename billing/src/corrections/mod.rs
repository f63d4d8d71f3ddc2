//! Corrects closed months.
//!
//! A closed month never changes. If its usage does, or an operator reassigns one of its workloads, the month is priced
//! again under its frozen terms. Each line's difference from what has been billed for it so far is a *correction*,
//! which the next open month carries. Credits, moves of cost between cost centres, and exchanges of currency appear on
//! a statement as corrections too.

mod amendments;
mod cost_move;
mod exchange;
mod payers;

use std::cmp::Ordering;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use gpuledger_model::time::Month;
use gpuledger_model::usage::record::Sharing;
use rust_decimal::Decimal;

pub use self::amendments::{Credit, Reassignment};
pub use self::cost_move::{ChargedCentres, CostMove, MovedPart};
pub use self::exchange::{exchanges, unsettled_currencies};
pub(crate) use self::payers::{completed_payer, with_payers_of};
use crate::statement::{Cause, Corrected, Correction, Kind, Line, Statement, short_id};

/// What has been billed for a closed month so far: its own lines, plus all the corrections of them.
pub struct BilledLines {
    month: Month,
    currency: String,
    /// The lines by their tenant and id.
    lines: BTreeMap<(String, String), Line>,
}

/// By how much a line has changed since it was billed.
struct Difference {
    tenant: String,
    /// The id of the month's own line. `line` may have that of a correction, if only a correction has billed it.
    line_id: String,
    line: Line,
}

/// A tenant's use of one kind of GPU, which may be on several lines because several rates price it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct UsageGroup {
    tenant: String,
    model: String,
    profile: Option<String>,
    sharing: Option<Sharing>,
}

impl BilledLines {
    /// Starts from a closed month's statement, and adds its corrections from the statements that were closed later.
    pub fn new<'a>(statement: &Statement, closed_later: impl Iterator<Item = &'a Statement>) -> BilledLines {
        let mut billed =
            BilledLines { month: statement.month, currency: statement.currency.clone(), lines: BTreeMap::new() };
        for tenant in &statement.tenants {
            for line in &tenant.lines {
                billed.lines.insert((tenant.tenant.clone(), line.id.clone()), tenant.with_payer(line));
            }
        }
        for tenant in closed_later.flat_map(|later| &later.tenants) {
            for correction in &tenant.corrections {
                let line = tenant.with_payer(&correction.line);
                billed.add(&tenant.tenant, &Correction { line, ..correction.clone() });
            }
        }
        billed
    }

    /// Whether some of the month's usage still has no price.
    pub fn has_unpriced_usage(&self) -> bool {
        self.lines.values().any(|line| line.unpriced_gpu_hours() > Decimal::ZERO)
    }

    /// Counts a correction of this month as billed. A credit or a move of cost is not counted, or the next correction
    /// would undo it.
    fn add(&mut self, tenant: &str, correction: &Correction) {
        if correction.corrects.month != self.month || matches!(correction.cause, Cause::Credit | Cause::CostMove) {
            return;
        }
        let Some(line_id) = &correction.corrects.line else { return };
        match self.lines.entry((tenant.to_owned(), line_id.clone())) {
            Entry::Occupied(billed) => billed.into_mut().add(&correction.line),
            Entry::Vacant(unbilled) => {
                unbilled.insert(correction.line.clone());
            }
        }
    }

    /// Subtracts what has been billed from `repriced`, and returns the lines that have changed.
    fn differences(&self, repriced: Vec<(String, Line)>) -> Vec<Difference> {
        let mut differences = Vec::new();
        let mut vanished: BTreeMap<&(String, String), &Line> = self.lines.iter().collect();
        for (tenant, mut line) in repriced {
            let line_id = line.id.clone();
            if let Some(billed) = vanished.remove(&(tenant.clone(), line_id.clone())) {
                line.subtract(billed);
            }
            differences.push(Difference { tenant, line_id, line });
        }
        for ((tenant, line_id), billed) in vanished {
            differences.push(Difference { tenant: tenant.clone(), line_id: line_id.clone(), line: billed.negated() });
        }
        differences.retain(|difference| !difference.line.is_zero());
        differences
    }
}

impl Difference {
    fn usage_group(&self) -> UsageGroup {
        UsageGroup {
            tenant: self.tenant.clone(),
            model: self.line.model.clone(),
            profile: self.line.profile.clone(),
            sharing: self.line.sharing,
        }
    }

    /// Tells why the line has changed, from the net change in GPU-seconds of its usage group.
    fn cause(&self, net_gpu_seconds: Decimal) -> Cause {
        if self.line.kind == Kind::Usage && self.line.gpu_seconds.is_zero() {
            return Cause::Repriced;
        }
        match net_gpu_seconds.cmp(&Decimal::ZERO) {
            Ordering::Greater => Cause::LateUsage,
            Ordering::Less => Cause::WithdrawnUsage,
            Ordering::Equal => Cause::Repriced,
        }
    }
}

/// Returns the corrections that the statement of `month` must carry to bring `billed` to `repriced`, and adds them to
/// `billed`. Lines and corrections come with the names of their tenants.
///
/// A month is corrected in two passes, to keep late usage apart from reassigned usage. The first has no
/// `reassignments`. The second has those that are not yet billed, and they cause all of its differences.
pub fn corrections(
    month: Month,
    billed: &mut BilledLines,
    repriced: Vec<(String, Line)>,
    reassignments: &[Reassignment],
) -> Vec<(String, Correction)> {
    let differences = billed.differences(repriced);

    // Hours that only went from one of a tenant's lines to another are neither late nor withdrawn.
    let mut net_gpu_seconds: BTreeMap<UsageGroup, Decimal> = BTreeMap::new();
    for difference in &differences {
        *net_gpu_seconds.entry(difference.usage_group()).or_default() += difference.line.gpu_seconds;
    }

    let mut corrections = Vec::new();
    for difference in differences {
        let reason = reassignment_reasons(reassignments, &difference.tenant);
        let cause = match reason {
            Some(_) => Cause::Reassignment,
            None => difference.cause(net_gpu_seconds[&difference.usage_group()]),
        };
        let Difference { tenant, line_id, line } = difference;
        let id = short_id('C', &serde_json::json!([month, line_id, reassignments.is_empty()]));
        let correction = Correction {
            line: Line { id, ..line },
            corrects: Corrected { month: billed.month, line: Some(line_id) },
            cause,
            reason,
            currency: billed.currency.clone(),
        };
        billed.add(&tenant, &correction);
        corrections.push((tenant, correction));
    }
    corrections
}

/// Joins the reasons of the reassignments to or from a tenant. It returns `None` if there is no such reassignment.
fn reassignment_reasons(reassignments: &[Reassignment], tenant: &str) -> Option<String> {
    let reasons: BTreeSet<&str> = reassignments
        .iter()
        .filter(|reassignment| reassignment.to == tenant || reassignment.from.as_deref() == Some(tenant))
        .map(|reassignment| reassignment.reason.as_str())
        .collect();
    (!reasons.is_empty()).then(|| reasons.into_iter().collect::<Vec<_>>().join("; "))
}
