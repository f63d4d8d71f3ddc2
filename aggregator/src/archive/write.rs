//! Takes a snapshot. Only the partitions that have changed since the last one are written.

use std::collections::BTreeMap;

use gpuledger_model::config::Config;
use gpuledger_service::config::ConfigFile;

use super::manifest::{File, Table};
use super::prune::prune;
use super::shelf::{manifest_path, new_file_path};
use super::{ArchiveError, Manifest, Shelf};
use crate::ipc::{LedgerError, ScratchFolder};
use crate::ledger::{Export, ExportOrder};

pub struct Written {
    pub manifest: Manifest,
    pub new_files: usize,
    pub new_bytes: u64,
    /// The snapshot stands even if older ones could not be removed.
    pub not_pruned: Option<ArchiveError>,
}

/// With `replace` it relies on nothing that is there: every file is written, and any ledger may follow any other.
pub async fn write(
    shelf: &Shelf,
    config: &ConfigFile,
    replace: bool,
    export: impl FnOnce(ExportOrder) -> Result<(ScratchFolder, Export), LedgerError>,
) -> Result<Written, ArchiveError> {
    let terms = Config::billing_keys(&config.text).map_err(|error| ArchiveError::Refused(error.to_string()))?;
    let last = shelf.snapshots().await?.last().copied();
    let previous = match last {
        None => None,
        Some(last) => match shelf.manifest(last).await {
            Ok(_) | Err(ArchiveError::Damaged { .. }) if replace => None,
            read => Some(read?),
        },
    };
    // A file that has gone missing or been cut short is written again.
    let sizes = shelf.place.list(&shelf.path("")).await?;
    let intact = previous.iter().flat_map(Manifest::files).filter(|own| sizes.get(&own.path) == Some(&own.bytes));
    let intact: BTreeMap<String, &File> = intact.map(|own| (own.partition.digest.clone(), own)).collect();
    let follows = previous.as_ref().map(|own| own.ledger.marks.clone());
    let (scratch, export) = export(ExportOrder { follows, archived: intact.keys().cloned().collect() })?;

    let (snapshot, mut new_files, mut new_bytes) = (last.unwrap_or(0).saturating_add(1), 0, 0);
    let mut tables = BTreeMap::new();
    for (name, table) in export.tables {
        let mut files = Vec::new();
        for partition in table.partitions {
            if let Some(&file) = intact.get(&partition.digest) {
                files.push(file.clone());
                continue;
            }
            let (from, path) = (partition.file_in(scratch.path()), new_file_path(&name, &partition, snapshot));
            let (bytes, sha256) = shelf.place.upload(&from, &shelf.path(&path)).await?;
            // This frees the room early, and shows that the folder is still in use.
            let _ = std::fs::remove_file(from);
            (new_files, new_bytes) = (new_files + 1, new_bytes + bytes);
            files.push(File { path, bytes, sha256, partition });
        }
        tables.insert(name, Table { columns: table.columns, files });
    }
    let aggregator = shelf.name.to_string();
    let manifest = Manifest { aggregator, snapshot, taken_ms: export.taken.0, terms, ledger: export.facts, tables };
    commit(shelf, &manifest).await?;
    let not_pruned = prune(shelf, &manifest, config.config.archive.keep).await.err();
    Ok(Written { manifest, new_files, new_bytes, not_pruned })
}

async fn commit(shelf: &Shelf, manifest: &Manifest) -> Result<(), ArchiveError> {
    let content = manifest.encode().map_err(|error| ArchiveError::Refused(error.to_string()))?;
    // The number would be free again if another writer's snapshot had come and been pruned.
    let overtaken = shelf.snapshots().await?.last() >= Some(&manifest.snapshot);
    if overtaken || !shelf.place.create(&shelf.path(&manifest_path(manifest.snapshot)), content).await? {
        return Err(ArchiveError::Refused(format!(
            "another writer has made snapshot {} of {} meanwhile, and that one stands; try again",
            manifest.snapshot, shelf.name
        )));
    }
    Ok(())
}
