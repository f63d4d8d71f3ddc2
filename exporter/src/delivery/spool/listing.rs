//! The names of the spool's files, and how the spool's state is recovered from them after a restart.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::system::file::{self, FileError, OVERHEAD_BYTES, TEMPORARY_EXTENSION};

/// A batch that has not been sent. Its file `FIRST-LAST.queued` holds the flushes with those numbers.
#[derive(Clone, Copy, Debug)]
pub(super) struct Queued {
    pub first: u64,
    pub last: u64,
    pub bytes: u64,
    /// Whether merging it with others can save no more space.
    pub is_compacted: bool,
}

impl Queued {
    pub fn new(first: u64, last: u64, body: &[u8]) -> Self {
        Self { first, last, bytes: body.len() as u64 + OVERHEAD_BYTES, is_compacted: false }
    }

    pub fn path(&self, folder: &Path) -> PathBuf {
        folder.join(format!("{:012}-{:012}.queued", self.first, self.last))
    }
}

/// A batch that has its sequence number. Its file is `SEQUENCE.sent`.
pub(super) struct Sent {
    pub bytes: u64,
    /// When it was first sent, which is the file's modification time.
    pub at: SystemTime,
}

impl Sent {
    pub fn path(folder: &Path, sequence: u64) -> PathBuf {
        folder.join(format!("{sequence:012}.sent"))
    }
}

/// `SEQUENCE.damaged` is what is left of a sent batch that was damaged or split. It keeps the number from being used again.
pub(super) const DAMAGED_EXTENSION: &str = "damaged";

/// The batches in a spool's folder.
pub(super) struct Listing {
    pub queued: VecDeque<Queued>,
    pub sent: BTreeMap<u64, Sent>,
    /// The last sequence number that was used, or 0.
    pub last_sequence: u64,
}

fn parse_number(text: &str) -> Option<u64> {
    if text.len() == 12 { text.parse().ok() } else { None }
}

/// Lists the batches, and removes the files that a crash has left over.
pub(super) fn scan(folder: &Path) -> Result<Listing, FileError> {
    let mut queued = Vec::new();
    let mut sent = BTreeMap::new();
    let mut damaged = BTreeMap::new();
    for entry in fs::read_dir(folder).map_err(FileError::at(folder))? {
        let entry = entry.map_err(FileError::at(folder))?;
        let path = entry.path();
        let metadata = entry.metadata().map_err(FileError::at(&path))?;
        let bytes = metadata.len();
        match entry.file_name().to_string_lossy().rsplit_once('.') {
            Some((_, TEMPORARY_EXTENSION)) => file::remove(&path)?,
            Some((stem, "sent")) => {
                let at = metadata.modified().map_err(FileError::at(&path))?;
                if let Some(sequence) = parse_number(stem) {
                    sent.insert(sequence, Sent { bytes, at });
                }
            }
            Some((stem, DAMAGED_EXTENSION)) => {
                if let Some(sequence) = parse_number(stem) {
                    damaged.insert(sequence, path);
                }
            }
            Some((stem, "queued")) => {
                if let Some((first, last)) = stem.split_once('-')
                    && let Some(first) = parse_number(first)
                    && let Some(last) = parse_number(last)
                {
                    queued.push(Queued { first, last, bytes, is_compacted: false });
                }
            }
            _ => {}
        }
    }

    let queued = remove_replaced(folder, queued)?;
    let last_sequence = sent.keys().chain(damaged.keys()).copied().max().unwrap_or(0);
    for (_, path) in damaged.range(..last_sequence) {
        file::remove(path)?;
    }
    Ok(Listing { queued, sent, last_sequence })
}

/// A crash during a merge leaves the merged file beside some of those that it replaces. This removes those, and returns
/// the rest in order.
fn remove_replaced(folder: &Path, mut batches: Vec<Queued>) -> Result<VecDeque<Queued>, FileError> {
    batches.sort_by_key(|batch| (batch.first, Reverse(batch.last)));
    let mut kept: VecDeque<Queued> = VecDeque::new();
    for batch in batches {
        if kept.back().is_some_and(|merged| batch.last <= merged.last) {
            file::remove(&batch.path(folder))?;
        } else {
            kept.push_back(batch);
        }
    }
    Ok(kept)
}
