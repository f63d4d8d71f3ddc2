//! The control journal, which records what must be undone or finished after a crash.
//!
//! Enforcement changes things that outlive the exporter: an MPS daemon keeps a limit that it was given, and a workload
//! whose clients were terminated stays broken until it is restarted. So each such change is written here, and is on the
//! disk, before it is made. The next start reads the journal, puts the original settings back and finishes the
//! restarts. `control restore` puts the settings back even without an exporter, but restarts nothing.
//! While the journal cannot be read or written, no cap is enforced.
//!
//! The journal is one JSON document in `spool/control`. It is replaced as a whole, so a crash leaves either the old
//! version or the new one.

use std::path::{Path, PathBuf};

use gpuledger_model::finding::control::Pause;
use gpuledger_model::ids::Digest;
use gpuledger_model::time::Timestamp;
use gpuledger_node::control::{ActionRecord, CapSummary, History, LimitedJobs};
use gpuledger_node::input::reading::ProcessId;
use serde::{Deserialize, Serialize};

use super::limit_writer::ChangedTarget;
use super::mps::Limits;
use super::restart::RestartIntent;
use crate::system::file::{self, FileError};

const VERSION: u32 = 1;

/// The content of the journal.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Entries {
    /// Whether an operator has switched control off on this node.
    pub switched_off: bool,
    pub pause: Option<Pause>,
    #[serde(rename = "held")]
    pub changed_targets: Vec<ChangedTarget>,
    pub caps: Vec<CapSummary>,
    /// The restarts that have begun and are not finished.
    pub restarts: Vec<RestartIntent>,
    pub history: History,
    /// The last actions that ended. A crash may have kept them from the spool.
    pub recent: Vec<ActionRecord>,
    /// The limits that running clients got from their daemons. A daemon does not show them once it has been changed.
    pub clients: Vec<(ProcessId, Limits)>,
    pub limited_jobs: LimitedJobs,
    /// The time of the fleet's last order to restart them that this node has obeyed.
    pub obeyed_restart: Option<Timestamp>,
    /// The boot to which all PIDs in the journal belong.
    pub boot_id: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    entries: T,
}

/// The journal's entries in memory, and the file that they are saved to.
pub(super) struct Journal {
    pub entries: Entries,
    /// Why the file cannot be read. It is then left as it is, and nothing is enforced.
    pub unreadable: Option<String>,
    path: PathBuf,
    saved_digest: Digest,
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
    serde_json::from_slice::<Versioned<Entries>>(&json).map(|journal| Some(journal.entries)).map_err(damaged)
}

impl Journal {
    /// Reads the journal. A file that is missing or cannot be read gives empty entries.
    pub fn open(state_dir: &Path, boot_id: Option<String>) -> Journal {
        let path = file::spool_folder(state_dir).join("control");
        let (mut entries, unreadable) = match read(&path) {
            Ok(entries) => (entries.unwrap_or_default(), None),
            Err(error) => (Entries::default(), Some(error.to_string())),
        };
        if entries.boot_id != boot_id {
            // No daemon or process survives a reboot.
            entries.changed_targets.clear();
            entries.restarts.clear();
            entries.clients.clear();
            entries.limited_jobs = LimitedJobs::default();
            entries.boot_id = boot_id;
        }
        Journal { saved_digest: Digest::sha256(&encode(&entries)), entries, unreadable, path }
    }

    /// Writes the entries if they have changed, and returns once they would survive a power cut.
    pub fn save(&mut self) -> Result<(), String> {
        let json = encode(&self.entries);
        let digest = Digest::sha256(&json);
        if digest == self.saved_digest {
            return Ok(());
        }
        if let Some(cause) = &self.unreadable {
            return Err(cause.clone());
        }
        file::write(&self.path, &json).map_err(|error| format!("cannot write the control journal: {error}"))?;
        self.saved_digest = digest;
        Ok(())
    }

    /// Renames a file that cannot be read, so that a new journal can be written beside it.
    pub fn set_aside(&mut self) -> Result<(), String> {
        if self.unreadable.is_some() {
            let aside = self.path.with_extension("unreadable");
            std::fs::rename(&self.path, aside).map_err(|error| format!("{}: {error}", self.path.display()))?;
            self.unreadable = None;
        }
        Ok(())
    }
}
