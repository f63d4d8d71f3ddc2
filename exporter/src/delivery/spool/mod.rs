//! The spool: a queue on disk for usage on its way to the aggregator. It also holds the meter's checkpoint.
//!
//! The spool lets a node meter through an outage of the aggregator, and lets every record be booked exactly once. Each
//! batch is one file, which is in one of two states. A flush is written as a *queued* batch, which has no name yet and
//! may still be merged with others to save space. Just before its first delivery it is renamed to a *sent* batch, which
//! takes the next sequence number and is never rewritten. The aggregator can therefore recognise a repeat by its name.
//!
//! A batch is named only once the aggregator has all earlier ones. So every sent batch but the newest has been
//! acknowledged, and the folder's listing is the spool's whole state. Acknowledged batches are kept while there is room,
//! and are sent again if a receipt shows that the ledger was restored from a backup.

mod append;
mod listing;
mod outbox;
mod shrink;
mod split;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::fs::{self, File, TryLockError};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use gpuledger_model::config;
use gpuledger_model::time::DAY_MS;
use gpuledger_model::usage::span::{Span, record_count};
use gpuledger_model::wire::report::NodeReport;
use gpuledger_model::wire::{self, Batch, DecodeError, Origin};
use gpuledger_node::meter::Checkpoint;
use uuid::Uuid;

use self::listing::{DAMAGED_EXTENSION, Listing, Queued, Sent};
use crate::system::file::{self, FileError, spool_folder};

const ID_FILE: &str = "id";
const CHECKPOINT_FILE: &str = "checkpoint";

/// Why the spool could not be opened or written.
#[derive(Debug, thiserror::Error)]
pub enum SpoolError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error("another gpuledger-exporter is using {}; stop it, or give this one its own --state-dir", .0.display())]
    InUse(PathBuf),
    #[error("cannot encode the spool's content: {0}")]
    Encode(String),
}

/// What the spool has given up since it was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Losses {
    /// The records that were merged into others. No GPU time is lost with them.
    pub coarsened_records: u64,
    pub lost_records: u64,
    pub lost_part_ms: u128,
    pub damaged_files: u64,
}

/// The spool's size and backlog, as `/metrics` shows them.
#[derive(Clone, Copy, Debug, Default)]
pub struct SpoolStatus {
    pub bytes: u64,
    /// The batches that the aggregator is not known to have.
    pub pending_batches: usize,
    pub losses: Losses,
    /// The flushes that could not be written in full.
    pub write_errors: u64,
}

/// An open spool. It holds a lock on its folder, so only one exporter can use it.
pub struct Spool {
    folder: PathBuf,
    limits: config::Spool,
    id: Uuid,
    queued: VecDeque<Queued>,
    sent: BTreeMap<u64, Sent>,
    next_flush: u64,
    next_sequence: u64,
    /// The sequence number up to which the aggregator has every batch. It is `None` until the first receipt.
    high_water: Option<u64>,
    /// The last flush whose report was sent ahead of a backlog.
    last_early_report_flush: u64,
    /// The first sequence number that the next such report may take.
    next_early_report_sequence: u64,
    losses: Losses,
    write_errors: u64,
    lock: File,
}

/// Unlocks explicitly. A child that is being started has a copy of the descriptor, so closing ours may not be enough.
impl Drop for Spool {
    fn drop(&mut self) {
        let _ = self.lock.unlock();
    }
}

