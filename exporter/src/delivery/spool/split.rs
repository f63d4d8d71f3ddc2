//! Splits a batch that a proxy refuses as too large, which would otherwise block all later ones for ever.

use gpuledger_model::wire::delivery::EncodedBatch;
use gpuledger_model::wire::{self, Batch};

use super::listing::{DAMAGED_EXTENSION, Sent};
use super::{Spool, SpoolError};
use crate::system::file;

/// A batch of one span keeps its report up to this size. If a proxy's limit is lower, the operator must raise it.
const LARGE_REPORT_BYTES: usize = 64 << 10;

impl Spool {
    /// Queues the usage of `batch` again as two batches, or without its report if it has only one span. Returns whether
    /// it could be made smaller. If the ledger has the whole batch after all, it books the time only once.
    pub fn split(&mut self, batch: &EncodedBatch) -> Result<bool, SpoolError> {
        let Ok(Batch { origin, mut spans, report }) = wire::decode(&batch.body) else { return Ok(false) };
        let report = report.ok().flatten();
        if spans.len() > 1 {
            let mut later = spans.split_off(spans.len() / 2);
            self.enqueue(&origin, &mut spans, None)?;
            self.enqueue(&origin, &mut later, report)?;
        } else if report.is_some() && batch.body.len() > LARGE_REPORT_BYTES {
            tracing::warn!(
                "the report in batch {} is too large to reach the aggregator, so it is left out",
                batch.name
            );
            self.enqueue(&origin, &mut spans, None)?;
        } else {
            return Ok(false);
        }
        let path = Sent::path(&self.folder, batch.name.sequence);
        // The marker keeps the sequence number from being used again.
        file::write(&path.with_extension(DAMAGED_EXTENSION), &[])?;
        file::remove(&path)?;
        self.sent.remove(&batch.name.sequence);
        Ok(true)
    }
}
