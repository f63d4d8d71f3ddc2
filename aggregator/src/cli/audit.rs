//! `gpuledger audit` lists what administrators have changed.

use anyhow::anyhow;
use gpuledger_model::config::Moment;
use gpuledger_model::text::printable;
use gpuledger_model::text::table::layout;

use super::{CommonArgs, ListFormat};
use crate::store::AuditEntry;

/// The arguments of `gpuledger audit`.
#[derive(clap::Args)]
pub struct AuditArgs {
    /// List only the entries since this date or time
    #[arg(long, value_name = "WHEN")]
    since: Option<Moment>,
    /// Print the list in this format
    #[arg(long, value_enum, default_value_t)]
    format: ListFormat,
}

fn row(AuditEntry { at, actor, action, detail, outcome }: &AuditEntry) -> Vec<String> {
    let mut assignments = Vec::new();
    if let Some(fields) = detail.as_object() {
        let given = fields.iter().filter(|(_, value)| !value.is_null());
        assignments.extend(given.map(|(key, value)| format!("{key}={value}")));
    }
    let detail = assignments.join(" ");
    [&at.floor(1_000).to_string(), actor, action, &detail, outcome.as_deref().unwrap_or("unknown")]
        .map(printable)
        .into()
}

pub fn run(common: &CommonArgs, args: &AuditArgs) -> anyhow::Result<()> {
    let ledger = common.ledger_to_read()?;
    let since = args.since.map(|moment| moment.in_zone(&ledger.config.config.timezone)).transpose();
    let entries = ledger.audit(since.map_err(|cause| anyhow!(cause))?.unwrap_or_default())?;
    drop(ledger);
    args.format.print(&entries, || table(&entries))
}

fn table(entries: &[AuditEntry]) -> String {
    if entries.is_empty() {
        return "The audit log has no entry.\n".to_owned();
    }
    let header = ["When", "Who", "Action", "Detail", "Outcome"].map(str::to_owned);
    layout(header.into(), entries.iter().map(row).collect(), 0..0) + "\n"
}
