//! `gpuledger explain` shows the workloads, devices, intervals and rate behind the lines of a statement.

use std::time::SystemTime;

use gpuledger_billing::Status;
use gpuledger_billing::explanation::{Explanation, LaterCorrection};
use gpuledger_billing::render::{explanation, words};
use gpuledger_model::time::Month;

use super::what_if::WhatIfArgs;
use super::{CommonArgs, ListFormat};
use crate::ledger::ExplainQuery;

/// Without `--all`, a table shows this many pairs of workload and device for each line, and this many intervals of
/// each.
const MAX_HOLDINGS_SHOWN: u32 = 25;
const MAX_INTERVALS_SHOWN: usize = 5;

/// The arguments of `gpuledger explain`.
#[derive(clap::Args)]
pub struct ExplainArgs {
    /// Explain the line with this id, as the statement shows it. The beginning of the id is enough
    #[arg(required_unless_present = "tenant")]
    line: Option<String>,
    /// Look in the statement of this month [default: this month]
    #[arg(long, value_name = "YYYY-MM")]
    month: Option<Month>,
    /// Explain every line of this tenant
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    /// Show only the workload with this name or id
    #[arg(long, value_name = "NAME")]
    workload: Option<String>,
    /// Show every workload and interval, and not only the first few
    #[arg(long)]
    all: bool,
    /// Print the explanation in this format
    #[arg(long, value_enum, default_value_t)]
    format: ListFormat,
    #[command(flatten)]
    terms: WhatIfArgs,
}

pub fn run(
    common: &CommonArgs,
    ExplainArgs { line, month, tenant, workload, all, format, terms }: ExplainArgs,
) -> anyhow::Result<()> {
    let ledger = common.ledger_to_read()?;
    let month = month.unwrap_or(Month::containing(SystemTime::now().into(), &ledger.config.config.timezone));
    let shows_all = all || matches!(format, ListFormat::Json);
    let max_holdings = if shows_all { u32::MAX } else { MAX_HOLDINGS_SHOWN };
    let max_intervals = if shows_all { usize::MAX } else { MAX_INTERVALS_SHOWN };
    let pricing = terms.pricing(common, &ledger, month)?;
    let lines =
        ledger.explain(ExplainQuery { month, pricing, line, tenant, workload, max_holdings, under: Vec::new() })?;
    if lines.iter().any(|explained| explained.status == Status::Closed) {
        // The closed lines are explained even if the open month cannot be priced.
        match ledger.later_corrections(month) {
            Ok(later) => note_corrections(&lines, later),
            Err(error) => eprintln!("warning: cannot tell whether these lines have been corrected since: {error}"),
        }
    }
    drop(ledger);
    format.print(&lines, || {
        lines.iter().map(|line| explanation::render(line, max_intervals)).collect::<Vec<_>>().join("\n")
    })
}

/// Points out the later corrections of `lines`. The notes go to standard error, so that the explanation of a closed
/// line never changes.
fn note_corrections(lines: &[Explanation], later: Vec<LaterCorrection>) {
    for LaterCorrection { billed_in, correction, .. } in later {
        let is_explained = |id: &&String| lines.iter().any(|explained| explained.line.id == **id);
        if let Some(id) = correction.corrects.line.as_ref().filter(is_explained) {
            let command = format!("gpuledger explain --month {billed_in} {}", correction.line.id);
            let cause = words::cause_name(correction.cause);
            eprintln!("note: {id} is shown as it was closed; for its correction ({cause}), see `{command}`");
        }
    }
}
