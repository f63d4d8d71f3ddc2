//! The figures, their targets, and the table that shows them.

use std::fmt;

use gpuledger_node::statistics::median;

use self::Target::{AtLeast, AtMost, Under};
use crate::TAIL_TARGET;
use crate::scores::{GROUPS, Scores};
use crate::totals::{Detection, Totals};

#[derive(Clone, Copy)]
enum Target {
    AtLeast(f64),
    AtMost(f64),
    Under(f64),
}

impl Target {
    /// A figure that could not be measured meets no target.
    fn is_met(self, value: Option<f64>) -> bool {
        value.is_some_and(|value| match self {
            AtLeast(bound) => value >= bound,
            AtMost(bound) => value <= bound,
            Under(bound) => value < bound,
        })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            AtLeast(bound) => write!(f, "≥ {bound}"),
            AtMost(bound) => write!(f, "≤ {bound}"),
            Under(bound) => write!(f, "< {bound}"),
        }
    }
}

/// A row's name, its number of decimals, its target if it has one, and how its figure is worked out.
type Row = (&'static str, usize, Option<Target>, fn(&Totals) -> Option<f64>);

fn precision(detection: &Detection) -> Option<f64> {
    Some(1.0 - detection.false_findings.value()?)
}

fn middle(values: &[f64]) -> Option<f64> {
    median(values.iter().copied())
}

fn share_of_short_tails(ratios: &[f64]) -> Option<f64> {
    let short = ratios.iter().filter(|&&ratio| ratio <= TAIL_TARGET).count();
    (!ratios.is_empty()).then(|| short as f64 / ratios.len() as f64)
}

const DETECTION_ROWS: &[Row] = &[
    ("Precision", 3, Some(AtLeast(0.97)), |totals| precision(&totals.enforced)),
    ("Recall", 3, Some(AtLeast(0.92)), |totals| totals.enforced.found.value()),
    ("False findings a day", 3, Some(Under(0.02)), |totals| totals.per_day(totals.enforced.false_findings.part)),
    ("False `confirmed` findings a day", 3, Some(Under(0.005)), |totals| {
        totals.per_day(totals.enforced.false_confirmations.part)
    }),
    ("Median seconds to a finding", 0, None, |totals| middle(&totals.enforced.delays)),
    ("False findings a day, within 1.1×", 3, None, |totals| totals.per_day(totals.enforced.baseless)),
    ("False findings a day, wrong aggressor", 3, None, |totals| totals.per_day(totals.enforced.wrong_aggressors)),
    ("Shared GPU-days", 1, None, |totals| Some(totals.shared_days())),
    ("Findings", 0, None, |totals| Some(totals.enforced.false_findings.whole)),
    ("`confirmed` findings", 0, None, |totals| Some(totals.enforced.false_confirmations.whole)),
    ("Slowdowns to find", 0, None, |totals| Some(totals.enforced.found.whole)),
];

const PACING_ROWS: &[Row] = &[
    ("Slowdowns mended", 3, Some(AtLeast(0.75)), |totals| totals.mended.value()),
    ("Mended, of those that the floor allows", 3, Some(AtLeast(0.95)), |totals| totals.mended_of_mendable.value()),
    ("Median seconds to mend", 0, Some(AtMost(120.0)), |totals| middle(&totals.seconds_to_mend)),
    ("A server's p99 over alone, median", 2, Some(AtMost(TAIL_TARGET)), |totals| middle(&totals.tail_ratios)),
    ("Neighbour's work over the best fixed pace's", 3, Some(AtLeast(0.9)), |totals| totals.neighbours_work.value()),
    ("Servers' episodes with p99 within 1.3×", 3, None, |totals| share_of_short_tails(&totals.tail_ratios)),
    ("The same, held at the floor throughout", 3, None, |totals| share_of_short_tails(&totals.tail_ratios_at_floor)),
    ("Slowdowns to mend", 0, None, |totals| Some(totals.mended.whole)),
    ("Those that the floor allows", 0, None, |totals| Some(totals.mended_of_mendable.whole)),
];

const COST_ROWS: &[Row] = &[
    ("Restarts a day", 2, Some(AtMost(0.0)), |totals| totals.per_day(totals.restarts)),
    ("Neighbours' time in probes", 4, Some(Under(0.02)), |totals| totals.probed.value()),
    ("Time in probes, worst job", 4, None, |totals| totals.probed_by_job.iter().copied().reduce(f64::max)),
    ("Neighbours' work while harmless", 3, None, |totals| totals.harmless_work.value()),
    ("Throttle actions a day", 1, None, |totals| totals.per_day(totals.actions)),
];

const DRY_RUN_ROWS: &[Row] = &[
    ("Dry run: precision", 3, None, |totals| precision(&totals.dry_run)),
    ("Dry run: recall", 3, None, |totals| totals.dry_run.found.value()),
    ("Dry run: false findings a day", 3, None, |totals| totals.per_day(totals.dry_run.false_findings.part)),
    ("Dry run: median seconds to a finding", 0, None, |totals| middle(&totals.dry_run.delays)),
];

impl Scores {
    fn rows(&self) -> impl Iterator<Item = &'static Row> {
        let pacing_rows = if self.scope.has_pacing { PACING_ROWS } else { &[] };
        let dry_run_rows = if self.scope.has_dry_run { DRY_RUN_ROWS } else { &[] };
        [DETECTION_ROWS, pacing_rows, COST_ROWS, dry_run_rows].into_iter().flatten()
    }

    /// Returns the names of the rows whose targets are not met.
    pub fn missed_targets(&self) -> Vec<&'static str> {
        let is_missed =
            |(_, _, target, figure): &&Row| target.is_some_and(|target| !target.is_met(figure(&self.by_group[0])));
        self.rows().filter(is_missed).map(|(name, ..)| *name).collect()
    }

    pub fn markdown(&self) -> String {
        let mut text = format!("| {:43} | {:14} |", "Simulated", "Target");
        let mut rule = format!("|{:-<45}|{:-<16}|", "", "");
        let widths = GROUPS.map(|(name, _)| name.len().max(6));
        for ((name, _), width) in GROUPS.iter().zip(widths) {
            text += &format!(" {name:>width$} |");
            rule += &format!("-{:-<width$}:|", "");
        }
        text += &format!("\n{rule}\n");

        for &(name, decimals, target, figure) in self.rows() {
            let verdict = |target: Target| if target.is_met(figure(&self.by_group[0])) { "met" } else { "missed" };
            let target = target.map(|target| format!("{target} {}", verdict(target))).unwrap_or_default();
            text += &format!("| {name:43} | {target:14} |");
            for (totals, width) in self.by_group.iter().zip(widths) {
                let cell = figure(totals).map_or("-".to_owned(), |value| format!("{value:.decimals$}"));
                text += &format!(" {cell:>width$} |");
            }
            text.push('\n');
        }
        text
    }
}
