//! `gpuledger explain`

use std::time::SystemTime;

use gpuledger_billing::Status;
use gpuledger_billing::explanation::{Explanation, LaterCorrection};
use gpuledger_billing::render::{explanation, words};
use gpuledger_model::time::Month;

use super::what_if::WhatIfArgs;
use super::{Common, Listing};
use crate::ledger::Question;

#[derive(clap::Args)]
pub struct ExplainArgs {
    /// A line's id as the statement shows it, or its beginning
    #[arg(required_unless_present = "tenant")]
    line: Option<String>,
    /// [default: this month]
    #[arg(long, value_name = "YYYY-MM")]
    month: Option<Month>,
    /// Every line of this tenant
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    /// Only this workload, by its name or its id
    #[arg(long, value_name = "NAME")]
    workload: Option<String>,
    /// Every workload and interval, and not only the first few
    #[arg(long)]
    all: bool,
    #[arg(long, value_enum, default_value_t)]
    format: Listing,
    #[command(flatten)]
    terms: WhatIfArgs,
}

pub fn run(
    common: &Common,
    ExplainArgs { line, month, tenant, workload, all, format, terms }: ExplainArgs,
) -> anyhow::Result<()> {
    let ledger = common.ledger_to_read()?;
    let month = month.unwrap_or(Month::of(SystemTime::now().into(), &ledger.config.config.timezone));
    let (most_holdings, most_intervals) =
        if all || matches!(format, Listing::Json) { (u32::MAX, usize::MAX) } else { (25, 5) };
    let pricing = terms.pricing(common, &ledger, month)?;
    let lines =
        ledger.explain(Question { month, pricing, line, tenant, workload, most_holdings, under: Vec::new() })?;
    if lines.iter().any(|explained| explained.status == Status::Closed) {
        // The closed lines are explained even if the open month cannot be priced.
        match ledger.later_corrections(month) {
            Ok(later) => note_corrections(&lines, later),
            Err(error) => eprintln!("warning: cannot tell whether these lines have been corrected since: {error}"),
        }
    }
    drop(ledger);
    format.print(&lines, || {
        lines.iter().map(|own| explanation::render(own, most_intervals)).collect::<Vec<_>>().join("\n")
    })
}

/// This goes to standard error, so that the explanation of a closed line never changes.
fn note_corrections(lines: &[Explanation], later: Vec<LaterCorrection>) {
    for LaterCorrection { billed_in, correction, .. } in later {
        let is_explained = |id: &&String| lines.iter().any(|explained| explained.line.id == **id);
        if let Some(id) = correction.corrects.line.as_ref().filter(is_explained) {
            let command = format!("gpuledger explain --month {billed_in} {}", correction.line.id);
            let cause = words::cause_alone(correction.cause);
            eprintln!("note: {id} is shown as it was closed; for its correction ({cause}), see `{command}`");
        }
    }
}
