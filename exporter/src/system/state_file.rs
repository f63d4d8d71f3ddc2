//! Saves a value that should survive a restart, in a file in the spool's folder. Losing such a value loses no usage, so
//! a failure is only logged.

use std::marker::PhantomData;
use std::path::{Path, PathBuf};

use gpuledger_model::ids::Digest;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::file;

/// A file that holds one value of type `T` as JSON.
pub struct StateFile<T> {
    path: Option<PathBuf>,
    /// The digest of the file's content. It is `None` while the file cannot be written.
    saved_digest: Option<Digest>,
    value_type: PhantomData<T>,
}

impl<T: Default + Serialize + DeserializeOwned> StateFile<T> {
    /// Returns the file and the value that was saved in it. Without a state folder the value is the default, and
    /// nothing is ever saved.
    pub fn open(state_dir: Option<&Path>, name: &str) -> (Self, T) {
        let path = state_dir.map(|folder| file::spool_folder(folder).join(name));
        let value = match path.as_deref().map(Self::read) {
            Some(Ok(value)) => value,
            Some(Err(cause)) => {
                tracing::warn!("starting without the saved {name}: {cause}");
                T::default()
            }
            None => T::default(),
        };
        let saved_digest = serde_json::to_vec(&value).ok().map(|json| Digest::sha256(&json));
        (Self { path, saved_digest, value_type: PhantomData }, value)
    }

    fn read(path: &Path) -> Result<T, String> {
        match file::read(path) {
            Err(error) if error.is_missing() => Ok(T::default()),
            Err(error) => Err(error.to_string()),
            Ok(json) => serde_json::from_slice(&json).map_err(|error| format!("{}: {error}", path.display())),
        }
    }

    /// Writes the value if it has changed. Of several failures in a row, only the first is logged.
    pub fn save(&mut self, value: &T) {
        let Some(path) = &self.path else { return };
        let written = self.write_if_changed(path, value);
        if self.saved_digest.is_some()
            && let Err(error) = &written
        {
            tracing::warn!("cannot save for the next start: {error}");
        }
        self.saved_digest = written.ok();
    }

    fn write_if_changed(&self, path: &Path, value: &T) -> Result<Digest, String> {
        let json = serde_json::to_vec(value).map_err(|error| error.to_string())?;
        let digest = Digest::sha256(&json);
        if self.saved_digest != Some(digest) {
            file::write(path, &json).map_err(|error| error.to_string())?;
        }
        Ok(digest)
    }
}
