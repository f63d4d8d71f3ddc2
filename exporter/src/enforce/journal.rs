//! What must outlast a crash. It is on the disk before the change that it tells of is made.

use std::path::{Path, PathBuf};

use gpuledger_model::finding::control::Pause;
use gpuledger_model::ids::Digest;
use gpuledger_node::control::{History, Outline, Record};
use gpuledger_node::input::reading::ProcessId;
use serde::{Deserialize, Serialize};

use super::mps::Limits;
use super::restart::Intent;
use super::settings::Held;
use crate::system::file::{self, FileError};

const VERSION: u32 = 1;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Entries {
    /// By an operator of this node.
    pub switched_off: bool,
    pub pause: Option<Pause>,
    pub held: Vec<Held>,
    pub caps: Vec<Outline>,
    /// Those that have begun and are not done.
    pub restarts: Vec<Intent>,
    pub history: History,
    /// The last actions that ended. A crash may have kept them from the spool.
    pub recent: Vec<Record>,
    /// What their daemons gave running clients, which a daemon that has been changed no longer shows.
    pub clients: Vec<(ProcessId, Limits)>,
    /// The boot that all PIDs here are of.
    pub boot_id: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    entries: T,
}

pub(super) struct Journal {
    pub entries: Entries,
    /// Why the file cannot be read. It is then left as it is, and nothing is enforced.
    pub unreadable: Option<String>,
    path: PathBuf,
    saved: Digest,
}

fn encode(entries: &Entries) -> Vec<u8> {
    serde_json::json!(Versioned { version: VERSION, entries }).to_string().into_bytes()
}

fn read(path: &Path) -> Result<Option<Entries>, FileError> {
    let json = match file::read(path) {
        Err(error) if error.is_missing() => return Ok(None),
        json => json?,
    };
    let damaged = |_| FileError::Damaged(path.to_owned());
    if serde_json::from_slice::<Versioned<serde_json::Value>>(&json).map_err(damaged)?.version > VERSION {
        return Err(FileError::Newer(path.to_owned()));
    }
    serde_json::from_slice::<Versioned<Entries>>(&json).map(|own| Some(own.entries)).map_err(damaged)
}

impl Journal {
    pub fn open(state_dir: &Path, boot_id: Option<String>) -> Journal {
        let path = file::spool_folder(state_dir).join("control");
        let (mut entries, unreadable) = match read(&path) {
            Ok(entries) => (entries.unwrap_or_default(), None),
            Err(error) => (Entries::default(), Some(error.to_string())),
        };
        if entries.boot_id != boot_id {
            // No daemon or process has outlasted the boot.
            entries = Entries { held: Vec::new(), restarts: Vec::new(), clients: Vec::new(), boot_id, ..entries };
        }
        Journal { saved: Digest::of(&encode(&entries)), entries, unreadable, path }
    }

    /// Returns once the entries would survive a power cut.
    pub fn save(&mut self) -> Result<(), String> {
        let json = encode(&self.entries);
        let digest = Digest::of(&json);
        if digest != self.saved {
            self.unreadable.clone().map_or(Ok(()), Err)?;
            file::write(&self.path, &json).map_err(|error| format!("cannot write the control journal: {error}"))?;
            self.saved = digest;
        }
        Ok(())
    }

    /// Starts a new one beside a file that cannot be read.
    pub fn set_aside(&mut self) -> Result<(), String> {
        if self.unreadable.is_some() {
            let aside = self.path.with_extension("unreadable");
            std::fs::rename(&self.path, aside).map_err(|error| format!("{}: {error}", self.path.display()))?;
            self.unreadable = None;
        }
        Ok(())
    }
}
