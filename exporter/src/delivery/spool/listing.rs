//! The names of the spool's files, and recovery from them after a restart.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::system::file::{self, FileError, OVERHEAD_BYTES, TEMPORARY_EXTENSION};

/// `FIRST-LAST.queued` holds the flushes with those numbers.
#[derive(Clone, Copy, Debug)]
pub(super) struct Queued {
    pub first: u64,
    pub last: u64,
    pub bytes: u64,
    /// Coarsening can gain nothing more from it.
    pub coarse: bool,
}

impl Queued {
    pub fn new(first: u64, last: u64, body: &[u8]) -> Self {
        Self { first, last, bytes: body.len() as u64 + OVERHEAD_BYTES, coarse: false }
    }

    pub fn path(&self, folder: &Path) -> PathBuf {
        folder.join(format!("{:012}-{:012}.queued", self.first, self.last))
    }
}

/// `SEQUENCE.sent`, whose modification time is when it was first sent.
pub(super) struct Sent {
    pub bytes: u64,
    pub at: SystemTime,
}

impl Sent {
    pub fn path(folder: &Path, sequence: u64) -> PathBuf {
        folder.join(format!("{sequence:012}.sent"))
    }
}

/// `SEQUENCE.damaged` is what is left of a sent batch that was damaged or split. It keeps the number from being used again.
pub(super) const DAMAGED_EXTENSION: &str = "damaged";

/// With the last sequence number that was used.
type Listing = (VecDeque<Queued>, BTreeMap<u64, Sent>, u64);

pub(super) fn scan(folder: &Path) -> Result<Listing, FileError> {
    let (mut found, mut sent, mut damaged) = (Vec::new(), BTreeMap::new(), BTreeMap::new());
    let number = |text: &str| text.parse::<u64>().ok().filter(|_| text.len() == 12);
    for entry in fs::read_dir(folder).map_err(FileError::at(folder))? {
        let entry = entry.map_err(FileError::at(folder))?;
        let path = entry.path();
        let metadata = entry.metadata().map_err(FileError::at(&path))?;
        let bytes = metadata.len();
        match entry.file_name().to_string_lossy().rsplit_once('.') {
            Some((_, TEMPORARY_EXTENSION)) => file::remove(&path)?,
            Some((stem, "sent")) => {
                let at = metadata.modified().map_err(FileError::at(&path))?;
                sent.extend(number(stem).map(|sequence| (sequence, Sent { bytes, at })));
            }
            Some((stem, DAMAGED_EXTENSION)) => damaged.extend(number(stem).map(|sequence| (sequence, path))),
            Some((stem, "queued")) => {
                let range = stem.split_once('-').and_then(|(first, last)| number(first).zip(number(last)));
                found.extend(range.map(|(first, last)| Queued { first, last, bytes, coarse: false }));
            }
            _ => {}
        }
    }

    // A crash during coarsening leaves the merged file beside some of those that it replaces.
    found.sort_by_key(|queued| (queued.first, Reverse(queued.last)));
    let mut queued: VecDeque<Queued> = VecDeque::new();
    for entry in found {
        if queued.back().is_some_and(|merged| entry.last <= merged.last) {
            file::remove(&entry.path(folder))?;
        } else {
            queued.push_back(entry);
        }
    }
    let last_sequence = sent.keys().chain(damaged.keys()).copied().max().unwrap_or(0);
    damaged.range(..last_sequence).try_for_each(|(_, path)| file::remove(path))?;
    Ok((queued, sent, last_sequence))
}
