//! Writes a flush to the spool, as one or more queued batches.

use gpuledger_model::usage::span::Span;
use gpuledger_model::wire::report::NodeReport;
use gpuledger_model::wire::{FULL_BATCH_RECORDS, MAX_BATCH_BYTES, Origin};
use gpuledger_node::meter::Checkpoint;

use super::listing::Queued;
use super::{Spool, SpoolError, encode, is_clock_jump};
use crate::system::file::{self, FileError};

/// On a full disk, this much is freed beyond the size of the batch, which is enough for the checkpoint.
const SPARE_BYTES: u64 = 256 << 10;

impl Spool {
    /// Appends the spans, and then saves the checkpoint. The checkpoint says how far time is booked, so it is saved only
    /// if every span is on disk.
    pub fn flush(
        &mut self,
        origin: &Origin,
        spans: &mut Vec<Span>,
        report: Option<NodeReport>,
        checkpoint: &Checkpoint,
    ) -> Result<(), SpoolError> {
        let appended = self.append(origin, spans, report);
        let saved = if spans.is_empty() { self.save_checkpoint(checkpoint) } else { Ok(()) };
        let result = appended.and(saved);
        if result.is_err() {
            self.write_errors += 1;
        }
        result
    }

    /// Writes `spans` durably, and removes each from the vector once it is on disk. `report` goes with the last batch.
    pub fn append(
        &mut self,
        origin: &Origin,
        spans: &mut Vec<Span>,
        report: Option<NodeReport>,
    ) -> Result<(), SpoolError> {
        self.enqueue(origin, spans, report)?;
        self.shrink()
    }

    /// Appends without regard to the spool's size limit.
    pub(super) fn enqueue(
        &mut self,
        origin: &Origin,
        spans: &mut Vec<Span>,
        report: Option<NodeReport>,
    ) -> Result<(), SpoolError> {
        while !spans.is_empty() {
            let mut count = spans_in_next_batch(spans);
            let body = loop {
                let is_last_batch = count == spans.len();
                let body = encode(origin, &spans[..count], if is_last_batch { report.as_ref() } else { None })?;
                // A batch that is too large for the aggregator would block all later ones.
                if body.len() <= MAX_BATCH_BYTES || count == 1 {
                    break body;
                }
                count /= 2;
            };
            self.write_queued(&body)?;
            spans.drain(..count);
        }
        Ok(())
    }

    fn write_queued(&mut self, body: &[u8]) -> Result<(), FileError> {
        let batch = Queued::new(self.next_flush, self.next_flush, body);
        let path = batch.path(&self.folder);
        match file::write(&path, body) {
            // Copies of what the aggregator already has are the first to go.
            Err(error) if error.is_disk_full() => {
                self.drop_acknowledged(self.bytes().saturating_sub(SPARE_BYTES + batch.bytes))?;
                file::write(&path, body)?;
            }
            written => written?,
        }
        self.queued.push_back(batch);
        self.next_flush += 1;
        Ok(())
    }
}

/// Counts the leading spans that go into one batch: until it is full, or the clock jumps.
fn spans_in_next_batch(spans: &[Span]) -> usize {
    let mut records = 0;
    for (index, span) in spans.iter().enumerate() {
        if records >= FULL_BATCH_RECORDS || (index > 0 && is_clock_jump(&spans[index - 1], span)) {
            return index;
        }
        records += span.records.len();
    }
    spans.len()
}
