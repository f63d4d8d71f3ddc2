//! Decides which thresholds of a budget or a grant have a finding.
//!
//! Receivers are notified whenever a finding begins, so each threshold must have one episode. Its finding therefore
//! stays open while higher ones are passed, and while the figure falls back a little, as a share of a pool does.
//! Thresholds that are passed together raise only the highest.

use std::collections::HashSet;

use gpuledger_model::finding::Finding;
use gpuledger_model::money::Percent;
use rust_decimal::Decimal;

/// An open finding ends once the figure is this many percentage points below its threshold.
const HYSTERESIS_POINTS: u32 = 5;

/// Returns the findings for `used` out of `limit`.
///
/// `finding_at` makes the finding of a threshold, which is given in percent. `open_ids` has the ids of the findings
/// that are open. With `is_superseded`, a finding of another kind reports that the limit is reached, and no threshold
/// is raised anew.
pub(crate) fn threshold_findings(
    thresholds: &[Percent],
    used: Decimal,
    limit: Decimal,
    is_superseded: bool,
    open_ids: &HashSet<String>,
    finding_at: impl Fn(Decimal) -> Finding,
) -> Vec<Finding> {
    let has_reached = |percent: Decimal| used > Decimal::ZERO && used * Decimal::ONE_HUNDRED >= limit * percent;
    let percents = || thresholds.iter().map(|threshold| threshold.decimal());
    let highest = percents().filter(|&percent| has_reached(percent) && !is_superseded).max();

    let mut findings = Vec::new();
    for percent in percents().filter(|percent| has_reached(percent - Decimal::from(HYSTERESIS_POINTS))) {
        let finding = finding_at(percent).with("threshold_percent", percent);
        if highest == Some(percent) || open_ids.contains(&finding.id) {
            findings.push(finding);
        }
    }
    findings
}
