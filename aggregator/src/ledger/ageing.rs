//! Drops the records that are older than `ledger.keep_detail`. Statements read only the rollups, which keep their sums.

use gpuledger_model::config::Config;
use gpuledger_model::time::{DAY_MS, Timestamp};

use super::Ledger;
use crate::store::StoreError;

impl Ledger {
    /// Drops at most one day's records, so that the transaction stays small. Returns their number, which is 0 once none
    /// is due.
    pub fn drop_old_records(&self, config: &Config, now: Timestamp) -> Result<usize, StoreError> {
        self.write(&self.writers.commands, |transaction| {
            // Nothing brings a record back, so the nodes' clocks must agree with this machine's that it is old.
            let newest = transaction.newest_record_end()?;
            let due = (now.min(newest) + -(config.ledger.keep_detail.as_millis() as i64)).floor(DAY_MS);
            match transaction.oldest_record_before(due)? {
                Some(oldest) => transaction.delete_records_before(oldest.floor(DAY_MS) + DAY_MS),
                None => Ok(0),
            }
        })
    }
}
