//! The ledger as partitioned Parquet, in a folder or in S3. `docs/reference/formats.md` has the format.
//!
//! A snapshot is a [`Manifest`] and the files that it names. No file is ever changed, and the manifest is written last,
//! so a reader sees a whole snapshot or none.

mod credentials;
mod manifest;
pub mod modes;
mod place;
mod prune;
mod restore;
mod role;
mod s3;
mod schedule;
mod shelf;
mod transport;
mod write;

pub use self::manifest::{FORMAT_VERSION, Manifest};
pub use self::place::Place;
pub use self::restore::{restore_backup, restore_snapshot};
pub use self::schedule::Schedule;
pub use self::shelf::Shelf;
pub use self::write::{Written, write};
use crate::ipc::LedgerError;
use crate::store::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum ArchiveError {
    #[error("cannot {action} {place}: {cause}")]
    Storage { action: &'static str, place: String, cause: String },
    #[error("{place} has format version {found}, and this program knows up to {FORMAT_VERSION}; upgrade gpuledger")]
    Newer { place: String, found: u64 },
    #[error("{place} is damaged: {cause}")]
    Damaged { place: String, cause: String },
    /// An order that cannot be carried out as it is.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Ledger(#[from] LedgerError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// For `map_err` on a file of this machine.
fn failed(action: &'static str, path: &std::path::Path) -> impl Fn(std::io::Error) -> ArchiveError {
    move |cause| ArchiveError::Storage { action, place: path.display().to_string(), cause: cause.to_string() }
}
