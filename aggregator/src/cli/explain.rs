//! `gpuledger explain`

use std::time::SystemTime;

use gpuledger_model::time::Month;

use super::{Common, Listing};
use crate::render::explanation;
use crate::store::Question;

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
}

pub fn run(
    common: &Common,
    ExplainArgs { line, month, tenant, workload, all, format }: ExplainArgs,
) -> anyhow::Result<()> {
    let ledger = common.ledger_to_read()?;
    let month = month.unwrap_or(Month::of(SystemTime::now().into(), &ledger.config.config.timezone));
    let (most_holdings, most_intervals) =
        if all || matches!(format, Listing::Json) { (u32::MAX, usize::MAX) } else { (25, 5) };
    let lines = ledger.explain(Question { month, line, tenant, workload, most_holdings, under: Vec::new() })?;
    drop(ledger);
    format.print(&lines, || {
        lines.iter().map(|own| explanation::render(own, most_intervals)).collect::<Vec<_>>().join("\n")
    })
}
