//! The data folder, with the lock that admits one process to its database and the socket that other processes use.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::{LedgerError, scratch};
use crate::file_modes;
use crate::ledger::REVOCATIONS_FILE;
use crate::store::DATABASE_FILE;

/// The state folder of the exporter that runs within `serve --local`. That exporter sets the permissions in it.
pub const EXPORTER_FOLDER: &str = "local";
/// The folder in which a restore builds the new ledger.
pub const RESTORE_FOLDER: &str = "restoring";
/// The file in which a restore from an archive leaves the snapshot's terms.
pub const RESTORED_TERMS_FILE: &str = "restored-terms.toml";
const SOCKET_FILE: &str = "gpuledger.sock";
const MAX_SOCKET_PATH_BYTES: usize = 107;
const LOCK_TIMEOUT: Duration = Duration::from_secs(600);
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(25);
/// A command that has waited this long for the lock says so.
const LOCK_NOTICE_DELAY: Duration = Duration::from_secs(2);

/// The open folder that `--data` names, which holds the ledger.
pub struct DataFolder {
    path: PathBuf,
    handle: File,
}

/// The right to open the database. The kernel takes it back from a process that dies.
pub struct Lock {
    _file: File,
}

/// The way in which this process can reach the database.
pub enum Access {
    /// This process has the lock, and may open the database.
    Locked(Lock),
    /// A server has the database, and answers on the socket.
    Served,
}

impl DataFolder {
    /// Opens the folder, after making it if necessary, and restricts it to its owner.
    pub fn create(path: &Path) -> Result<DataFolder, LedgerError> {
        refuse_question_mark(path)?;
        fs::DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(|cause| unusable(path, cause))?;
        restrict(path);
        DataFolder::existing(path)
    }

    /// Opens a folder that must exist already.
    pub fn existing(path: &Path) -> Result<DataFolder, LedgerError> {
        refuse_question_mark(path)?;
        match File::open(path.join(".")) {
            Ok(handle) => Ok(DataFolder { path: path.to_owned(), handle }),
            Err(cause) if cause.kind() == ErrorKind::NotFound => Err(LedgerError::NoFolder(path.display().to_string())),
            Err(cause) => Err(unusable(path, cause)),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns whether the folder has a database file.
    pub fn has_ledger(&self) -> bool {
        // A folder that cannot be searched must not be mistaken for an empty one.
        self.path.join(DATABASE_FILE).try_exists().unwrap_or(true)
    }

    /// Takes the lock, or finds that a server has it. It waits while another command has the database, or while a
    /// server is starting or stopping.
    pub fn acquire(&self) -> Result<Access, LedgerError> {
        let started = Instant::now();
        let mut has_printed_notice = false;
        loop {
            let file = File::open(&self.path).map_err(|cause| unusable(&self.path, cause))?;
            match file.try_lock() {
                Ok(()) => return Ok(Access::Locked(Lock { _file: file })),
                Err(TryLockError::Error(cause)) => return Err(unusable(&self.path, cause)),
                Err(TryLockError::WouldBlock) => {}
            }
            match self.connect() {
                Ok(_) => return Ok(Access::Served),
                Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {}
                Err(cause) => return Err(unusable(&self.path, cause)),
            }

            if started.elapsed() > LOCK_TIMEOUT {
                return Err(LedgerError::Busy(self.path.display().to_string()));
            }
            if started.elapsed() > LOCK_NOTICE_DELAY && !has_printed_notice {
                eprintln!("waiting for another gpuledger command to finish with {}", self.path.display());
                has_printed_notice = true;
            }
            std::thread::sleep(LOCK_POLL_INTERVAL);
        }
    }

    pub(super) fn connect(&self) -> io::Result<UnixStream> {
        UnixStream::connect(self.socket())
    }

    /// Makes the socket. Whoever can open it can do anything to the ledger, so only its owner may.
    pub(super) fn listen(&self, _lock: &Lock) -> Result<UnixListener, LedgerError> {
        self.remove_socket();
        let listener = UnixListener::bind(self.socket()).map_err(|cause| unusable(&self.path, cause))?;
        fs::set_permissions(self.socket(), fs::Permissions::from_mode(0o600))
            .map_err(|cause| unusable(&self.path, cause))?;
        Ok(listener)
    }

    pub(super) fn remove_socket(&self) {
        // Usually there is no socket. If one cannot be removed, the next command finds that nobody listens on it.
        let _ = fs::remove_file(self.socket());
    }

    /// Returns the socket's path. That must be short, so a deep folder is reached through its open descriptor.
    fn socket(&self) -> PathBuf {
        let path = self.path.join(SOCKET_FILE);
        if path.as_os_str().len() <= MAX_SOCKET_PATH_BYTES {
            return path;
        }
        format!("/proc/self/fd/{}/{SOCKET_FILE}", self.handle.as_raw_fd()).into()
    }
}

/// Restricts the folder and gpuledger's files to their owner. Someone else may have made the folder, and an earlier
/// version may have left files that others can read.
pub(super) fn restrict(path: &Path) {
    let is_private = |name: &str| {
        [DATABASE_FILE, REVOCATIONS_FILE, scratch::PREFIX, super::known_configs::PREFIX]
            .iter()
            .any(|prefix| name.starts_with(prefix))
            || [RESTORE_FOLDER, RESTORED_TERMS_FILE].contains(&name)
    };
    for name in file_modes::names_in(path).iter().filter(|name| is_private(name)) {
        file_modes::restrict_tree(&path.join(name));
    }
    file_modes::restrict_folder(path, |name| {
        is_private(name) || [SOCKET_FILE, EXPORTER_FOLDER, "lost+found"].contains(&name)
    });
}

/// DuckDB takes what follows a question mark for a URL's query, and would write its log outside the folder.
fn refuse_question_mark(path: &Path) -> Result<(), LedgerError> {
    if std::path::absolute(path).is_ok_and(|absolute| absolute.as_os_str().as_encoded_bytes().contains(&b'?')) {
        return Err(unusable(
            path,
            io::Error::other("DuckDB cannot keep a database under a path with a question mark"),
        ));
    }
    Ok(())
}

/// Returns the error for a data folder that cannot be used.
pub(super) fn unusable(path: &Path, cause: io::Error) -> LedgerError {
    LedgerError::Folder { folder: path.display().to_string(), cause }
}
