//! The data folder: who has it, and its socket.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::{LedgerError, scratch};
use crate::ledger::REVOCATIONS_FILE;
use crate::private;
use crate::store::DATABASE_FILE;

/// The state folder of the exporter within `serve --local`. That exporter sets the modes in it.
pub const EXPORTER_FOLDER: &str = "local";
/// Where a restore makes the new ledger.
pub const RESTORE_FOLDER: &str = "restoring";
pub const RESTORED_TERMS_FILE: &str = "restored-terms.toml";
const SOCKET_FILE: &str = "gpuledger.sock";
const LONGEST_SOCKET_PATH: usize = 107;
const LONGEST_WAIT: Duration = Duration::from_secs(600);

pub struct DataFolder {
    path: PathBuf,
    handle: File,
}

/// The right to open the database. The kernel takes it back from a process that dies.
pub struct Lock {
    _held: File,
}

pub enum Access {
    Locked(Lock),
    /// A server has the database, and answers on the socket.
    Served,
}

impl DataFolder {
    pub fn create(path: &Path) -> Result<DataFolder, LedgerError> {
        refuse_question_mark(path)?;
        fs::DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(|cause| unusable(path, cause))?;
        restrict(path);
        DataFolder::existing(path)
    }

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

    pub fn has_ledger(&self) -> bool {
        // A folder that cannot be searched must not pass for an empty one.
        self.path.join(DATABASE_FILE).try_exists().unwrap_or(true)
    }

    /// Waits while another command has the database, or a server is starting or stopping.
    pub fn acquire(&self) -> Result<Access, LedgerError> {
        let (began, mut told) = (Instant::now(), false);
        loop {
            let held = File::open(&self.path).map_err(|cause| unusable(&self.path, cause))?;
            match held.try_lock() {
                Ok(()) => return Ok(Access::Locked(Lock { _held: held })),
                Err(TryLockError::Error(cause)) => return Err(unusable(&self.path, cause)),
                Err(TryLockError::WouldBlock) => {}
            }
            match self.connect() {
                Ok(_) => return Ok(Access::Served),
                Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {}
                Err(cause) => return Err(unusable(&self.path, cause)),
            }
            if began.elapsed() > LONGEST_WAIT {
                return Err(LedgerError::Busy(self.path.display().to_string()));
            }
            if began.elapsed() > Duration::from_secs(2) && !std::mem::replace(&mut told, true) {
                eprintln!("waiting for another gpuledger command to finish with {}", self.path.display());
            }
            std::thread::sleep(Duration::from_millis(25));
        }
    }

    pub(super) fn connect(&self) -> io::Result<UnixStream> {
        UnixStream::connect(self.socket())
    }

    /// Whoever can open the socket can do anything to the ledger, so it is its owner's alone.
    pub(super) fn listen(&self, _lock: &Lock) -> Result<UnixListener, LedgerError> {
        self.remove_socket();
        let listener = UnixListener::bind(self.socket()).map_err(|cause| unusable(&self.path, cause))?;
        fs::set_permissions(self.socket(), fs::Permissions::from_mode(0o600))
            .map_err(|cause| unusable(&self.path, cause))?;
        Ok(listener)
    }

    pub(super) fn remove_socket(&self) {
        // Usually there is none, and one that stays is found dead by the next command.
        let _ = fs::remove_file(self.socket());
    }

    /// A socket's path is short, so a deep folder is reached through its open descriptor.
    fn socket(&self) -> PathBuf {
        let path = self.path.join(SOCKET_FILE);
        if path.as_os_str().len() <= LONGEST_SOCKET_PATH {
            return path;
        }
        format!("/proc/self/fd/{}/{SOCKET_FILE}", self.handle.as_raw_fd()).into()
    }
}

/// Keeps a folder that was made beforehand, and the files of an earlier version, to their owner.
pub(super) fn restrict(path: &Path) {
    let is_private = |name: &str| {
        [DATABASE_FILE, REVOCATIONS_FILE, scratch::PREFIX, super::known_configs::PREFIX]
            .iter()
            .any(|prefix| name.starts_with(prefix))
            || [RESTORE_FOLDER, RESTORED_TERMS_FILE].contains(&name)
    };
    for name in private::names_in(path).iter().filter(|name| is_private(name)) {
        private::restrict_tree(&path.join(name));
    }
    private::restrict_folder(path, |name| {
        is_private(name) || [SOCKET_FILE, EXPORTER_FOLDER, "lost+found"].contains(&name)
    });
}

/// DuckDB takes what follows one for a URL's query, and would write its log outside the folder.
fn refuse_question_mark(path: &Path) -> Result<(), LedgerError> {
    if std::path::absolute(path).is_ok_and(|own| own.as_os_str().as_encoded_bytes().contains(&b'?')) {
        return Err(unusable(path, io::Error::other("DuckDB can keep no database under a path with a question mark")));
    }
    Ok(())
}

pub(super) fn unusable(path: &Path, cause: io::Error) -> LedgerError {
    LedgerError::Folder { folder: path.display().to_string(), cause }
}
