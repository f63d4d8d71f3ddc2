//! Saves a value that is to outlast a restart, in a file beside the spool's. Losing one loses no usage, so a
//! failure is only logged.

use std::marker::PhantomData;
use std::path::{Path, PathBuf};

use gpuledger_model::ids::Digest;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::file;

pub struct StateFile<T> {
    path: Option<PathBuf>,
    /// Of what the file holds. `None` while it cannot be written.
    saved: Option<Digest>,
    kind: PhantomData<T>,
}

impl<T: Default + Serialize + DeserializeOwned> StateFile<T> {
    /// With the value that was saved. Without a state folder that is empty, and nothing is ever saved.
    pub fn open(state_dir: Option<&Path>, name: &str) -> (Self, T) {
        let path = state_dir.map(|folder| file::spool_folder(folder).join(name));
        let read = |path: &PathBuf| match file::read(path) {
            Err(error) if error.is_missing() => Ok(T::default()),
            Err(error) => Err(error.to_string()),
            Ok(json) => serde_json::from_slice(&json).map_err(|error| format!("{}: {error}", path.display())),
        };
        let value = path.as_ref().map(read).transpose().unwrap_or_else(|cause| {
            tracing::warn!("starting without the saved {name}: {cause}");
            None
        });
        let value = value.unwrap_or_default();
        let saved = serde_json::to_vec(&value).ok().map(|json| Digest::of(&json));
        (Self { path, saved, kind: PhantomData }, value)
    }

    /// Writes only a value that has changed.
    pub fn save(&mut self, value: &T) {
        let Some(path) = &self.path else { return };
        let written = serde_json::to_vec(value).map_err(|error| error.to_string()).and_then(|json| {
            let digest = Digest::of(&json);
            if self.saved != Some(digest) {
                file::write(path, &json).map_err(|error| error.to_string())?;
            }
            Ok(digest)
        });
        if let (Some(_), Err(error)) = (self.saved, &written) {
            tracing::warn!("cannot save for the next start: {error}");
        }
        self.saved = written.ok();
    }
}
