//! Files that are whole or absent after a crash, and that notice damage.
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
pub(crate) const OVERHEAD_BYTES: u64 = 40;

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

/// Returns the folder that holds the spool, and beside it every other file that outlasts a restart.
pub(crate) fn spool_folder(state_dir: &Path) -> PathBuf {
    state_dir.join("spool")
}

/// Returns once the file would survive a power cut.
pub(crate) fn write(path: &Path, content: &[u8]) -> Result<(), FileError> {
    let head = [*MAGIC, VERSION.to_le_bytes()].concat();
    let digest = Digest::of_parts(&[&head, content]);
    let temporary = path.with_extension(TEMPORARY_EXTENSION);
    let written =
        File::options().write(true).create(true).truncate(true).mode(0o600).open(&temporary).and_then(|mut file| {
            for part in [&head, content, &digest.0] {
                #[cfg(any(test, feature = "test-hooks"))]
                before(Change::Write(&temporary))?;
                file.write_all(part)?;
            }
            file.sync_all()
        });
    if let Err(cause) = written {
        // The next start removes it otherwise.
        let _ = fs::remove_file(&temporary);
        return Err(FileError::at(path)(cause));
    }
    rename(&temporary, path)
}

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

pub(crate) fn remove(path: &Path) -> Result<(), FileError> {
    #[cfg(any(test, feature = "test-hooks"))]
    before(Change::Remove(path)).map_err(FileError::at(path))?;
    match fs::remove_file(path).map_err(FileError::at(path)) {
        Err(error) if !error.is_missing() => Err(error),
        _ => Ok(()),
    }
}

pub(crate) fn read(path: &Path) -> Result<Vec<u8>, FileError> {
    let mut bytes = fs::read(path).map_err(FileError::at(path))?;
    let checked = bytes.split_last_chunk().filter(|(front, digest)| Digest::of(front).0 == **digest);
    match checked.and_then(|(front, _)| front.strip_prefix(MAGIC)?.split_first_chunk()) {
        Some((version, content)) if u32::from_le_bytes(*version) == VERSION => {
            let (length, head) = (content.len(), MAGIC.len() + version.len());
            bytes.drain(..head);
            bytes.truncate(length);
            Ok(bytes)
        }
        Some(_) => Err(FileError::Newer(path.to_owned())),
        None => Err(FileError::Damaged(path.to_owned())),
    }
}
