//! Files that are either complete or absent after a crash, and whose damage is detected when they are read.
//!
//! A file is `GLSP`, a 32-bit little-endian version, the content, and the SHA-256 of all three.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use gpuledger_model::ids::Digest;

#[cfg(any(test, feature = "test-hooks"))]
use super::watch::{Change, before};

const MAGIC: &[u8; 4] = b"GLSP";
const VERSION: u32 = 1;
pub(crate) const TEMPORARY_EXTENSION: &str = "tmp";
/// A file is this much larger than its content.
pub(crate) const OVERHEAD_BYTES: u64 = 40;

/// Why a file could not be read or written.
#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("{} is damaged", .0.display())]
    Damaged(PathBuf),
    #[error("{} was written by a newer gpuledger-exporter; upgrade this one", .0.display())]
    Newer(PathBuf),
}

impl FileError {
    /// Returns a function for `map_err` that adds the path to an I/O error.
    pub(crate) fn at(path: &Path) -> impl FnOnce(io::Error) -> FileError {
        move |cause| FileError::Io { path: path.to_owned(), cause }
    }

    pub(crate) fn is_disk_full(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self, FileError::Io { cause, .. } if matches!(cause.kind(), StorageFull | QuotaExceeded))
    }

    pub(crate) fn is_missing(&self) -> bool {
        matches!(self, FileError::Io { cause, .. } if cause.kind() == io::ErrorKind::NotFound)
    }
}

/// Returns the folder that holds the spool and every other file that must survive a restart.
pub(crate) fn spool_folder(state_dir: &Path) -> PathBuf {
    state_dir.join("spool")
}

/// Replaces the file atomically, and returns once it would survive a power cut.
pub(crate) fn write(path: &Path, content: &[u8]) -> Result<(), FileError> {
    let temporary = path.with_extension(TEMPORARY_EXTENSION);
    if let Err(cause) = write_temporary(&temporary, content) {
        // If this fails too, the next start removes the file.
        let _ = fs::remove_file(&temporary);
        return Err(FileError::at(path)(cause));
    }
    rename(&temporary, path)
}

fn write_temporary(path: &Path, content: &[u8]) -> io::Result<()> {
    let header = [*MAGIC, VERSION.to_le_bytes()].concat();
    let Digest(checksum) = Digest::sha256_of_parts(&[&header, content]);
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
    for part in [&header, content, &checksum] {
        #[cfg(any(test, feature = "test-hooks"))]
        before(Change::Write(path))?;
        file.write_all(part)?;
    }
    file.sync_all()
}

/// Renames a file, and returns once the new name would survive a power cut.
pub(crate) fn rename(from: &Path, to: &Path) -> Result<(), FileError> {
    let folder = to.parent().unwrap_or(Path::new("."));
    #[cfg(any(test, feature = "test-hooks"))]
    before(Change::Rename(from, to)).map_err(FileError::at(to))?;
    fs::rename(from, to).map_err(FileError::at(to))?;
    sync_folder(folder)
}

pub(crate) fn sync_folder(folder: &Path) -> Result<(), FileError> {
    #[cfg(any(test, feature = "test-hooks"))]
    before(Change::SyncFolder).map_err(FileError::at(folder))?;
    File::open(folder).and_then(|folder| folder.sync_all()).map_err(FileError::at(folder))
}

/// Removes a file. It is no error if the file is missing.
pub(crate) fn remove(path: &Path) -> Result<(), FileError> {
    #[cfg(any(test, feature = "test-hooks"))]
    before(Change::Remove(path)).map_err(FileError::at(path))?;
    match fs::remove_file(path).map_err(FileError::at(path)) {
        Err(error) if !error.is_missing() => Err(error),
        _ => Ok(()),
    }
}

/// Returns a file's content, after checking its checksum and version.
pub(crate) fn read(path: &Path) -> Result<Vec<u8>, FileError> {
    let mut bytes = fs::read(path).map_err(FileError::at(path))?;
    let damaged = || FileError::Damaged(path.to_owned());
    let (checked, checksum) = bytes.split_last_chunk().ok_or_else(damaged)?;
    if Digest::sha256(checked) != Digest(*checksum) {
        return Err(damaged());
    }
    let (version, content) = checked.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk).ok_or_else(damaged)?;
    if u32::from_le_bytes(*version) != VERSION {
        return Err(FileError::Newer(path.to_owned()));
    }

    let header_bytes = MAGIC.len() + version.len();
    let content_bytes = content.len();
    bytes.drain(..header_bytes);
    bytes.truncate(content_bytes);
    Ok(bytes)
}
