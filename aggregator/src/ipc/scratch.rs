//! Copies of the ledger on their way to a command. The data folder is the one place that a server and a command share.

use std::fs;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::LedgerError;
use super::folder::unusable;
use crate::store::StoreError;

pub(super) const PREFIX: &str = "scratch-";
/// One that is older was left by a command that died.
const LONGEST_USE: Duration = Duration::from_secs(6 * 3_600);

/// Gives the name of the file that `fill` has written. Removing it is the asker's job.
pub(super) fn write(folder: &Path, fill: impl FnOnce(&Path) -> Result<(), StoreError>) -> Result<String, LedgerError> {
    let (name, path) = unused_name(folder, ".duckdb")?;
    let private =
        || fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).map_err(|cause| unusable(folder, cause));
    fill(&path).map_err(LedgerError::from).and_then(|()| private()).map(|()| name).inspect_err(|_| {
        let _ = (fs::remove_file(&path), fs::remove_file(path.with_extension("duckdb.wal")));
    })
}

/// The same for a folder of files.
pub(crate) fn write_folder<T>(
    folder: &Path,
    fill: impl FnOnce(&Path) -> Result<T, StoreError>,
) -> Result<(String, T), LedgerError> {
    let (name, path) = unused_name(folder, "")?;
    fs::DirBuilder::new().mode(0o700).create(&path).map_err(|cause| unusable(folder, cause))?;
    let filled = fill(&path).inspect_err(|_| drop(fs::remove_dir_all(&path)))?;
    Ok((name, filled))
}

/// Removes its folder when it is dropped.
pub struct ScratchFolder(PathBuf);

impl ScratchFolder {
    pub(crate) fn new(data_folder: &Path, name: &str) -> ScratchFolder {
        ScratchFolder(data_folder.join(name))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for ScratchFolder {
    fn drop(&mut self) {
        // What stays is stale in time.
        let _ = fs::remove_dir_all(&self.0);
    }
}

/// With its absolute path. What is stale goes first.
fn unused_name(folder: &Path, ending: &str) -> Result<(String, PathBuf), LedgerError> {
    remove_stale(folder)?;
    let name = format!("{PREFIX}{}{ending}", uuid::Uuid::new_v4().simple());
    let path = std::path::absolute(folder.join(&name)).map_err(|cause| unusable(folder, cause))?;
    Ok((name, path))
}

fn remove_stale(folder: &Path) -> Result<(), LedgerError> {
    for entry in fs::read_dir(folder).map_err(|cause| unusable(folder, cause))?.flatten() {
        let age = entry.metadata().and_then(|own| own.modified()).ok().and_then(|time| time.elapsed().ok());
        if entry.file_name().to_string_lossy().starts_with(PREFIX) && age > Some(LONGEST_USE) {
            let _ = fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path()));
        }
    }
    Ok(())
}
