//! Lets another process ask the exporter to release the driver, for a reset or an upgrade.
//!
//! Two file locks carry the request and its answer. The kernel drops a lock with its process, so a request cannot
//! outlive whoever made it. Both files are in the spool's folder, which only the exporter's user can enter.

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use gpuledger_service::threads;

use crate::system::file;

/// The process that wants the driver released holds an exclusive lock on this file.
const REQUEST_FILE: &str = "driver-request.lock";
/// The exporter holds a shared lock on this file for as long as it has the driver open.
const IN_USE_FILE: &str = "driver-in-use.lock";

/// Why a request to release the driver failed.
#[derive(Debug, thiserror::Error)]
pub enum ReleaseError {
    #[error("{}: no exporter has used this folder; name its own with --state-dir", .0.display())]
    NoExporter(PathBuf),
    #[error("{}: {}", .0.display(), .1)]
    Lock(PathBuf, io::Error),
    #[error("the exporter still has the driver open after {} s, most likely in a call that hangs; stop it instead", .0.as_secs())]
    StillOpen(Duration),
}

/// The two lock files, as both the exporter and the requesting process use them.
pub struct DriverLocks {
    folder: PathBuf,
}

impl DriverLocks {
    pub fn new(state_dir: &Path) -> Self {
        Self { folder: file::spool_folder(state_dir) }
    }

    fn open(&self, name: &str) -> io::Result<File> {
        File::options().create(true).append(true).mode(0o600).open(self.folder.join(name))
    }

    /// Asks for the release, and waits for it. It lasts until the returned file is closed.
    pub fn request(&self, limit: Duration) -> Result<File, ReleaseError> {
        let failed = |error: io::Error| match error.kind() {
            io::ErrorKind::NotFound => ReleaseError::NoExporter(self.folder.parent().unwrap_or(&self.folder).into()),
            _ => ReleaseError::Lock(self.folder.clone(), error),
        };
        let request = self.open(REQUEST_FILE).map_err(failed)?;
        request.lock().map_err(failed)?;
        let in_use = self.open(IN_USE_FILE).map_err(failed)?;
        let is_released = threads::wait_until(limit, || in_use.try_lock().is_ok());
        if is_released { Ok(request) } else { Err(ReleaseError::StillOpen(limit)) }
    }

    pub(super) fn is_requested(&self) -> bool {
        let request = File::open(self.folder.join(REQUEST_FILE));
        request.is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// Waits until there is no request, and then marks the driver as in use until the returned file is closed. An
    /// exporter calls this at its start, which may fall in the middle of an upgrade.
    pub fn wait_for_turn(&self) -> Option<File> {
        // Nobody can make a request before the first start has made the folder.
        while self.folder.exists() {
            let in_use = self.mark_in_use();
            if !self.is_requested() {
                return in_use;
            }
            drop(in_use);
            tracing::warn!("waiting for `without-driver` to end before the driver is opened");
            File::open(self.folder.join(REQUEST_FILE)).and_then(|file| file.lock_shared()).ok()?;
        }
        None
    }

    /// Marks the driver as in use until the returned file is closed.
    pub(super) fn mark_in_use(&self) -> Option<File> {
        let marked = self.open(IN_USE_FILE).and_then(|file| file.lock_shared().map(|()| file));
        let failed = |error: &io::Error| tracing::error!("`without-driver` will not wait for this exporter: {error}");
        marked.inspect_err(failed).ok()
    }
}
