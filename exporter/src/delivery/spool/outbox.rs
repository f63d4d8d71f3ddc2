//! Which batch goes out next, and what the aggregator's answer changes.

use std::fs::File;
use std::time::SystemTime;

use gpuledger_model::ids::BatchName;
use gpuledger_model::wire::Batch;
use gpuledger_model::wire::delivery::{Outcome, Parcel, Receipt};
use gpuledger_model::wire::report::NodeReport;

use super::listing::Sent;
use super::{Spool, encode};
use crate::system::file::{self, FileError};

/// More batches than this are a backlog.
const BACKLOG: usize = 10;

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
                if !self.name_fresh_report() {
                    self.name_oldest_queued()?;
                }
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

    /// Puts the newest report, with no usage, ahead of a backlog, so that its findings do not wait for that.
    /// It is in its own batch too, so if this fails nothing is lost.
    fn name_fresh_report(&mut self) -> bool {
        // Usage must get most of the turns, or a slow ledger would never take the backlog.
        let is_due = self.queued.len() > BACKLOG && self.next_sequence >= self.told.1;
        let newest = self.queued.back().filter(|own| is_due && own.last > self.told.0).copied();
        let Some(newest) = newest else { return false };
        self.told = (newest.last, self.next_sequence + 1 + BACKLOG as u64);
        let Ok(Some(Batch { origin, report: Ok(Some(report)), .. })) = self.read_batch(&newest.path(&self.folder))
        else {
            return false;
        };
        // Goodput is added up, so it must arrive only once.
        let Ok(body) = encode(&origin, &[], Some(&NodeReport { goodput: Vec::new(), ..report })) else { return false };
        let path = Sent::path(&self.folder, self.next_sequence);
        let is_there = file::write(&path, &body).is_ok() || path.exists();
        if is_there {
            self.sent.insert(
                self.next_sequence,
                Sent { bytes: body.len() as u64 + file::OVERHEAD_BYTES, at: SystemTime::now() },
            );
            self.next_sequence += 1;
        }
        is_there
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
