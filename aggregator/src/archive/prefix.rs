//! One aggregator's part of an archive, and the names of the files in it.

use std::io::{self, Write};
use std::path::Path;

use gpuledger_model::config::{AggregatorName, Config};
use uuid::Uuid;

use super::manifest::PartitionFile;
use super::storage::Checksum;
use super::{ArchiveError, Manifest, Storage};
use crate::store::Partition;

/// The name of an aggregator's folder begins with this.
pub(super) const FOLDER_PREFIX: &str = "aggregator=";

/// The folder `aggregator=NAME` of an archive, which holds all of one aggregator's snapshots.
pub struct ArchivePrefix {
    pub storage: Storage,
    pub name: AggregatorName,
}

pub(super) fn manifest_path(snapshot: u64) -> String {
    format!("snapshots/{snapshot:010}.jsonl")
}

/// Chooses the path of a partition's new file. It has a random part, so two writers never choose the same path.
pub(super) fn new_file_path(table: &str, partition: &Partition, snapshot: u64) -> String {
    format!("tables/{table}/period={}/{snapshot:010}-{}.parquet", partition.period, Uuid::new_v4().simple())
}

/// Returns the snapshot that a partition's file was written for, or `None` if gpuledger did not write the file.
pub(super) fn snapshot_of_file(path: &str) -> Option<u64> {
    let (_, file_stem) = path.strip_prefix("tables/")?.strip_suffix(".parquet")?.rsplit_once('/')?;
    let (snapshot, id) = file_stem.split_once('-')?;
    Uuid::try_parse(id).ok()?;
    snapshot.parse().ok()
}

impl ArchivePrefix {
    /// Returns the name that a configuration gives its aggregator: `archive.name`, or else the cluster's.
    pub fn configured_name(config: &Config) -> Result<AggregatorName, ArchiveError> {
        match &config.archive.name {
            Some(name) => Ok(name.clone()),
            None => config.cluster.parse().map_err(|cause| ArchiveError::Refused(format!("set archive.name: {cause}"))),
        }
    }

    /// Returns the prefixes that have a snapshot, sorted by name.
    pub async fn list(storage: &Storage) -> Result<Vec<ArchivePrefix>, ArchiveError> {
        let folders = storage.folders().await?;
        let mut prefixes = Vec::new();
        for name in folders.iter().filter_map(|folder| folder.strip_prefix(FOLDER_PREFIX)?.parse().ok()) {
            let prefix = ArchivePrefix { storage: storage.clone(), name };
            if !prefix.snapshots().await?.is_empty() {
                prefixes.push(prefix);
            }
        }
        prefixes.sort_by(|left, right| left.name.cmp(&right.name));
        Ok(prefixes)
    }

    /// Turns a path within this prefix into a path from the top of the archive.
    pub(super) fn path(&self, relative: &str) -> String {
        format!("{FOLDER_PREFIX}{}/{relative}", self.name)
    }

    /// Returns the numbers of the snapshots, the oldest first.
    pub async fn snapshots(&self) -> Result<Vec<u64>, ArchiveError> {
        let parse_number = |name: &String| {
            let number = name.strip_suffix(".jsonl")?.parse().ok()?;
            (manifest_path(number) == format!("snapshots/{name}")).then_some(number)
        };
        Ok(self.storage.list(&self.path("snapshots")).await?.keys().filter_map(parse_number).collect())
    }

    /// Reads and checks the manifest of a snapshot.
    pub async fn manifest(&self, snapshot: u64) -> Result<Manifest, ArchiveError> {
        let path = self.path(&manifest_path(snapshot));
        Manifest::decode(&self.storage.read(&path).await?, &self.storage.display_path(&path))
    }

    /// Copies a file to `output`, and checks it against its manifest. `output_path` names the output in an error.
    pub(super) async fn download(
        &self,
        file: &PartitionFile,
        output: &mut dyn Write,
        output_path: &Path,
    ) -> Result<(), ArchiveError> {
        let expected = Checksum { bytes: file.bytes, sha256: file.sha256.clone() };
        self.storage.download(&self.path(&file.path), &expected, output, output_path).await
    }

    /// Reads every file of a snapshot, and returns an error for each one that is missing or damaged.
    pub async fn check_files(&self, manifest: &Manifest) -> Vec<ArchiveError> {
        let mut faults = Vec::new();
        for file in manifest.files() {
            if let Err(fault) = self.download(file, &mut io::sink(), Path::new("")).await {
                faults.push(fault);
            }
        }
        faults
    }
}
