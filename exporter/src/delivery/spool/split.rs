//! Replaces a batch that a proxy finds too large, which would otherwise hold up all later ones for good.

use gpuledger_model::wire::delivery::Parcel;
use gpuledger_model::wire::{self, Batch};

use super::listing::{DAMAGED_EXTENSION, Sent};
use super::{Spool, SpoolError};
use crate::system::file;

/// A smaller batch of one span keeps its report. A limit below this is for the operator to raise.
const LARGE_REPORT_BYTES: usize = 64 << 10;

impl Spool {
    /// Queues the usage of `parcel` again as two batches, or without its report if it has only one span. Returns whether
    /// it could be made smaller. If the ledger has the whole batch after all, it books the time only once.
    pub fn split(&mut self, parcel: &Parcel) -> Result<bool, SpoolError> {
        let Ok(Batch { origin, mut spans, report }) = wire::decode(&parcel.body) else { return Ok(false) };
        let report = report.ok().flatten();
        if spans.len() > 1 {
            let mut later = spans.split_off(spans.len() / 2);
            self.enqueue(&origin, &mut spans, None)?;
            self.enqueue(&origin, &mut later, report)?;
        } else if report.is_some() && parcel.body.len() > LARGE_REPORT_BYTES {
            tracing::warn!(
                "the report in batch {} is too large for the way to the aggregator, and is left out",
                parcel.name
            );
            self.enqueue(&origin, &mut spans, None)?;
        } else {
            return Ok(false);
        }
        let path = Sent::path(&self.folder, parcel.name.sequence);
        // The marker keeps the sequence number from being used again.
        file::write(&path.with_extension(DAMAGED_EXTENSION), &[])?;
        file::remove(&path)?;
        self.sent.remove(&parcel.name.sequence);
        Ok(true)
    }
}
