//! `gpuledger archive`, which writes, lists and checks snapshots of the ledger.

use anyhow::{Context, ensure};
use gpuledger_model::config::{AggregatorName, Config, Location};
use gpuledger_model::text::table::layout;
use gpuledger_model::text::{join_with_and, printable};
use gpuledger_model::time::Timestamp;
use gpuledger_service::config::ConfigFile;
use serde::Serialize;

use super::{CommonArgs, ListFormat, print_line};
use crate::archive::{self, ArchivePrefix, Manifest, Storage, WrittenSnapshot};

/// The subcommands of `gpuledger archive`.
#[derive(clap::Subcommand)]
pub enum ArchiveCommand {
    /// Take a snapshot of the ledger; only what has changed since the last snapshot is written
    Write {
        #[command(flatten)]
        target: Target,
        /// Write every file again, even if the archive is damaged or has data that this ledger lacks
        #[arg(long)]
        replace: bool,
    },
    /// List the snapshots of every aggregator, or of the one that --name gives
    List {
        #[command(flatten)]
        target: Target,
        /// Print the list in this format
        #[arg(long, value_enum, default_value_t)]
        format: ListFormat,
    },
    /// Read every file of each aggregator's last snapshot, and fail if one is missing or damaged
    Check(Target),
}

/// The archive that a subcommand works on, and the aggregator within it.
#[derive(clap::Args)]
pub struct Target {
    /// The archive, which is a folder or s3://BUCKET/PREFIX [default: archive.location]
    location: Option<Location>,
    /// The aggregator's name in the archive [default for writing: archive.name, or else the cluster's name]
    #[arg(long)]
    name: Option<AggregatorName>,
}

/// One row of `gpuledger archive list`, which is also its JSON form.
#[derive(Serialize)]
struct SnapshotSummary {
    aggregator: String,
    snapshot: u64,
    taken: String,
    files: usize,
    rows: u64,
    bytes: u64,
}

impl SnapshotSummary {
    fn new(prefix: &ArchivePrefix, manifest: &Manifest) -> SnapshotSummary {
        SnapshotSummary {
            aggregator: prefix.name.to_string(),
            snapshot: manifest.snapshot,
            taken: Timestamp(manifest.taken_ms).floor(1_000).to_string(),
            files: manifest.files().count(),
            rows: manifest.files().map(|file| file.partition.rows).sum(),
            bytes: manifest.files().map(|file| file.bytes).sum(),
        }
    }

    fn cells(&self) -> Vec<String> {
        vec![
            self.aggregator.clone(),
            self.snapshot.to_string(),
            self.taken.clone(),
            self.files.to_string(),
            self.rows.to_string(),
            mib(self.bytes),
        ]
    }
}

fn mib(bytes: u64) -> String {
    format!("{:.1}", bytes as f64 / f64::from(1 << 20))
}

/// Opens the archive at `location`, or else the one that the configuration names.
pub(super) async fn open(location: Option<&Location>, config: &Config, create: bool) -> anyhow::Result<Storage> {
    let location = location
        .or(config.archive.location.as_ref())
        .context("name the archive, here or as archive.location: a folder, or s3://BUCKET/PREFIX")?;
    Ok(Storage::open(location, &config.archive, create).await?)
}

/// Returns the prefixes of all aggregators, or the one called `name`. It fails if that leaves none.
pub(super) async fn prefixes(storage: &Storage, name: Option<&AggregatorName>) -> anyhow::Result<Vec<ArchivePrefix>> {
    let location = &storage.location;
    let mut prefixes = ArchivePrefix::list(storage).await?;
    ensure!(!prefixes.is_empty(), "{location} holds no snapshot; `gpuledger archive write` makes one");
    if let Some(name) = name {
        let others = join_with_and(prefixes.iter().map(|prefix| prefix.name.to_string()));
        prefixes.retain(|prefix| prefix.name == *name);
        ensure!(!prefixes.is_empty(), "{location} has no aggregator {name}, but {others}; choose with --name");
    }
    Ok(prefixes)
}

