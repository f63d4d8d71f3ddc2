//! A value that is built from files, and built again when one of them has changed.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use gpuledger_model::text;

use crate::threads::lock;

/// Why a file cannot be used. The message never quotes a value, since these files hold secrets.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct FileError {
    path: PathBuf,
    cause: String,
}

impl FileError {
    pub(crate) fn new(path: &Path, cause: impl ToString) -> Self {
        FileError { path: path.to_owned(), cause: cause.to_string() }
    }
}

/// What is compared to tell whether a file has changed.
#[derive(PartialEq)]
struct Fingerprint {
    inode: u64,
    size: u64,
    changed_seconds: i64,
    changed_nanoseconds: i64,
}

/// Symbolic links are followed, because Kubernetes renews a secret by replacing a link.
fn fingerprint(path: &Path) -> Option<Fingerprint> {
    let metadata = std::fs::metadata(path).ok()?;
    Some(Fingerprint {
        inode: metadata.ino(),
        size: metadata.len(),
        changed_seconds: metadata.ctime(),
        changed_nanoseconds: metadata.ctime_nsec(),
    })
}

/// Reads files, and remembers the state that each was in.
#[derive(Default)]
pub(crate) struct Files(Vec<(PathBuf, Option<Fingerprint>)>);

impl Files {
    pub fn text(&mut self, path: &Path) -> Result<String, FileError> {
        self.0.push((path.to_owned(), fingerprint(path)));
        let bytes = std::fs::read(path).map_err(|cause| FileError::new(path, format!("cannot read it: {cause}")))?;
        let decoded = text::decode(&bytes).map_err(|cause| FileError::new(path, cause))?;
        Ok(text::normalize_newlines(&decoded.text).into_owned())
    }

    fn first_changed(&self) -> Option<PathBuf> {
        let (path, _) = self.0.iter().find(|(path, when_read)| fingerprint(path) != *when_read)?;
        Some(path.clone())
    }
}

/// Builds the value. Its second argument is the value that the new one would replace.
type Build<T> = Box<dyn Fn(&mut Files, Option<&T>) -> Result<T, FileError> + Send + Sync>;

/// A value, with the files that it was built from and the function that builds it.
pub(crate) struct Watched<T> {
    build: Build<T>,
    last: Mutex<(Files, Arc<T>)>,
}

impl<T> Watched<T> {
    pub fn new(
        build: impl Fn(&mut Files, Option<&T>) -> Result<T, FileError> + Send + Sync + 'static,
    ) -> Result<Self, FileError> {
        let mut files = Files::default();
        let value = Arc::new(build(&mut files, None)?);
        Ok(Watched { build: Box::new(build), last: Mutex::new((files, value)) })
    }

    /// Returns the value, and first builds it again if a file has changed. If that fails, the last good value is kept,
    /// since a certificate and its key are not renewed at the same instant.
    pub fn get(&self) -> Arc<T> {
        let (files, value) = &mut *lock(&self.last);
        if let Some(path) = files.first_changed() {
            *files = Files::default();
            match (self.build)(files, Some(value)) {
                Ok(fresh) => {
                    tracing::info!("{} has changed, and is in force", path.display());
                    *value = Arc::new(fresh);
                }
                Err(error) => tracing::warn!("{error}; what was last read stays in force"),
            }
        }
        value.clone()
    }
}
