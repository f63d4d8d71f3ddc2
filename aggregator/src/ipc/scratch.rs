//! Temporary copies of the ledger, which are handed to a command.
//!
//! They are made in the data folder, since that is the one place that a server and a command are sure to share.

use std::fs;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::LedgerError;
use super::folder::unusable;
use crate::store::StoreError;

/// The name of each temporary file or folder begins with this.
pub(super) const PREFIX: &str = "scratch-";
/// A copy that has not changed for longer was left by a command that died.
const MAX_AGE: Duration = Duration::from_secs(6 * 3_600);

/// Has `fill` write a database file, and returns the file's name. The command that asked for it must remove it.
pub(super) fn write(folder: &Path, fill: impl FnOnce(&Path) -> Result<(), StoreError>) -> Result<String, LedgerError> {
    let (name, path) = unused_name(folder, ".duckdb")?;
    let result = fill(&path).map_err(LedgerError::from).and_then(|()| {
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).map_err(|cause| unusable(folder, cause))
    });
    if let Err(error) = result {
        let _ = fs::remove_file(&path);
        let _ = fs::remove_file(path.with_extension("duckdb.wal"));
        return Err(error);
    }
    Ok(name)
}

/// Has `fill` write files into a new folder, and returns the folder's name with the result of `fill`.
pub(crate) fn write_folder<T>(
    folder: &Path,
    fill: impl FnOnce(&Path) -> Result<T, StoreError>,
) -> Result<(String, T), LedgerError> {
    let (name, path) = unused_name(folder, "")?;
    fs::DirBuilder::new().mode(0o700).create(&path).map_err(|cause| unusable(folder, cause))?;
    match fill(&path) {
        Ok(contents) => Ok((name, contents)),
        Err(error) => {
            let _ = fs::remove_dir_all(&path);
            Err(error.into())
        }
    }
}

/// A folder in the data folder that is removed when this value is dropped.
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
        // A folder that cannot be removed here is removed later, when it is found to be stale.
        let _ = fs::remove_dir_all(&self.0);
    }
}

/// Removes the stale copies, and returns a new name with its absolute path.
fn unused_name(folder: &Path, suffix: &str) -> Result<(String, PathBuf), LedgerError> {
    remove_stale(folder)?;
    let name = format!("{PREFIX}{}{suffix}", uuid::Uuid::new_v4().simple());
    let path = std::path::absolute(folder.join(&name)).map_err(|cause| unusable(folder, cause))?;
    Ok((name, path))
}

fn remove_stale(folder: &Path) -> Result<(), LedgerError> {
    for entry in fs::read_dir(folder).map_err(|cause| unusable(folder, cause))?.flatten() {
        let age = entry.metadata().and_then(|metadata| metadata.modified()).ok().and_then(|time| time.elapsed().ok());
        if entry.file_name().to_string_lossy().starts_with(PREFIX) && age > Some(MAX_AGE) {
            let _ = fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path()));
        }
    }
    Ok(())
}
