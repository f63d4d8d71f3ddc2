//! `gpuledger close`

use anyhow::bail;
use gpuledger_billing::render::numbers::number;
use gpuledger_billing::{Preview, Statement, TenantChange, UnusedRate};
use gpuledger_model::text::printable;
use gpuledger_model::text::table::{SIMULATED, layout};
use gpuledger_model::time::Month;
use rust_decimal::Decimal;

use super::{Common, reason, say};
use crate::ledger::{CloseOrder, Closing};

const GAPS_SHOWN: usize = 20;

#[derive(clap::Args)]
#[command(
    after_help = "A closed month never changes. What comes later is a correction in the month after the latest closed one."
)]
pub struct CloseArgs {
    #[arg(long, value_name = "YYYY-MM")]
    month: Month,
    /// Close it despite usage that is unpriced or set aside, a missing cost centre, or too much unknown time; the reason is recorded
    #[arg(long = "override", value_name = "REASON", value_parser = reason)]
    override_reason: Option<String>,
    /// Only say what would happen, what changed most against the month before, and which rates priced nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn run(common: &Common, CloseArgs { month, override_reason, dry_run }: CloseArgs) -> anyhow::Result<()> {
    let closing = common.existing_ledger()?.close(CloseOrder { month, override_reason, dry_run })?;
    if !dry_run && matches!(closing, Closing::Closed { .. }) {
        crate::ipc::known_configs::remember(&common.data_dir(), common.config.as_deref());
    }
    match closing {
        Closing::Refused { objections, gaps, can_override, preview } => {
            if let Some(preview) = preview {
                say(&previewed(&preview))?;
            }
            bail!(
                "{month} was not closed:{}{}\nMend that{}.",
                list("  ", &objections, usize::MAX),
                list("  Unknown time on ", &gaps, GAPS_SHOWN),
                if can_override { ", or close it as it is with --override REASON" } else { "" }
            )
        }
        Closing::Already(statement) => say(&described(&statement, "was closed already")),
        Closing::Closed { statement, left_open, preview } => {
            if let Some(earlier) = left_open {
                eprintln!("note: {earlier} has usage, and is still open");
            }
            match preview {
                Some(preview) => say(&format!("{}\n\n{}", described(&statement, "would close"), previewed(&preview))),
                None => say(&described(&statement, "is closed")),
            }
        }
    }
}

fn previewed(preview: &Preview) -> String {
    let Preview { previous_month, previous_currency, previous_total, .. } = preview;
    let mut text = format!("{previous_month} came to {} {previous_currency}. ", money(Some(*previous_total)));
    if preview.changes.is_empty() {
        text += "No tenant's cost or GPU-hours changed.";
    } else {
        let header = ["Tenant", "Cost before", "Cost now", "Change", "GPU-hours before", "GPU-hours now"];
        text += "What changed most since then:\n";
        text += &layout(header.map(str::to_owned).into(), preview.changes.iter().map(change_row).collect(), 1..6);
    }
    if !preview.unused_rates.is_empty() {
        let rates: Vec<String> = preview.unused_rates.iter().map(unused_rate).collect();
        text += &format!("\n\nRates that priced nothing:{}", list("  ", &rates, usize::MAX));
    }
    text
}

fn money(sum: Option<Decimal>) -> String {
    sum.map_or("unpriced".to_owned(), |sum| number(sum, sum.scale()))
}

fn change_row(change: &TenantChange) -> Vec<String> {
    let difference = match change.cost_change {
        Some(sum) if sum > Decimal::ZERO => format!("+{}", money(Some(sum))),
        Some(sum) => money(Some(sum)),
        None => "-".to_owned(),
    };
    vec![
        printable(&change.tenant),
        money(change.previous_cost),
        money(change.cost),
        difference,
        number(change.previous_gpu_hours, 3),
        number(change.gpu_hours, 3),
    ]
}

fn unused_rate(rate: &UnusedRate) -> String {
    let when = if rate.in_force { "" } else { ", which is not in force in this month" };
    format!("line {}: [[rate]] number {} ({}){when}", rate.line, rate.entry, rate.terms)
}

/// Each item on a line of its own, after a line end.
fn list(prefix: &str, items: &[String], most: usize) -> String {
    let more = (items.len() > most).then(|| format!("\n{prefix}{} more nodes", items.len() - most));
    items.iter().take(most).map(|item| format!("\n{prefix}{}", printable(item))).chain(more).collect()
}

fn described(statement: &Statement, what: &str) -> String {
    let Statement { month, currency, total, corrections_total, .. } = statement;
    let [total, corrections] = [total, corrections_total].map(|sum| number(*sum, sum.scale()));
    let mut text = format!("{}{month} {what}: {total} {currency}", if statement.simulated { SIMULATED } else { "" });
    text += &format!(" for {} tenants, with {corrections} of corrections.", statement.tenants.len());
    if let Some(closed) = &statement.closed {
        text += &(list("Overridden: ", &closed.overridden, usize::MAX)
            + &list("Tolerated: ", &closed.tolerated, GAPS_SHOWN));
        if !closed.hash.is_empty() {
            text += &format!(
                "\nIts hash is {}. Keep that elsewhere: it vouches for every month closed so far.",
                closed.hash
            );
        }
    }
    text
}
