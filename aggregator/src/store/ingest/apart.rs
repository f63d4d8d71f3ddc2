//! Keeps a report or usage that the ledger cannot hold from holding up any other usage.

use gpuledger_model::text::printable;
use gpuledger_model::time::Timestamp;
use gpuledger_model::wire::delivery::Receipt;

use crate::ingest::Arrival;
use crate::store::{Store, StoreError};

/// DuckDB's classes of error that come of the values, and so would come again.
const OF_VALUES: [&str; 4] = ["Conversion Error", "Out of Range Error", "Invalid Input Error", "Constraint Error"];

fn is_of_values(cause: &str) -> bool {
    OF_VALUES.iter().any(|class| cause.contains(class))
}

/// Whether the error comes of what was to be stored, so that less of it may succeed.
pub(super) fn is_of_content(error: &StoreError) -> bool {
    matches!(error, StoreError::Database(cause) if is_of_values(cause) || cause.contains("Out of Memory Error"))
}

impl Store {
    /// [`Store::ingest`], but a group whose values fail the commit is halved until the report at fault is found, and that
    /// is left out. If the batch still fails, it is set aside. A group that is too large for `ledger.memory` is halved too. After an error some of the batches may be
    /// stored, and are then duplicates when they come again.
    pub fn ingest_despite_reports(&self, arrivals: &mut [Arrival], now: Timestamp) -> Result<Vec<Receipt>, StoreError> {
        let cause = match self.ingest(arrivals, now) {
            Err(StoreError::Database(cause)) if is_of_values(&cause) => cause,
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
        let cause = match self.ingest(arrivals, now) {
            Err(StoreError::Database(cause)) if is_of_values(&cause) => cause,
            result => return result,
        };
        // The database's words may hold another tenant's figures, so the node is not told them.
        tracing::error!("cannot store a batch, which is set aside: {}", printable(&cause));
        for arrival in arrivals.iter_mut() {
            arrival.content = Err("the ledger could not store it; the aggregator's log says why".to_owned());
        }
        self.ingest(arrivals, now)
    }
}
