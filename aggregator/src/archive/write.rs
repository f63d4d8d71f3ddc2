//! Takes a snapshot. Only the partitions that have changed since the last snapshot are written.

use std::collections::BTreeMap;

use gpuledger_model::config::Config;
use gpuledger_service::config::ConfigFile;

use super::manifest::{PartitionFile, Table};
use super::prefix::{manifest_path, new_file_path};
use super::prune::prune;
use super::storage::Checksum;
use super::{ArchiveError, ArchivePrefix, Manifest};
use crate::ipc::{LedgerError, ScratchFolder};
use crate::ledger::{Export, ExportCommand};

/// A snapshot that has been written, with the amount that it added to the archive.
pub struct WrittenSnapshot {
    pub manifest: Manifest,
    pub new_files: usize,
    pub new_bytes: u64,
    /// The reason why older snapshots could not be removed. The new snapshot is valid all the same.
    pub prune_error: Option<ArchiveError>,
}

/// Writes the next snapshot under `prefix`, and prunes the old ones. `export` writes the changed partitions locally.
///
/// With `replace`, nothing in the archive is relied on: every file is written, and the ledger need not continue the
/// one in the last snapshot.
pub async fn write(
    prefix: &ArchivePrefix,
    config: &ConfigFile,
    replace: bool,
    export: impl FnOnce(ExportCommand) -> Result<(ScratchFolder, Export), LedgerError>,
) -> Result<WrittenSnapshot, ArchiveError> {
    let terms = Config::billing_keys(&config.text).map_err(|error| ArchiveError::Refused(error.to_string()))?;
    let last_snapshot = prefix.snapshots().await?.last().copied();
    let previous = match last_snapshot {
        None => None,
        Some(snapshot) => match prefix.manifest(snapshot).await {
            Ok(_) | Err(ArchiveError::Damaged { .. }) if replace => None,
            manifest => Some(manifest?),
        },
    };

    let reusable = reusable_files(prefix, previous.as_ref()).await?;
    let follows = previous.as_ref().map(|manifest| manifest.ledger.marks.clone());
    let (scratch, export) = export(ExportCommand { follows, archived: reusable.keys().cloned().collect() })?;

    let snapshot = last_snapshot.unwrap_or(0).saturating_add(1);
    let mut new_files = 0;
    let mut new_bytes = 0;
    let mut tables = BTreeMap::new();
    for (name, table) in export.tables {
        let mut files = Vec::new();
        for partition in table.partitions {
            if let Some(&file) = reusable.get(&partition.digest) {
                files.push(file.clone());
                continue;
            }
            let source = partition.file_in(scratch.path());
            let path = new_file_path(&name, &partition, snapshot);
            let Checksum { bytes, sha256 } = prefix.storage.upload(&source, &prefix.path(&path)).await?;
            // Removing the file frees its space early, and keeps the scratch folder from looking stale.
            let _ = std::fs::remove_file(source);
            new_files += 1;
            new_bytes += bytes;
            files.push(PartitionFile { path, bytes, sha256, partition });
        }
        tables.insert(name, Table { columns: table.columns, files });
    }

    let aggregator = prefix.name.to_string();
    let manifest = Manifest { aggregator, snapshot, taken_ms: export.taken.0, terms, ledger: export.facts, tables };
    commit(prefix, &manifest).await?;
    let prune_error = prune(prefix, &manifest, config.config.archive.keep).await.err();
    Ok(WrittenSnapshot { manifest, new_files, new_bytes, prune_error })
}

/// Returns the files of the previous snapshot by the digest of their partition. A file that is missing or has the
/// wrong size is left out, so that it is written again.
async fn reusable_files<'a>(
    prefix: &ArchivePrefix,
    previous: Option<&'a Manifest>,
) -> Result<BTreeMap<String, &'a PartitionFile>, ArchiveError> {
    let sizes = prefix.storage.list(&prefix.path("")).await?;
    let Some(previous) = previous else { return Ok(BTreeMap::new()) };
    let intact = previous.files().filter(|file| sizes.get(&file.path) == Some(&file.bytes));
    Ok(intact.map(|file| (file.partition.digest.clone(), file)).collect())
}

/// Writes the manifest, which makes the snapshot visible, unless another writer has taken its number.
async fn commit(prefix: &ArchivePrefix, manifest: &Manifest) -> Result<(), ArchiveError> {
    let content = manifest.encode().map_err(|error| ArchiveError::Refused(error.to_string()))?;
    // The number would be free again if another writer's snapshot had been written and pruned in the meantime.
    let is_overtaken = prefix.snapshots().await?.last() >= Some(&manifest.snapshot);
    if is_overtaken || !prefix.storage.create(&prefix.path(&manifest_path(manifest.snapshot)), content).await? {
        return Err(ArchiveError::Refused(format!(
            "another writer has made snapshot {} of {} in the meantime, and that one is kept; try again",
            manifest.snapshot, prefix.name
        )));
    }
    Ok(())
}
