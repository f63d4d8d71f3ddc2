//! `gpuledger close` freezes the statement of a month that has ended, or previews it.

use anyhow::bail;
use gpuledger_billing::render::numbers::number;
use gpuledger_billing::{Preview, Statement, TenantChange, UnusedRate};
use gpuledger_model::text::printable;
use gpuledger_model::text::table::{SIMULATED_NOTICE, layout};
use gpuledger_model::time::Month;
use rust_decimal::Decimal;

use super::{CommonArgs, parse_reason, print_line};
use crate::ledger::{CloseCommand, CloseOutcome};

const MAX_GAPS_SHOWN: usize = 20;

/// The arguments of `gpuledger close`.
#[derive(clap::Args)]
#[command(after_help = "A closed month never changes. Later changes to it appear as corrections in the month after \
    the latest closed one.")]
pub struct CloseArgs {
    /// Close this month
    #[arg(long, value_name = "YYYY-MM")]
    month: Month,
    /// Close the month despite usage that is unpriced or set aside, a missing cost centre, or too much unknown time.
    /// The reason is recorded
    #[arg(long = "override", value_name = "REASON", value_parser = parse_reason)]
    override_reason: Option<String>,
    /// Only show what would happen, what changed most since the month before, and which rates priced nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn run(common: &CommonArgs, CloseArgs { month, override_reason, dry_run }: CloseArgs) -> anyhow::Result<()> {
    let outcome = common.existing_ledger()?.close(CloseCommand { month, override_reason, dry_run })?;
    if !dry_run && matches!(outcome, CloseOutcome::Closed { .. }) {
        crate::ipc::known_configs::remember(&common.data_dir(), common.config.as_deref());
    }
    match outcome {
        CloseOutcome::Refused { objections, gaps, can_override, preview } => {
            if let Some(preview) = preview {
                print_line(&describe_preview(&preview))?;
            }
            bail!(
                "{month} was not closed:{}{}\nFix that{}.",
                prefixed_lines("  ", &objections, usize::MAX),
                prefixed_lines("  Unknown time on ", &gaps, MAX_GAPS_SHOWN),
                if can_override { ", or close it as it is with --override REASON" } else { "" }
            )
        }
        CloseOutcome::Already(statement) => print_line(&describe_statement(&statement, "was closed already")),
        CloseOutcome::Closed { statement, left_open, preview } => {
            if let Some(earlier) = left_open {
                eprintln!("note: {earlier} has usage, and is still open");
            }
            match preview {
                Some(preview) => print_line(&format!(
                    "{}\n\n{}",
                    describe_statement(&statement, "would close"),
                    describe_preview(&preview)
                )),
                None => print_line(&describe_statement(&statement, "is closed")),
            }
        }
    }
}

/// Compares the month with the one before it, and lists the rates that priced nothing.
fn describe_preview(preview: &Preview) -> String {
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
        let rates: Vec<String> = preview.unused_rates.iter().map(describe_unused_rate).collect();
        text += &format!("\n\nRates that priced nothing:{}", prefixed_lines("  ", &rates, usize::MAX));
    }
    text
}

fn money(amount: Option<Decimal>) -> String {
    amount.map_or("unpriced".to_owned(), |amount| number(amount, amount.scale()))
}

fn change_row(change: &TenantChange) -> Vec<String> {
    let difference = match change.cost_change {
        Some(amount) if amount > Decimal::ZERO => format!("+{}", money(Some(amount))),
        Some(amount) => money(Some(amount)),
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

fn describe_unused_rate(rate: &UnusedRate) -> String {
    let when = if rate.in_force { "" } else { ", which is not in force in this month" };
    format!("line {}: [[rate]] number {} ({}){when}", rate.line, rate.entry, rate.terms)
}

/// Puts each of the first `max_lines` texts on a new line, after `prefix`. Only lists of nodes are given a limit, so
/// the last line counts the rest as nodes.
fn prefixed_lines(prefix: &str, texts: &[String], max_lines: usize) -> String {
    let mut lines: String = texts.iter().take(max_lines).map(|text| format!("\n{prefix}{}", printable(text))).collect();
    if texts.len() > max_lines {
        lines += &format!("\n{prefix}{} more nodes", texts.len() - max_lines);
    }
    lines
}

/// Summarises the statement. `outcome` follows the month's name, and is a phrase such as "is closed".
fn describe_statement(statement: &Statement, outcome: &str) -> String {
    let Statement { month, currency, total, corrections_total, .. } = statement;
    let total = money(Some(*total));
    let corrections = money(Some(*corrections_total));
    let notice = if statement.simulated { SIMULATED_NOTICE } else { "" };
    let mut text = format!("{notice}{month} {outcome}: {total} {currency}");
    text += &format!(" for {} tenants, with {corrections} of corrections.", statement.tenants.len());
    if let Some(closed) = &statement.closed {
        text += &prefixed_lines("Overridden: ", &closed.overridden, usize::MAX);
        text += &prefixed_lines("Tolerated: ", &closed.tolerated, MAX_GAPS_SHOWN);
        if !closed.hash.is_empty() {
            text += &format!(
                "\nIts hash is {}. Keep that elsewhere: it vouches for every month closed so far.",
                closed.hash
            );
        }
    }
    text
}
