//! `gpuledger audit`

use anyhow::anyhow;
use gpuledger_model::config::Moment;
use gpuledger_model::text::printable;
use gpuledger_model::text::table::layout;

use super::{Common, Listing};
use crate::store::AuditEntry;

#[derive(clap::Args)]
pub struct AuditArgs {
    /// Only since this date or time
    #[arg(long, value_name = "WHEN")]
    since: Option<Moment>,
    #[arg(long, value_enum, default_value_t)]
    format: Listing,
}

fn row(AuditEntry { at, actor, action, detail, outcome }: &AuditEntry) -> Vec<String> {
    let given = detail.as_object().into_iter().flatten().filter(|own| !own.1.is_null());
    let detail = given.map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(" ");
    [&at.floor(1_000).to_string(), actor, action, &detail, outcome.as_deref().unwrap_or("unknown")]
        .map(printable)
        .into()
}

pub fn run(common: &Common, args: &AuditArgs) -> anyhow::Result<()> {
    let ledger = common.ledger_to_read()?;
    let since = args.since.map(|own| own.in_zone(&ledger.config.config.timezone)).transpose();
    let all = ledger.audit(since.map_err(|cause| anyhow!(cause))?.unwrap_or_default())?;
    drop(ledger);
    args.format.print(&all, || match &all[..] {
        [] => "The audit log has no entry.\n".to_owned(),
        all => {
            let header = ["When", "Who", "Action", "Detail", "Outcome"].map(str::to_owned);
            layout(header.into(), all.iter().map(row).collect(), 0..0) + "\n"
        }
    })
}
