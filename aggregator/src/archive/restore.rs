//! Restores a ledger into an empty data folder, from a snapshot or a backup.
//!
//! The ledger is built in a scratch folder, and is moved into place only once it is complete.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use uuid::Uuid;

use super::{ArchiveError, ArchivePrefix, Manifest, io_error};
use crate::ipc::{DataFolder, Lock, RESTORE_FOLDER, ScratchFolder};
use crate::ledger::Ledger;
use crate::store::{DATABASE_FILE, Rebuild, StoreError, check_backup};

/// Rebuilds the ledger from the files of a snapshot, and migrates it to the current schema.
pub async fn restore_snapshot(
    prefix: &ArchivePrefix,
    manifest: &Manifest,
    folder: &DataFolder,
    _lock: &Lock,
) -> Result<(), ArchiveError> {
    let scratch = prepare(folder)?;
    let source = format!("snapshot {} of {} in {}", manifest.snapshot, prefix.name, prefix.storage.location);
    let refused = |cause: StoreError| ArchiveError::Refused(format!("cannot restore {source}: {cause}"));

    let columns = manifest.tables.iter().map(|(name, table)| (name.clone(), table.columns.clone())).collect();
    let mut rebuild = Rebuild::start(scratch.path(), &manifest.ledger, &columns).map_err(refused)?;
    for (name, table) in &manifest.tables {
        for file in &table.files {
            // DuckDB caches what it has read by the file's name, so no name is used twice.
            let path = scratch.path().join(format!("{}.parquet", Uuid::new_v4().simple()));
            prefix.download(file, &mut File::create(&path).map_err(io_error("write", &path))?, &path).await?;
            rebuild.load(name, &path, file.partition.rows as usize).map_err(refused)?;
            fs::remove_file(&path).map_err(io_error("remove", &path))?;
        }
    }
    rebuild.finish().map_err(refused)?;

    migrate(&scratch).map_err(refused)?;
    install(&scratch, folder)
}

/// Copies a file that `gpuledger backup` wrote, checks it, and migrates it to the current schema.
pub fn restore_backup(file: &Path, folder: &DataFolder, _lock: &Lock) -> Result<(), ArchiveError> {
    let refused = |cause: String| ArchiveError::Refused(format!("cannot restore {}: {cause}", file.display()));
    if wal_path(file).exists() {
        return Err(refused(
            "it is a ledger in use, with part of it in a .wal file; run `gpuledger backup` on it".into(),
        ));
    }

    // `fs::copy` would leave the copy of a read-only backup read-only.
    let scratch = prepare(folder)?;
    let copy = scratch.path().join(DATABASE_FILE);
    let mut backup = File::open(file).map_err(io_error("read", file))?;
    File::create(&copy).and_then(|mut output| io::copy(&mut backup, &mut output)).map_err(io_error("write", &copy))?;

    check_backup(scratch.path()).and_then(|()| migrate(&scratch)).map_err(|error| match error {
        // The user knows the backup's path, and not that of its copy.
        StoreError::Open { cause, .. } => refused(cause.replace(&*copy.to_string_lossy(), &file.to_string_lossy())),
        other => refused(other.to_string()),
    })?;
    install(&scratch, folder)
}

/// Returns the path of a database's write-ahead log.
fn wal_path(database: &Path) -> PathBuf {
    database.with_added_extension("wal")
}

/// Checks that the data folder has no ledger worth keeping, and makes the scratch folder in it.
fn prepare(folder: &DataFolder) -> Result<ScratchFolder, ArchiveError> {
    if folder.has_ledger() && !Ledger::open(folder.path())?.is_empty()? {
        return Err(ArchiveError::Refused(format!(
            "{} has a ledger that is not empty; move {DATABASE_FILE} away, or name a new folder with --data",
            folder.path().display()
        )));
    }

    let data_folder = std::path::absolute(folder.path()).map_err(io_error("use", folder.path()))?;
    // The lock admits one restore at a time, so an existing scratch folder was left by a restore that died. Dropping
    // this value removes it.
    drop(ScratchFolder::new(&data_folder, RESTORE_FOLDER));
    let scratch = ScratchFolder::new(&data_folder, RESTORE_FOLDER);
    fs::create_dir(scratch.path()).map_err(io_error("make", scratch.path()))?;
    Ok(scratch)
}

/// Opening the ledger migrates it, and the checkpoint leaves all of it in one file.
fn migrate(scratch: &ScratchFolder) -> Result<(), StoreError> {
    Ledger::open(scratch.path())?.checkpoint()
}

/// Moves the finished ledger into the data folder, in a way that survives a power cut.
fn install(scratch: &ScratchFolder, folder: &DataFolder) -> Result<(), ArchiveError> {
    let source = scratch.path().join(DATABASE_FILE);
    let destination = folder.path().join(DATABASE_FILE);
    File::open(&source).and_then(|file| file.sync_all()).map_err(io_error("write", &source))?;

    // DuckDB would replay the log of a ledger that has been moved away into the new ledger. The log is renamed and not
    // removed, since the old ledger needs it.
    let wal = wal_path(&destination);
    let renamed_wal = wal.with_added_extension(Uuid::new_v4().simple().to_string());
    match fs::rename(&wal, &renamed_wal) {
        Ok(()) => tracing::warn!("{} was another ledger's, and is now {}", wal.display(), renamed_wal.display()),
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        Err(error) => return Err(io_error("move", &wal)(error)),
    }

    fs::rename(&source, &destination).map_err(io_error("write", &destination))?;
    File::open(folder.path()).and_then(|directory| directory.sync_all()).map_err(io_error("write", &destination))
}
