//! What a snapshot consists of. Archives keep this JSON, so a change that an older reader would misread needs a new
//! version, here and in the Spark job.

use std::collections::BTreeMap;

use gpuledger_model::ids::Digest;
use serde::{Deserialize, Serialize};

use super::ArchiveError;
use crate::store::{Column, LedgerFacts, Partition};

pub const FORMAT_VERSION: u64 = 1;

#[derive(Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub aggregator: String,
    /// From 1, for each aggregator.
    pub snapshot: u64,
    pub taken_ms: i64,
    /// The keys of the configuration that decide a bill, as TOML.
    pub terms: String,
    pub ledger: LedgerFacts,
    pub tables: BTreeMap<String, Table>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Table {
    pub columns: Vec<Column>,
    pub files: Vec<File>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct File {
    /// Within the aggregator's folder.
    pub path: String,
    pub bytes: u64,
    pub sha256: String,
    #[serde(flatten)]
    pub partition: Partition,
}

/// The first line of the stored form. The rest is the manifest.
#[derive(Serialize, Deserialize)]
struct Head {
    gpuledger_archive: u64,
    /// Of the rest.
    #[serde(default)]
    sha256: String,
}

impl Manifest {
    pub fn files(&self) -> impl Iterator<Item = &File> {
        self.tables.values().flat_map(|table| &table.files)
    }

    pub(super) fn encode(&self) -> serde_json::Result<Vec<u8>> {
        let rest = serde_json::to_string(self)? + "\n";
        let head = Head { gpuledger_archive: FORMAT_VERSION, sha256: Digest::of(rest.as_bytes()).to_string() };
        Ok(format!("{}\n{rest}", serde_json::to_string(&head)?).into_bytes())
    }

    pub(super) fn decode(bytes: &[u8], place: &str) -> Result<Manifest, ArchiveError> {
        let damaged = |cause: String| ArchiveError::Damaged { place: place.to_owned(), cause };
        let (head, rest) =
            bytes.split_at(bytes.iter().position(|&byte| byte == b'\n').map_or(bytes.len(), |at| at + 1));
        let head: Head = serde_json::from_slice(head).map_err(|error| damaged(error.to_string()))?;
        if head.gpuledger_archive > FORMAT_VERSION {
            return Err(ArchiveError::Newer { place: place.to_owned(), found: head.gpuledger_archive });
        }
        if Digest::of(rest).to_string() != head.sha256 {
            return Err(damaged("it does not match its SHA-256".to_owned()));
        }
        serde_json::from_slice(rest).map_err(|error| damaged(error.to_string()))
    }
}
