//! `gpuledger archive`

use anyhow::{Context, ensure};
use gpuledger_model::config::{AggregatorName, Config, Location};
use gpuledger_model::text::table::layout;
use gpuledger_model::text::{in_words, printable};
use gpuledger_model::time::Timestamp;
use gpuledger_service::config::ConfigFile;
use serde::Serialize;

use super::{Common, Listing, say};
use crate::archive::{self, Manifest, Place, Shelf, Written};

#[derive(clap::Subcommand)]
pub enum ArchiveCommand {
    /// Take a snapshot; only what has changed since the last one is written
    Write {
        #[command(flatten)]
        target: Target,
        /// Write every file anew, even if the archive is damaged or has what this ledger lacks
        #[arg(long)]
        replace: bool,
    },
    /// List the snapshots of every aggregator, or of one
    List {
        #[command(flatten)]
        target: Target,
        #[arg(long, value_enum, default_value_t)]
        format: Listing,
    },
    /// Read all of each aggregator's last snapshot; fails if a file is missing or damaged
    Check(Target),
}

#[derive(clap::Args)]
pub struct Target {
    /// A folder, or s3://BUCKET/PREFIX [default: archive.location]
    location: Option<Location>,
    /// The aggregator's name in the archive [default for writing: archive.name, else the cluster]
    #[arg(long)]
    name: Option<AggregatorName>,
}

#[derive(Serialize)]
struct Listed {
    aggregator: String,
    snapshot: u64,
    taken: String,
    files: usize,
    rows: u64,
    bytes: u64,
}

impl Listed {
    fn of(shelf: &Shelf, manifest: &Manifest) -> Listed {
        Listed {
            aggregator: shelf.name.to_string(),
            snapshot: manifest.snapshot,
            taken: Timestamp(manifest.taken_ms).floor(1_000).to_string(),
            files: manifest.files().count(),
            rows: manifest.files().map(|own| own.partition.rows).sum(),
            bytes: manifest.files().map(|own| own.bytes).sum(),
        }
    }
}

fn mib(bytes: u64) -> String {
    format!("{:.1}", bytes as f64 / f64::from(1 << 20))
}

pub(super) fn open(location: Option<&Location>, config: &Config, create: bool) -> anyhow::Result<Place> {
    let location = location.or(config.archive.location.as_ref());
    let location =
        location.context("name the archive, here or as archive.location: a folder, or s3://BUCKET/PREFIX")?;
    Ok(Place::open(location, &config.archive, create)?)
}

/// All of them, or the one of that name. There is at least one.
pub(super) async fn shelves(place: &Place, name: Option<&AggregatorName>) -> anyhow::Result<Vec<Shelf>> {
    let mut all = Shelf::all(place).await?;
    ensure!(!all.is_empty(), "{} holds no snapshot; `gpuledger archive write` makes one", place.location);
    if let Some(name) = name {
        let others = in_words(all.iter().map(|own| own.name.to_string()));
        all.retain(|own| own.name == *name);
        ensure!(!all.is_empty(), "{} has no aggregator {name}, but {others}; choose with --name", place.location);
    }
    Ok(all)
}

pub(super) fn block_on(work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

pub fn run(common: &Common, command: ArchiveCommand) -> anyhow::Result<()> {
    let to_read = async |target: &Target| {
        let config = ConfigFile::load(common.config.as_deref())?.config;
        shelves(&open(target.location.as_ref(), &config, false)?, target.name.as_ref()).await
    };
    block_on(async {
        match command {
            ArchiveCommand::Write { target, replace } => write(common, target, replace).await,
            ArchiveCommand::List { target, format } => list(&to_read(&target).await?, format).await,
            ArchiveCommand::Check(target) => check(&to_read(&target).await?).await,
        }
    })
}

async fn write(common: &Common, target: Target, replace: bool) -> anyhow::Result<()> {
    let ledger = common.existing_ledger()?;
    let config = ledger.config.clone();
    let name = target.name.map_or_else(|| Shelf::name_in(&config.config), Ok)?;
    let shelf = Shelf { place: open(target.location.as_ref(), &config.config, true)?, name };
    // The ledger is let go before the upload begins.
    let written = archive::write(&shelf, &config, replace, move |order| ledger.export(order)).await;
    archive::modes::hand_over(&shelf, &common.data_dir())?;
    let Written { manifest, new_files, new_bytes, not_pruned } = written?;
    not_pruned.into_iter().for_each(|error| eprintln!("warning: older snapshots stay for now: {error}"));
    let Listed { aggregator, snapshot, files, rows, bytes, .. } = Listed::of(&shelf, &manifest);
    say(&format!(
        "Wrote snapshot {snapshot} of {aggregator} to {}: {rows} rows in {files} files of {} MiB. New: {new_files} files of {} MiB.",
        shelf.place.location,
        mib(bytes),
        mib(new_bytes)
    ))
}

async fn list(shelves: &[Shelf], format: Listing) -> anyhow::Result<()> {
    let (mut all, mut unread) = (Vec::new(), 0);
    for shelf in shelves {
        for snapshot in shelf.snapshots().await? {
            match shelf.manifest(snapshot).await {
                Ok(manifest) => all.push(Listed::of(shelf, &manifest)),
                Err(error) => {
                    eprintln!("{}", printable(&error.to_string()));
                    unread += 1;
                }
            }
        }
    }
    format.print(&all, || {
        let header = ["Aggregator", "Snapshot", "Taken", "Files", "Rows", "MiB"].map(String::from).into();
        let row = |Listed { aggregator, snapshot, taken, files, rows, bytes }: &Listed| {
            vec![
                aggregator.clone(),
                snapshot.to_string(),
                taken.clone(),
                files.to_string(),
                rows.to_string(),
                mib(*bytes),
            ]
        };
        layout(header, all.iter().map(row).collect(), [1, 3, 4, 5])
    })?;
    ensure!(unread == 0, "{unread} snapshots cannot be read");
    Ok(())
}

async fn check(shelves: &[Shelf]) -> anyhow::Result<()> {
    let mut count = 0;
    for shelf in shelves {
        let Some(&snapshot) = shelf.snapshots().await?.last() else { continue };
        let faults = match shelf.manifest(snapshot).await {
            Ok(manifest) => shelf.faults(&manifest).await,
            Err(error) => vec![error],
        };
        faults.iter().try_for_each(|fault| say(&format!("Fault: {}", printable(&fault.to_string()))))?;
        if faults.is_empty() {
            say(&format!("Snapshot {snapshot} of {} is whole.", shelf.name))?;
        }
        count += faults.len();
    }
    ensure!(count == 0, "the archive has {count} faults; `gpuledger archive write --replace` writes a ledger anew");
    Ok(())
}
