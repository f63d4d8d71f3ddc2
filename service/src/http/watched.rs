//! A value that is made from files, and made again when one of them has changed.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use gpuledger_model::text;

/// It never quotes a value, since these files hold secrets.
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

/// The inode, the size and the time of the last change. Links are followed, which is how Kubernetes renews a secret.
type Stamp = Option<(u64, u64, i64, i64)>;

fn stamp(path: &Path) -> Stamp {
    std::fs::metadata(path).ok().map(|own| (own.ino(), own.len(), own.ctime(), own.ctime_nsec()))
}

/// Remembers what it has read.
#[derive(Default)]
pub(crate) struct Files(Vec<(PathBuf, Stamp)>);

impl Files {
    pub fn text(&mut self, path: &Path) -> Result<String, FileError> {
        self.0.push((path.to_owned(), stamp(path)));
        let bytes = std::fs::read(path).map_err(|cause| FileError::new(path, format!("cannot read it: {cause}")))?;
        let decoded = text::decode(&bytes).map_err(|cause| FileError::new(path, cause))?;
        Ok(text::with_lf(&decoded.text).into_owned())
    }
}

/// It is given the value that it would replace.
type Make<T> = Box<dyn Fn(&mut Files, Option<&T>) -> Result<T, FileError> + Send + Sync>;

pub(crate) struct Watched<T> {
    make: Make<T>,
    last: Mutex<(Files, Arc<T>)>,
}

impl<T> Watched<T> {
    pub fn new(
        make: impl Fn(&mut Files, Option<&T>) -> Result<T, FileError> + Send + Sync + 'static,
    ) -> Result<Self, FileError> {
        let mut files = Files::default();
        let value = Arc::new(make(&mut files, None)?);
        Ok(Watched { make: Box::new(make), last: Mutex::new((files, value)) })
    }

    /// A certificate and its key are not renewed at one instant, so the last good value stands until there is another.
    pub fn get(&self) -> Arc<T> {
        let (files, value) = &mut *self.last.lock().unwrap_or_else(PoisonError::into_inner);
        let changed = files.0.iter().find(|(path, then)| stamp(path) != *then).map(|own| own.0.clone());
        if let Some(path) = changed {
            *files = Files::default();
            match (self.make)(files, Some(value)) {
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
