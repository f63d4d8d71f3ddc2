//! Keeps snapshots of the ledger as partitioned Parquet, in a folder or in S3. `docs/reference/formats.md` has the format.
//!
//! A snapshot is a [`Manifest`] and the files that it names. No file is ever changed, and the manifest is written last,
//! so a reader sees a whole snapshot or none. Snapshots share the files of the partitions that did not change between
//! them. Several aggregators can share one [`Storage`], each under an [`ArchivePrefix`] of its own.

mod manifest;
mod permissions;
mod prefix;
mod prune;
mod restore;
mod s3;
mod schedule;
mod storage;
mod write;

use std::io;
use std::path::Path;

pub use self::manifest::{FORMAT_VERSION, Manifest};
pub use self::permissions::give_to_ledger_owner;
pub use self::prefix::ArchivePrefix;
pub use self::restore::{restore_backup, restore_snapshot};
pub use self::schedule::Schedule;
pub use self::storage::Storage;
pub use self::write::{WrittenSnapshot, write};
use crate::ipc::LedgerError;
use crate::store::StoreError;

/// The reason why an archive could not be written, read or restored.
#[derive(Debug, thiserror::Error)]
pub enum ArchiveError {
    #[error("cannot {action} {path}: {cause}")]
    Storage { action: &'static str, path: String, cause: String },
    #[error("{path} has format version {found}, and this program knows up to {FORMAT_VERSION}; upgrade gpuledger")]
    NewerFormat { path: String, found: u64 },
    #[error("{path} is damaged: {cause}")]
    Damaged { path: String, cause: String },
    /// The command cannot be carried out as it was given.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Ledger(#[from] LedgerError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Returns a function for `map_err` that says which action on which local file failed.
fn io_error(action: &'static str, path: &Path) -> impl Fn(io::Error) -> ArchiveError {
    move |cause| ArchiveError::Storage { action, path: path.display().to_string(), cause: cause.to_string() }
}
