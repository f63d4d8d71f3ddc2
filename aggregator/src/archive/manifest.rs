//! The manifest, which lists the files of a snapshot.
//!
//! Archives keep this JSON, so a change that an older reader would misread needs a new format version, here and in the
//! Spark job.

use std::collections::BTreeMap;

use gpuledger_model::ids::Digest;
use serde::{Deserialize, Serialize};

use super::ArchiveError;
use crate::store::{Column, LedgerFacts, Partition};

/// The version of the format that this program writes, and the newest that it reads.
pub const FORMAT_VERSION: u64 = 1;

/// The description of one snapshot of one aggregator's ledger.
#[derive(Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub aggregator: String,
    /// Each aggregator numbers its snapshots from 1.
    pub snapshot: u64,
    pub taken_ms: i64,
    /// The keys of the configuration that decide a bill, as TOML.
    pub terms: String,
    pub ledger: LedgerFacts,
    pub tables: BTreeMap<String, Table>,
}

/// One table of the ledger in a snapshot.
#[derive(Debug, Serialize, Deserialize)]
pub struct Table {
    pub columns: Vec<Column>,
    pub files: Vec<PartitionFile>,
}

/// The Parquet file that holds one partition of a table.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PartitionFile {
    /// The path is relative to the aggregator's prefix.
    pub path: String,
    pub bytes: u64,
    pub sha256: String,
    #[serde(flatten)]
    pub partition: Partition,
}

/// The first line of a stored manifest. The body follows it.
#[derive(Serialize, Deserialize)]
struct Header {
    /// The version of the format.
    gpuledger_archive: u64,
    /// The hash of the body.
    #[serde(default)]
    sha256: String,
}

impl Manifest {
    /// Returns the files of all tables.
    pub fn files(&self) -> impl Iterator<Item = &PartitionFile> {
        self.tables.values().flat_map(|table| &table.files)
    }

    pub(super) fn encode(&self) -> serde_json::Result<Vec<u8>> {
        let body = serde_json::to_string(self)? + "\n";
        let header = Header { gpuledger_archive: FORMAT_VERSION, sha256: Digest::sha256(body.as_bytes()).to_string() };
        Ok(format!("{}\n{body}", serde_json::to_string(&header)?).into_bytes())
    }

    /// Checks the version and the hash, and parses the body. `path` names the file in an error.
    pub(super) fn decode(bytes: &[u8], path: &str) -> Result<Manifest, ArchiveError> {
        let damaged = |cause: String| ArchiveError::Damaged { path: path.to_owned(), cause };
        let body_start = bytes.iter().position(|&byte| byte == b'\n').map_or(bytes.len(), |newline| newline + 1);
        let (header, body) = bytes.split_at(body_start);

        let header: Header = serde_json::from_slice(header).map_err(|error| damaged(error.to_string()))?;
        if header.gpuledger_archive > FORMAT_VERSION {
            return Err(ArchiveError::NewerFormat { path: path.to_owned(), found: header.gpuledger_archive });
        }
        if Digest::sha256(body).to_string() != header.sha256 {
            return Err(damaged("it does not match its SHA-256".to_owned()));
        }
        serde_json::from_slice(body).map_err(|error| damaged(error.to_string()))
    }
}