impl Spool {
    /// Opens the spool in `state_dir`, creating it if need be, and recovers what an earlier run left there.
    pub fn open(state_dir: &Path, limits: config::Spool) -> Result<Spool, SpoolError> {
        let folder = spool_folder(state_dir);
        fs::DirBuilder::new().recursive(true).create(state_dir).map_err(FileError::at(state_dir))?;
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder).map_err(FileError::at(&folder))?;
        // The folder may have existed with another mode. Some file systems have no modes, and the node must still be metered.
        if let Err(cause) = fs::set_permissions(&folder, fs::Permissions::from_mode(0o700)) {
            tracing::warn!("cannot keep other users out of {}: {cause}", folder.display());
        }
        let lock = File::open(&folder).map_err(FileError::at(&folder))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => SpoolError::InUse(state_dir.to_owned()),
            TryLockError::Error(cause) => FileError::at(&folder)(cause).into(),
        })?;

        // The last run may have died between a rename and its sync. A power cut must not undo the name of a batch that is sent.
        file::sync_folder(&folder)?;
        let Listing { queued, sent, last_sequence } = listing::scan(&folder)?;
        let mut spool = Spool {
            next_flush: queued.back().map_or(1, |newest| newest.last + 1),
            next_sequence: last_sequence + 1,
            id: Uuid::nil(),
            high_water: None,
            last_early_report_flush: 0,
            next_early_report_sequence: 0,
            losses: Losses::default(),
            write_errors: 0,
            lock,
            folder,
            limits,
            queued,
            sent,
        };
        // Without a sent batch the numbering starts again, so the spool needs a new id.
        match spool.read(&spool.folder.join(ID_FILE))?.and_then(|id| Uuid::from_slice(&id).ok()) {
            Some(id) if !spool.sent.is_empty() => spool.id = id,
            _ => spool.take_new_id()?,
        }
        Ok(spool)
    }

    pub fn set_limits(&mut self, limits: config::Spool) {
        self.limits = limits;
    }

    pub fn save_checkpoint(&self, checkpoint: &Checkpoint) -> Result<(), SpoolError> {
        let json = serde_json::to_vec(checkpoint).map_err(|error| SpoolError::Encode(error.to_string()))?;
        Ok(file::write(&self.folder.join(CHECKPOINT_FILE), &json)?)
    }

    /// Returns the last run's checkpoint, and the spans of the last batch that it wrote.
    pub fn load_checkpoint(&mut self) -> Result<Option<(Checkpoint, Vec<Span>)>, SpoolError> {
        let json = self.read(&self.folder.join(CHECKPOINT_FILE))?;
        let Some(mut checkpoint) = json.and_then(|json| serde_json::from_slice::<Checkpoint>(&json).ok()) else {
            return Ok(None);
        };
        let last_is_gone =
            self.queued.is_empty() && self.next_sequence > 1 && !self.sent.contains_key(&(self.next_sequence - 1));
        let newest = match self.queued.back() {
            Some(queued) => Some(queued.path(&self.folder)),
            None => self.sent.last_key_value().map(|(&sequence, _)| Sent::path(&self.folder, sequence)),
        };
        let batch = newest.map(|path| self.read_batch(&path)).transpose()?;
        checkpoint.may_lag = last_is_gone || matches!(batch, Some(None));
        Ok(Some((checkpoint, batch.flatten().map(|batch| batch.spans).unwrap_or_default())))
    }

    /// Counts and logs usage that is lost, because neither the disk nor memory can hold it.
    pub fn count_lost(&mut self, spans: &[Span]) {
        let (Some(first), Some(last)) = (spans.first(), spans.last()) else { return };
        let records = record_count(spans);
        tracing::error!(
            "the spool cannot keep {records} records from {} to {}, so they are lost",
            first.start,
            last.end
        );
        self.losses.lost_records += records as u64;
        self.losses.lost_part_ms += spans.iter().map(|span| u128::from(span.capacity())).sum::<u128>();
    }

    pub fn status(&self) -> SpoolStatus {
        let unacknowledged = match self.high_water {
            Some(mark) => self.sent.range(mark.saturating_add(1)..).count(),
            None => self.sent.len().min(1),
        };
        SpoolStatus {
            bytes: self.bytes(),
            pending_batches: self.queued.len() + unacknowledged,
            losses: self.losses,
            write_errors: self.write_errors,
        }
    }

    fn bytes(&self) -> u64 {
        self.queued.iter().map(|queued| queued.bytes).chain(self.sent.values().map(|sent| sent.bytes)).sum()
    }

    fn take_new_id(&mut self) -> Result<(), FileError> {
        let id = Uuid::new_v4();
        file::write(&self.folder.join(ID_FILE), id.as_bytes())?;
        self.id = id;
        self.high_water = None;
        Ok(())
    }

    /// Reads a file. Returns `None` if it is missing, or damaged and therefore discarded.
    fn read(&mut self, path: &Path) -> Result<Option<Vec<u8>>, FileError> {
        match file::read(path) {
            Ok(content) => Ok(Some(content)),
            Err(error) if error.is_missing() => Ok(None),
            Err(FileError::Damaged(_)) => self.discard(path, &"its checksum does not match").map(|()| None),
            Err(error) => Err(error),
        }
    }

    fn read_batch(&mut self, path: &Path) -> Result<Option<Batch>, FileError> {
        match self.read(path)?.map(wire::decode_owned).transpose() {
            Ok(batch) => Ok(batch),
            Err(DecodeError::NewerVersion(_)) => Err(FileError::Newer(path.to_owned())),
            Err(error) => self.discard(path, &error).map(|()| None),
        }
    }

    /// Removes a damaged file. A sent batch leaves a marker, so that its number is not used again.
    fn discard(&mut self, path: &Path, cause: &dyn std::fmt::Display) -> Result<(), FileError> {
        tracing::error!("{} is damaged and is dropped: {cause}", path.display());
        self.losses.damaged_files += 1;
        if path.extension().is_some_and(|extension| extension == "sent") {
            file::rename(path, &path.with_extension(DAMAGED_EXTENSION))
        } else {
            file::remove(path)
        }
    }
}

/// Whether the clock jumped between two spans. The ledger may refuse the dates on one side, so they never share a batch.
fn is_clock_jump(earlier: &Span, later: &Span) -> bool {
    (later.start - earlier.end).abs() > 30 * DAY_MS
}

fn encode(origin: &Origin, spans: &[Span], report: Option<&NodeReport>) -> Result<Vec<u8>, SpoolError> {
    wire::encode(origin, spans, report).map_err(|error| SpoolError::Encode(error.to_string()))
}
