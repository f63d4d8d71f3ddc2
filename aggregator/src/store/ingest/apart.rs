//! Keeps a report that the ledger cannot hold from holding up any usage, its own batch's or its group's.

use gpuledger_model::delivery::Receipt;
use gpuledger_model::text::printable;
use gpuledger_model::time::Timestamp;

use crate::ingest::Arrival;
use crate::store::{Store, StoreError};

/// DuckDB's classes of error that come of the values, and so would come again.
const OF_VALUES: [&str; 4] = ["Conversion Error", "Out of Range Error", "Invalid Input Error", "Constraint Error"];

impl Store {
    /// [`Store::ingest`], but a group whose values fail the commit is halved until the report at fault is found, and that
    /// is left out. One that is too large for `ledger.memory` is halved too. After an error some of the batches may be
    /// stored, and are then duplicates when they come again.
    pub fn ingest_despite_reports(&self, arrivals: &mut [Arrival], now: Timestamp) -> Result<Vec<Receipt>, StoreError> {
        let cause = match self.ingest(arrivals, now) {
            Err(StoreError::Database(cause)) if OF_VALUES.iter().any(|own| cause.contains(own)) => cause,
            // Reports share the memory, so a lone batch is not at fault, and comes again.
            Err(StoreError::Database(cause)) if cause.contains("Out of Memory Error") && arrivals.len() > 1 => cause,
            result => return result,
        };
        if arrivals.len() > 1 {
            let (front, back) = arrivals.split_at_mut(arrivals.len() / 2);
            return Ok([self.ingest_despite_reports(front, now)?, self.ingest_despite_reports(back, now)?].concat());
        }
        for batch in arrivals.iter_mut().flat_map(|arrival| &mut arrival.content) {
            let node = printable(&batch.origin.node);
            tracing::warn!("trying the usage of {node} without its findings and its report: {}", printable(&cause));
            batch.report = Err(cause.clone());
        }
        self.ingest(arrivals, now)
    }
}
