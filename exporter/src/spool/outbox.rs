//! Which batch goes out next, and what the aggregator's answer changes.

use std::fs::File;
use std::time::SystemTime;

use gpuledger_model::delivery::{Outcome, Parcel, Receipt};
use gpuledger_model::ids::BatchName;

use super::listing::Sent;
use super::{FileError, Spool, file};

impl Spool {
    /// The same parcel comes back until [`Spool::settle`] has its receipt.
    pub fn next_parcel(&mut self) -> Result<Option<Parcel>, FileError> {
        loop {
            let due = match self.high_water {
                Some(mark) => self.sent.range(mark.saturating_add(1)..).next(),
                // Sending the newest again is harmless, and its receipt carries the mark.
                None => self.sent.last_key_value(),
            };
            let Some((&sequence, _)) = due else {
                if self.queued.is_empty() {
                    return Ok(None);
                }
                self.name_oldest_queued()?;
                continue;
            };
            match self.read(&Sent::path(&self.folder, sequence))? {
                Some(body) => {
                    let previous = self.sent.range(..sequence).next_back().map_or(0, |(&previous, _)| previous);
                    return Ok(Some(Parcel { name: BatchName { spool: self.id, sequence }, previous, body }));
                }
                None => drop(self.sent.remove(&sequence)),
            }
        }
    }

    pub fn settle(&mut self, parcel: &Parcel, receipt: &Receipt) -> Result<(), FileError> {
        let sequence = parcel.name.sequence;
        if receipt.outcome == Outcome::Conflict {
            // This folder is a copy, or was put back from one, and its numbers are taken. Under a new
            // id the batch gets through, and the ledger still books each device's time only once.
            while let Some(acknowledged) = self.sent.first_entry().filter(|entry| *entry.key() < sequence) {
                file::remove(&Sent::path(&self.folder, *acknowledged.key()))?;
                acknowledged.remove();
            }
            return self.take_new_id();
        }
        // A mark below the previous batch means that the ledger was restored: go back to it. A mark
        // beyond our own batches says nothing about the ones that we have yet to write.
        let mark = if receipt.high_water < parcel.previous { receipt.high_water } else { sequence };
        self.high_water = Some(mark);
        Ok(())
    }

    fn name_oldest_queued(&mut self) -> Result<(), FileError> {
        let (queued, at) = (self.queued[0], SystemTime::now());
        let (from, to) = (queued.path(&self.folder), Sent::path(&self.folder, self.next_sequence));
        let touched = File::options().write(true).open(&from).and_then(|file| file.set_modified(at));
        let renamed = touched.map_err(FileError::at(&from)).and_then(|()| file::rename(&from, &to));
        if to.exists() {
            self.sent.insert(self.next_sequence, Sent { bytes: queued.bytes, at });
            self.next_sequence += 1;
        }
        if !from.exists() {
            self.queued.pop_front();
        }
        renamed
    }
}
