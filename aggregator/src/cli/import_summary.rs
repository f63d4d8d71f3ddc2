//! Stores the rows of `import` and `backfill`, and summarises what that changed. Both commands share these flags.

use anyhow::anyhow;
use gpuledger_billing::render::numbers::number;
use gpuledger_model::text::table::layout;
use gpuledger_model::text::{join_with_and, printable};
use rust_decimal::Decimal;

use crate::import::Parsed;
use crate::import::identity::Resolution;
use crate::ipc::LedgerClient;
use crate::ledger::{Gain, ImportCommand, ImportOutcome, MonthGain};

/// A summary has at most this many rows for each month. A dry run lists every tenant.
const MAX_TENANTS: usize = 10;

/// The flags that decide what is stored of the rows that were read.
#[derive(clap::Args)]
#[command(next_help_heading = "What to store")]
pub struct StoreArgs {
    /// Show what would change, by month and tenant, and store nothing
    #[arg(long)]
    dry_run: bool,
    /// If a job may be the same as a stored job, replace the stored job with it
    #[arg(long, conflicts_with_all = ["keep", "add"])]
    replace: bool,
    /// If a job may be the same as a stored job, keep only the stored job
    #[arg(long, conflicts_with = "add")]
    keep: bool,
    /// If a job may be the same as a stored job, bill both
    #[arg(long)]
    add: bool,
    /// Bill in full the jobs that cannot be clipped to unmetered time. Use this only if no exporter meters their GPUs
    #[arg(long)]
    unmetered: bool,
}

/// Where the rows came from, and how they were read.
pub struct Provenance {
    /// The file's path, or the server's URL.
    pub name: String,
    /// The digest of the file before it was decoded. A backfill has none.
    pub bytes_sha256: Option<String>,
    /// The flags that decided what the source's values mean.
    pub reading: String,
    /// The summary's sentence on the zone in which local times were read.
    pub zone: Option<String>,
}

impl StoreArgs {
    fn resolution(&self) -> Option<Resolution> {
        if self.replace {
            Some(Resolution::Replace)
        } else if self.keep {
            Some(Resolution::Keep)
        } else if self.add {
            Some(Resolution::Add)
        } else {
            None
        }
    }

    /// Stores the rows, and returns the summary.
    pub fn store(&self, ledger: &LedgerClient, source: Provenance, parsed: &Parsed) -> anyhow::Result<String> {
        let Provenance { name, bytes_sha256, reading, zone } = source;
        let command = ImportCommand {
            file: name.clone(),
            sha256: parsed.digest.to_string(),
            bytes_sha256,
            mapping: parsed.mapping.clone(),
            reading,
            resolution: self.resolution(),
            unmetered: self.unmetered,
            dry_run: self.dry_run,
        };
        let imported = ledger
            .import(command, &parsed.tables)
            .map_err(|error| anyhow!("nothing was imported from {name}: {error}"))?;

        let ImportOutcome { added, replaced, known, still_replaced, superseded, reread, import_id, gain } = imported;
        let jobs = added + replaced + known + superseded;
        let mut lines = vec![format!(
            "Read {} from {name}: {added} added, {replaced} replaced, {known} already known.",
            row_count(jobs)
        )];
        if superseded > 0 {
            lines.push(format!("Another row of the file with the same id superseded {}.", row_count(superseded)));
        }
        if still_replaced > 0 {
            lines
                .push(format!("Another import overrides {still_replaced} of the known ones; see `gpuledger imports`."));
        }
        if let Some(id) = reread {
            lines.push(format!("This reading replaces that of import {id}, which was of the same source."));
        }
        if jobs > 0
            && let Some(zone) = zone
        {
            lines.push(zone);
        }
        lines.push(format!("Fields: {}.", parsed.mapping));
        lines.extend(parsed.notes.iter().cloned());

        let mut lines: Vec<String> = lines.iter().map(|line| printable(line)).collect();
        lines.push(describe_gain(&gain, self.dry_run));
        if let Some(id) = import_id {
            lines.push(format!("This is import {id}. `gpuledger imports undo {id}` takes it back."));
        }
        Ok(lines.join("\n"))
    }
}

/// Writes a count with its noun, as in "1 row" or "2 rows".
pub fn row_count(count: usize) -> String {
    format!("{count} {}", if count == 1 { "row" } else { "rows" })
}

/// Describes what the ledger has gained or lost, in total and by month and tenant.
pub fn describe_gain(gain: &Gain, dry_run: bool) -> String {
    let mut lines = Vec::new();
    if !gain.clipped.is_empty() {
        let total: Decimal = gain.clipped.iter().map(|(_, hours)| hours).sum();
        let by_node = join_with_and(gain.clipped.iter().map(|(node, hours)| format!("{} {hours}", printable(node))));
        lines.push(format!("Clipped {total} GPU-hours that were metered already ({by_node})."));
    }
    let verb = match (gain.gpu_hours < Decimal::ZERO, dry_run) {
        (false, false) => "gained",
        (false, true) => "would gain",
        (true, false) => "lost",
        (true, true) => "would lose",
    };
    lines.push(format!("The ledger {verb} {} GPU-hours.", gain.gpu_hours.abs()));
    if !gain.months.is_empty() {
        let max_tenants = if dry_run { usize::MAX } else { MAX_TENANTS };
        let rows = gain.months.iter().flat_map(|month| tenant_rows(month, max_tenants));
        lines.push(layout(["Month", "Tenant", "GPU-hours"].map(str::to_owned).into(), rows.collect(), 2..3));
    }
    for MonthGain { month, corrected_in, .. } in &gain.months {
        if let Some(open) = corrected_in {
            lines.push(format!("{month} is closed, so its change is a correction in {open}."));
        }
    }
    if dry_run {
        lines.push("This was a dry run, and nothing has changed.".to_owned());
    }
    lines.join("\n")
}

/// Returns a month's rows, with the largest changes first. The last row sums up the tenants that do not fit.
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
