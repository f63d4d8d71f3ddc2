//! `gpuledger set-aside` lists the batches that were not booked, and books or dismisses them.

use std::time::Duration;

use anyhow::ensure;
use gpuledger_model::text::printable;
use gpuledger_model::text::table::layout;
use gpuledger_model::time::parse_duration;

use super::{CommonArgs, ListFormat, parse_reason, print_line};
use crate::ledger::{DismissCommand, RebookCommand, Rebooked, SetAside};

/// The arguments of `gpuledger set-aside`.
#[derive(clap::Args)]
pub struct SetAsideArgs {
    #[command(subcommand)]
    command: Option<Command>,
    /// Print the list in this format
    #[arg(long, value_enum, default_value_t)]
    format: ListFormat,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Book the usage whose dates have passed. This cannot be undone, so try --dry-run first
    Book {
        /// Book only this node's batches
        #[arg(long, value_name = "NAME")]
        node: Option<String>,
        /// Date the usage earlier by this much, such as "400d 3h". Use this for a node whose clock was ahead
        #[arg(long, value_name = "TIME", value_parser = parse_duration, requires = "node")]
        earlier_by: Option<Duration>,
        /// Only show what would happen
        #[arg(long)]
        dry_run: bool,
    },
    /// Leave the batches unbooked, so that they neither fail `verify` nor block a close. The ledger keeps them
    Dismiss {
        /// Dismiss only this node's batches
        #[arg(long, value_name = "NAME")]
        node: Option<String>,
        /// Record this reason in the audit log
        #[arg(long, value_parser = parse_reason, required_unless_present = "undo")]
        reason: Option<String>,
        /// Also dismiss usage that could be booked. Nobody is then billed for it
        #[arg(long, conflicts_with = "undo")]
        forfeit_usage: bool,
        /// Undo earlier dismissals instead
        #[arg(long, conflicts_with = "reason")]
        undo: bool,
    },
}

pub fn run(common: &CommonArgs, args: SetAsideArgs) -> anyhow::Result<()> {
    match args.command {
        None => {
            let groups = common.ledger_to_read()?.set_aside()?;
            args.format.print(&groups, || table(&groups))
        }
        Some(Command::Book { node, earlier_by, dry_run }) => {
            let rebooked = common.existing_ledger()?.rebook(RebookCommand { node, earlier_by, dry_run })?;
            print_line(&summary(&rebooked, dry_run))
        }
        Some(Command::Dismiss { node, reason, forfeit_usage, undo }) => {
            let count = common.existing_ledger()?.dismiss(DismissCommand { node, reason, forfeit_usage })?;
            ensure!(
                count > 0,
                "there are no such batches; `gpuledger set-aside` lists them, and usage that could be booked needs --forfeit-usage"
            );
            print_line(&format!("{count} batches are {}dismissed.", if undo { "no longer " } else { "" }))
        }
    }
}

/// Writes milliseconds as seconds with three decimals.
pub(super) fn format_seconds(ms: u64) -> String {
    format!("{}.{:03}", ms / 1_000, ms % 1_000)
}

fn table(groups: &[SetAside]) -> String {
    if groups.is_empty() {
        return "Nothing is set aside.\n".to_owned();
    }
    let row = |group: &SetAside| {
        let mut cells =
            vec![printable(group.node.as_deref().unwrap_or("-")), group.reason.clone(), group.batches.to_string()];
        match &group.unbooked {
            Some(usage) => cells.extend([
                format_seconds(usage.gpu_ms),
                usage.start.floor(1_000).to_string(),
                usage.end.floor(1_000).to_string(),
                days_and_time(usage.ahead_ms),
            ]),
            None => cells.extend(["-"; 4].map(str::to_owned)),
        }
        cells.push(printable(&group.latest_detail));
        cells
    };
    let header = ["Node", "Reason", "Batches", "Unbooked GPU-seconds", "From", "Until", "Ahead by", "Latest cause"];
    layout(header.map(str::to_owned).into(), groups.iter().map(row).collect(), 2..4) + "\n"
}

/// Writes a duration in the form that `--earlier-by` accepts.
fn days_and_time(ms: i64) -> String {
    let seconds = ms.max(0) / 1_000;
    format!("{}d {}h {}m {}s", seconds / 86_400, seconds / 3_600 % 24, seconds / 60 % 60, seconds % 60)
}

fn summary(rebooked: &Rebooked, dry_run: bool) -> String {
    let Rebooked { batches, gpu_ms, overlap_gpu_ms, still_ahead, malformed, failed } = *rebooked;
    let verb = if dry_run { "Would book" } else { "Booked" };
    let mut text = format!("{verb} {} GPU-seconds from {batches} batches.", format_seconds(gpu_ms));
    if overlap_gpu_ms > 0 {
        let overlap = format_seconds(overlap_gpu_ms);
        text += &format!("\nAnother {overlap} GPU-seconds of them fall on time that is booked.");
    }
    if still_ahead > 0 {
        text += &format!(
            "\n{still_ahead} batches are dated in the future. Set this machine's clock right, or give --node and --earlier-by."
        );
    }
    if malformed > 0 {
        text += &format!("\n{malformed} batches are malformed, and can only be dismissed.");
    }
    if failed > 0 {
        text += &format!("\n{failed} batches fail the commit, and stay set aside. The log has the cause.");
    }
    text
}
