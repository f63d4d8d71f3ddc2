//! A value that outlasts a restart, in a file beside the spool's. Losing one loses no usage, so a
//! failure is only logged.

use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::spool::{self, file};

pub struct Memo<T> {
    path: Option<PathBuf>,
    value: T,
    failing: bool,
}

impl<T: Clone + Default + PartialEq + Serialize + DeserializeOwned> Memo<T> {
    /// Without a state folder it starts empty and is never saved.
    pub fn open(state_dir: Option<&Path>, name: &str) -> Self {
        let path = state_dir.map(|folder| spool::folder(folder).join(name));
        let read = |path: &PathBuf| match file::read(path) {
            Err(error) if error.is_missing() => Ok(T::default()),
            Err(error) => Err(error.to_string()),
            Ok(json) => serde_json::from_slice(&json).map_err(|error| format!("{}: {error}", path.display())),
        };
        let value = path.as_ref().map(read).transpose().unwrap_or_else(|cause| {
            tracing::warn!("starting without the saved {name}: {cause}");
            None
        });
        Self { path, value: value.unwrap_or_default(), failing: false }
    }

    pub fn get(&self) -> &T {
        &self.value
    }

    pub fn set(&mut self, value: &T) {
        if *value == self.value && !self.failing {
            return;
        }
        self.value = value.clone();
        let Some(path) = &self.path else { return };
        let json = serde_json::to_vec(value).map_err(|error| error.to_string());
        let written = json.and_then(|json| file::write(path, &json).map_err(|error| error.to_string()));
        if let (false, Err(error)) = (std::mem::replace(&mut self.failing, written.is_err()), written) {
            tracing::warn!("cannot save for the next start: {error}");
        }
    }
}
