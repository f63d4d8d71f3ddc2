//! Gives an empty data folder its ledger. That is made aside, and gets its name only once it is whole.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::{ArchiveError, Manifest, Shelf, failed};
use crate::ipc::{DataFolder, Lock, RESTORE_FOLDER, ScratchFolder};
use crate::ledger::Ledger;
use crate::store::{DATABASE_FILE, Rebuild, StoreError, check_backup};

pub async fn restore_snapshot(
    shelf: &Shelf,
    manifest: &Manifest,
    folder: &DataFolder,
    _lock: &Lock,
) -> Result<(), ArchiveError> {
    let work = prepare(folder)?;
    let source = format!("snapshot {} of {} in {}", manifest.snapshot, shelf.name, shelf.place.location);
    let unfit = |cause: StoreError| ArchiveError::Refused(format!("cannot restore {source}: {cause}"));
    let columns = manifest.tables.iter().map(|(name, own)| (name.clone(), own.columns.clone())).collect();
    let mut rebuild = Rebuild::start(work.path(), &manifest.ledger, &columns).map_err(unfit)?;
    for (name, table) in &manifest.tables {
        for file in &table.files {
            // DuckDB remembers what it has read of a name, so none is used twice.
            let path = work.path().join(format!("{}.parquet", uuid::Uuid::new_v4().simple()));
            shelf.download(file, (&mut File::create(&path).map_err(failed("write", &path))?, &path)).await?;
            rebuild.load(name, &path, file.partition.rows as usize).map_err(unfit)?;
            fs::remove_file(&path).map_err(failed("remove", &path))?;
        }
    }
    rebuild.finish().and_then(|()| upgrade(&work)).map_err(unfit)?;
    install(&work, folder)
}

pub fn restore_backup(file: &Path, folder: &DataFolder, _lock: &Lock) -> Result<(), ArchiveError> {
    let unfit = |cause: String| ArchiveError::Refused(format!("cannot restore {}: {cause}", file.display()));
    if log_of(file).exists() {
        return Err(unfit(
            "it is a ledger in use, with part of it in a .wal file; run `gpuledger backup` on it".into(),
        ));
    }
    let work = prepare(folder)?;
    let (copy, mut from) = (work.path().join(DATABASE_FILE), File::open(file).map_err(failed("read", file))?);
    // Not fs::copy, which would keep a backup read-only.
    File::create(&copy).and_then(|mut to| std::io::copy(&mut from, &mut to)).map_err(failed("write", &copy))?;
    check_backup(work.path()).and_then(|()| upgrade(&work)).map_err(|error| match error {
        StoreError::Open { cause, .. } => unfit(cause.replace(&*copy.to_string_lossy(), &file.to_string_lossy())),
        other => unfit(other.to_string()),
    })?;
    install(&work, folder)
}

fn log_of(database: &Path) -> PathBuf {
    database.with_added_extension("wal")
}

fn prepare(folder: &DataFolder) -> Result<ScratchFolder, ArchiveError> {
    if folder.has_ledger() && !Ledger::open(folder.path())?.is_empty()? {
        return Err(ArchiveError::Refused(format!(
            "{} has a ledger that is not empty; move {DATABASE_FILE} away, or name a new folder with --data",
            folder.path().display()
        )));
    }
    let top = std::path::absolute(folder.path()).map_err(failed("use", folder.path()))?;
    // The lock admits one restore at a time, so a folder that is found was left by a restore that died.
    drop(ScratchFolder::new(&top, RESTORE_FOLDER));
    let work = ScratchFolder::new(&top, RESTORE_FOLDER);
    fs::create_dir(work.path()).map_err(failed("make", work.path()))?;
    Ok(work)
}

fn upgrade(work: &ScratchFolder) -> Result<(), StoreError> {
    Ledger::open(work.path())?.checkpoint()
}

fn install(work: &ScratchFolder, folder: &DataFolder) -> Result<(), ArchiveError> {
    let (from, to) = (work.path().join(DATABASE_FILE), folder.path().join(DATABASE_FILE));
    File::open(&from).and_then(|own| own.sync_all()).map_err(failed("write", &from))?;
    // The log of a ledger that has been moved away would be played into this one. It is kept, as it belongs to that.
    let (log, aside) = (log_of(&to), log_of(&to).with_added_extension(uuid::Uuid::new_v4().simple().to_string()));
    match fs::rename(&log, &aside) {
        Ok(()) => tracing::warn!("{} was another ledger's, and is now {}", log.display(), aside.display()),
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        Err(error) => return Err(failed("move", &log)(error)),
    }
    fs::rename(&from, &to).and_then(|()| File::open(folder.path())?.sync_all()).map_err(failed("write", &to))
}
