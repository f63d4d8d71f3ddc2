//! The flags that `import` and `backfill` share, and what both say afterwards.

use anyhow::anyhow;
use gpuledger_billing::render::numbers::number;
use gpuledger_model::text::table::layout;
use gpuledger_model::text::{in_words, printable};
use rust_decimal::Decimal;

use crate::import::Parsed;
use crate::import::identity::Resolution;
use crate::ipc::Ledger;
use crate::ledger::{Gain, ImportOrder, Imported, MonthGain};

/// A summary lists no more of a month's tenants. A dry run lists them all.
const MAX_TENANTS: usize = 10;

#[derive(clap::Args)]
#[command(next_help_heading = "What to store")]
pub struct Storing {
    /// Show what would change, by month and tenant, and store nothing
    #[arg(long)]
    dry_run: bool,
    /// Where a job may be a stored one, let it take that one's place
    #[arg(long, conflicts_with_all = ["keep", "add"])]
    replace: bool,
    /// Where a job may be a stored one, keep the stored one
    #[arg(long, conflicts_with = "add")]
    keep: bool,
    /// Where a job may be a stored one, bill both
    #[arg(long)]
    add: bool,
    /// Bill jobs in full that cannot be clipped, because no exporter meters their GPUs
    #[arg(long)]
    unmetered: bool,
}

/// Where the rows came from.
pub struct Provenance {
    pub name: String,
    pub bytes_sha256: Option<String>,
    /// The flags that decided what its values mean.
    pub reading: String,
    /// A sentence on the zone of its times.
    pub zone: Option<String>,
}

impl Storing {
    /// Stores the rows, and returns the summary.
    pub fn store(&self, ledger: &Ledger, source: Provenance, parsed: &Parsed) -> anyhow::Result<String> {
        let Provenance { name, bytes_sha256, reading, zone } = source;
        let answers = [(self.replace, Resolution::Replace), (self.keep, Resolution::Keep), (self.add, Resolution::Add)];
        let order = ImportOrder {
            file: name.clone(),
            sha256: parsed.digest.to_string(),
            bytes_sha256,
            mapping: parsed.mapping.clone(),
            reading,
            resolution: answers.into_iter().find_map(|(given, answer)| given.then_some(answer)),
            unmetered: self.unmetered,
            dry_run: self.dry_run,
        };
        let imported = ledger
            .import(order, &parsed.tables)
            .map_err(|error| anyhow!("nothing was imported from {name}: {error}"))?;

        let Imported { added, replaced, known, still_replaced, superseded, reread, import_id, gain } = imported;
        let jobs = added + replaced + known + superseded;
        let mut lines = vec![format!(
            "Read {} from {name}: {added} added, {replaced} replaced, {known} already known.",
            rows(jobs)
        )];
        if superseded > 0 {
            lines.push(format!("{} gave way to another row of the file with the same id.", rows(superseded)));
        }
        if still_replaced > 0 {
            lines.push(format!(
                "Another import stands over {still_replaced} of the known ones; see `gpuledger imports`."
            ));
        }
        lines.extend(
            reread.map(|id| format!("This reading replaces that of import {id}, which was of the same source.")),
        );
        lines.extend(zone.filter(|_| jobs > 0));
        lines.push(format!("Fields: {}.", parsed.mapping));
        lines.extend(parsed.notes.iter().cloned());
        let mut lines: Vec<String> = lines.iter().map(|line| printable(line)).collect();
        lines.push(describe(&gain, self.dry_run));
        lines.extend(import_id.map(|id| format!("This is import {id}. `gpuledger imports undo {id}` takes it back.")));
        Ok(lines.join("\n"))
    }
}

pub fn rows(count: usize) -> String {
    format!("{count} {}", if count == 1 { "row" } else { "rows" })
}

/// What the ledger has gained or lost, in all and by month and tenant.
pub fn describe(gain: &Gain, dry_run: bool) -> String {
    let mut lines = Vec::new();
    if !gain.clipped.is_empty() {
        let all: Decimal = gain.clipped.iter().map(|(_, hours)| hours).sum();
        let each = in_words(gain.clipped.iter().map(|(node, hours)| format!("{} {hours}", printable(node))));
        lines.push(format!("Clipped {all} GPU-hours that were metered already ({each})."));
    }
    let verb = match (gain.gpu_hours < Decimal::ZERO, dry_run) {
        (false, false) => "gained",
        (false, true) => "would gain",
        (true, false) => "lost",
        (true, true) => "would lose",
    };
    lines.push(format!("The ledger {verb} {} GPU-hours.", gain.gpu_hours.abs()));
    if !gain.months.is_empty() {
        let rows =
            gain.months.iter().flat_map(|month| tenant_rows(month, if dry_run { usize::MAX } else { MAX_TENANTS }));
        lines.push(layout(["Month", "Tenant", "GPU-hours"].map(str::to_owned).into(), rows.collect(), 2..3));
    }
    for MonthGain { month, corrected_in, .. } in &gain.months {
        lines.extend(corrected_in.map(|open| format!("{month} is closed, so its change is a correction in {open}.")));
    }
    if dry_run {
        lines.push("This was a dry run, and nothing has changed.".to_owned());
    }
    lines.join("\n")
}

/// The largest changes first.
fn tenant_rows(gain: &MonthGain, max_tenants: usize) -> Vec<Vec<String>> {
    let mut tenants = gain.tenants.clone();
    tenants.sort_by_key(|(_, hours)| -hours.abs());
    if tenants.len() > max_tenants {
        let rest = tenants.split_off(max_tenants - 1);
        tenants.push((format!("({} more)", rest.len()), rest.iter().map(|(_, hours)| hours).sum()));
    }
    let row = |(tenant, hours): (String, Decimal)| {
        let sign = if hours.is_sign_positive() { "+" } else { "" };
        vec![gain.month.to_string(), printable(&tenant), format!("{sign}{}", number(hours, 3))]
    };
    tenants.into_iter().map(row).collect()
}
