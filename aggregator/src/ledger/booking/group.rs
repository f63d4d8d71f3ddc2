//! Collects the usage and the reports of the batches that one transaction books.

use gpuledger_model::time::Timestamp;
use gpuledger_model::wire::Batch;

use super::booked_time::{BookedTime, Booking};
use crate::store::batches::{BookedSpan, RowKeys};
use crate::store::{StoreError, Transaction};

/// The batches that have been booked in memory and are yet to be saved.
pub(super) struct Group<'a> {
    transaction: Transaction<'a>,
    booked_time: BookedTime,
    spans: Vec<BookedSpan<'a>>,
    batches: Vec<(&'a Batch, &'a RowKeys)>,
    /// The batches that overlap nothing. Only their goodput counts, since it cannot be divided as usage can.
    whole_batches: Vec<&'a Batch>,
}

impl<'a> Group<'a> {
    /// Starts an empty group. `batches` must include all that it will be asked to book.
    pub fn load(transaction: Transaction<'a>, batches: impl Iterator<Item = &'a Batch>) -> Result<Self, StoreError> {
        let booked_time = BookedTime::load(transaction, batches.flat_map(|batch| &batch.spans))?;
        Ok(Group { transaction, booked_time, spans: Vec::new(), batches: Vec::new(), whole_batches: Vec::new() })
    }

    /// Books the batch's time that is free. Returns a description of the rest, if any was booked already.
    pub fn book(&mut self, batch: &'a Batch, keys: &'a RowKeys) -> Option<String> {
        self.batches.push((batch, keys));
        let Booking { booked, overlap } = self.booked_time.book(&batch.spans);
        if overlap.is_none() {
            self.whole_batches.push(batch);
        }
        self.spans
            .extend(booked.into_iter().map(|(position, span)| BookedSpan::new(&batch.origin, keys, position, span)));
        overlap
    }

    /// Returns the time that the group has booked, summed over devices.
    pub fn booked_ms(&self) -> u64 {
        self.spans.iter().map(|booked| booked.span.duration_ms()).sum()
    }

    pub fn save(&self, now: Timestamp) -> Result<(), StoreError> {
        if !self.spans.is_empty() {
            self.booked_time.save(self.transaction)?;
            self.transaction.add_usage(&self.spans)?;
        }
        if !self.batches.is_empty() {
            self.transaction.save_reports(&self.batches, now)?;
            self.transaction.add_goodput(&self.whole_batches)?;
        }
        Ok(())
    }
}
