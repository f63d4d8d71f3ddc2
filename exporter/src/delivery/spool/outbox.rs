//! Chooses the batch that is sent next, and acts on the aggregator's receipt for it.

use std::fs::File;
use std::time::SystemTime;

use gpuledger_model::ids::BatchName;
use gpuledger_model::wire::Batch;
use gpuledger_model::wire::delivery::{EncodedBatch, Outcome, Receipt};
use gpuledger_model::wire::report::NodeReport;

use super::listing::Sent;
use super::{Spool, encode};
use crate::system::file::{self, FileError};

/// More batches than this are a backlog.
const BACKLOG_BATCHES: usize = 10;

impl Spool {
    /// Returns the batch to send, if there is one. It returns the same batch until it has been given its receipt.
    pub fn next_batch(&mut self) -> Result<Option<EncodedBatch>, FileError> {
        loop {
            let due = match self.high_water {
                Some(mark) => self.sent.range(mark.saturating_add(1)..).next(),
                // Sending the newest again is harmless, and its receipt carries the high-water mark.
                None => self.sent.last_key_value(),
            };
            let Some((&sequence, _)) = due else {
                if self.queued.is_empty() {
                    return Ok(None);
                }
                if !self.name_early_report() {
                    self.name_oldest_queued()?;
                }
                continue;
            };
            match self.read(&Sent::path(&self.folder, sequence))? {
                Some(body) => {
                    let previous = self.sent.range(..sequence).next_back().map_or(0, |(&previous, _)| previous);
                    return Ok(Some(EncodedBatch { name: BatchName { spool: self.id, sequence }, previous, body }));
                }
                None => {
                    self.sent.remove(&sequence);
                }
            }
        }
    }

    /// Acts on the aggregator's receipt for `batch`.
    pub fn accept_receipt(&mut self, batch: &EncodedBatch, receipt: &Receipt) -> Result<(), FileError> {
        let sequence = batch.name.sequence;
        if receipt.outcome == Outcome::Conflict {
            // This folder is a copy, or was restored from one, and its numbers are taken. Under a new id the batch gets
            // through, and the ledger still books each device's time only once.
            while let Some(acknowledged) = self.sent.first_entry().filter(|entry| *entry.key() < sequence) {
                file::remove(&Sent::path(&self.folder, *acknowledged.key()))?;
                acknowledged.remove();
            }
            return self.take_new_id();
        }
        // A mark below the previous batch means that the ledger was restored, so sending resumes from there. A mark
        // beyond this batch says nothing about the batches that are yet to be written.
        let mark = if receipt.high_water < batch.previous { receipt.high_water } else { sequence };
        self.high_water = Some(mark);
        Ok(())
    }

    /// Makes the newest report, without usage, the next batch to send, so that its findings do not wait for a backlog.
    /// Returns whether it did. The report also stays in its own batch, so a failure here loses nothing.
    fn name_early_report(&mut self) -> bool {
        // Usage must get most of the turns, or a slow ledger would never catch up.
        let is_due = self.queued.len() > BACKLOG_BATCHES && self.next_sequence >= self.next_early_report_sequence;
        let Some(&newest) = self.queued.back() else { return false };
        if !is_due || newest.last <= self.last_early_report_flush {
            return false;
        }
        self.last_early_report_flush = newest.last;
        self.next_early_report_sequence = self.next_sequence + 1 + BACKLOG_BATCHES as u64;

        let Ok(Some(Batch { origin, report: Ok(Some(report)), .. })) = self.read_batch(&newest.path(&self.folder))
        else {
            return false;
        };
        // Goodput is added up, so it must arrive only once.
        let Ok(body) = encode(&origin, &[], Some(&NodeReport { goodput: Vec::new(), ..report })) else { return false };
        let path = Sent::path(&self.folder, self.next_sequence);
        let exists = file::write(&path, &body).is_ok() || path.exists();
        if exists {
            let bytes = body.len() as u64 + file::OVERHEAD_BYTES;
            self.sent.insert(self.next_sequence, Sent { bytes, at: SystemTime::now() });
            self.next_sequence += 1;
        }
        exists
    }

    /// Renames the oldest queued batch to a sent one. A rename can take effect and still fail to sync, so the lists
    /// follow the files that exist afterwards.
    fn name_oldest_queued(&mut self) -> Result<(), FileError> {
        let queued = self.queued[0];
        let at = SystemTime::now();
        let from = queued.path(&self.folder);
        let to = Sent::path(&self.folder, self.next_sequence);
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
