//! Keeps a report or a batch that the database cannot hold from holding up any other usage.

use gpuledger_model::text::printable;
use gpuledger_model::time::Timestamp;
use gpuledger_model::wire::delivery::Receipt;

use super::PreparedBatch;
use crate::ledger::Ledger;
use crate::store::StoreError;

/// Returns whether the error comes from what was to be stored, so that storing less of it may succeed.
pub(super) fn is_caused_by_content(error: &StoreError) -> bool {
    error.rejected_values().is_some() || error.is_out_of_memory()
}

impl Ledger {
    /// Does what [`Ledger::ingest`] does, but isolates a batch that makes the commit fail.
    ///
    /// A group whose values fail the commit, or that is too large for `ledger.memory`, is halved until it succeeds or
    /// only one batch is left. That batch is tried without its report, and is set aside if it still fails. After an error
    /// some of the batches may be stored, and they are then duplicates when they come again.
    pub fn ingest_isolating_failures(
        &self,
        batches: &mut [PreparedBatch],
        now: Timestamp,
    ) -> Result<Vec<Receipt>, StoreError> {
        let error = match self.ingest(batches, now) {
            Err(error) if is_caused_by_content(&error) => error,
            result => return result,
        };
        if batches.len() > 1 {
            let (front, back) = batches.split_at_mut(batches.len() / 2);
            return Ok(
                [self.ingest_isolating_failures(front, now)?, self.ingest_isolating_failures(back, now)?].concat()
            );
        }

        // Queries share the memory, so a single batch that runs out of it is not at fault. Its node will send it again.
        let Some(cause) = error.rejected_values() else { return Err(error) };
        for batch in batches.iter_mut() {
            if let Ok(content) = &mut batch.content {
                let node = printable(&content.origin.node);
                tracing::warn!("trying the usage of {node} without its findings and its report: {}", printable(cause));
                content.report = Err(cause.to_owned());
            }
        }
        let error = match self.ingest(batches, now) {
            Ok(receipts) => return Ok(receipts),
            Err(error) => error,
        };

        let Some(cause) = error.rejected_values() else { return Err(error) };
        // The database's message may quote another tenant's figures, so the node is not given it.
        tracing::error!("cannot store a batch, which is set aside: {}", printable(cause));
        for batch in batches.iter_mut() {
            batch.content = Err("the ledger could not store it; the aggregator's log says why".to_owned());
        }
        self.ingest(batches, now)
    }
}