/// Runs a command's asynchronous part on this thread.
pub(super) fn block_on(command: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(command)
}

/// Runs one subcommand of `gpuledger archive`.
pub fn run(common: &CommonArgs, command: ArchiveCommand) -> anyhow::Result<()> {
    block_on(async {
        match command {
            ArchiveCommand::Write { target, replace } => write(common, target, replace).await,
            ArchiveCommand::List { target, format } => list(&open_to_read(common, &target).await?, format).await,
            ArchiveCommand::Check(target) => check(&open_to_read(common, &target).await?).await,
        }
    })
}

async fn open_to_read(common: &CommonArgs, target: &Target) -> anyhow::Result<Vec<ArchivePrefix>> {
    let config = ConfigFile::load_without_terms(common.config.as_deref())?.config;
    let storage = open(target.location.as_ref(), &config, false).await?;
    prefixes(&storage, target.name.as_ref()).await
}

async fn write(common: &CommonArgs, target: Target, replace: bool) -> anyhow::Result<()> {
    let ledger = common.existing_ledger()?;
    let config = ledger.config.clone();
    let name = match target.name {
        Some(name) => name,
        None => ArchivePrefix::configured_name(&config.config)?,
    };
    let prefix = ArchivePrefix { storage: open(target.location.as_ref(), &config.config, true).await?, name };

    // The closure owns the ledger, so the ledger is closed before the upload begins.
    let written = archive::write(&prefix, &config, replace, move |command| ledger.export(command)).await;
    archive::give_to_ledger_owner(&prefix, &common.data_dir())?;
    let WrittenSnapshot { manifest, new_files, new_bytes, prune_error } = written?;
    if let Some(error) = prune_error {
        eprintln!("warning: older snapshots stay for now: {error}");
    }

    let SnapshotSummary { aggregator, snapshot, files, rows, bytes, .. } = SnapshotSummary::new(&prefix, &manifest);
    print_line(&format!(
        "Wrote snapshot {snapshot} of {aggregator} to {}: {rows} rows in {files} files of {} MiB. \
         New: {new_files} files of {} MiB.",
        prefix.storage.location,
        mib(bytes),
        mib(new_bytes)
    ))
}

async fn list(prefixes: &[ArchivePrefix], format: ListFormat) -> anyhow::Result<()> {
    let mut summaries = Vec::new();
    let mut unreadable = 0;
    for prefix in prefixes {
        for snapshot in prefix.snapshots().await? {
            match prefix.manifest(snapshot).await {
                Ok(manifest) => summaries.push(SnapshotSummary::new(prefix, &manifest)),
                Err(error) => {
                    eprintln!("{}", printable(&error.to_string()));
                    unreadable += 1;
                }
            }
        }
    }

    format.print(&summaries, || {
        let header = ["Aggregator", "Snapshot", "Taken", "Files", "Rows", "MiB"].map(String::from).into();
        layout(header, summaries.iter().map(SnapshotSummary::cells).collect(), [1, 3, 4, 5]) + "\n"
    })?;
    ensure!(unreadable == 0, "{unreadable} snapshots cannot be read");
    Ok(())
}

async fn check(prefixes: &[ArchivePrefix]) -> anyhow::Result<()> {
    let mut fault_count = 0;
    for prefix in prefixes {
        let Some(&snapshot) = prefix.snapshots().await?.last() else { continue };
        let faults = match prefix.manifest(snapshot).await {
            Ok(manifest) => prefix.check_files(&manifest).await,
            Err(error) => vec![error],
        };
        for fault in &faults {
            print_line(&format!("Fault: {}", printable(&fault.to_string())))?;
        }
        if faults.is_empty() {
            print_line(&format!("Snapshot {snapshot} of {} is intact.", prefix.name))?;
        }
        fault_count += faults.len();
    }
    let noun = if fault_count == 1 { "fault" } else { "faults" };
    ensure!(
        fault_count == 0,
        "the archive has {fault_count} {noun}; `gpuledger archive write --replace` writes every file again"
    );
    Ok(())
}
