//! Deletes old records. The rollups keep their sums.

use gpuledger_model::time::Timestamp;

use super::{StoreError, Transaction};

impl Transaction<'_> {
    /// Returns the end of the newest record, by its node's clock, or 1970 if there is none.
    pub fn newest_record_end(self) -> Result<Timestamp, StoreError> {
        let sql = "SELECT coalesce(max(last_record_ms), 0) FROM device";
        Ok(Timestamp(self.connection.query_row(sql, [], |row| row.get(0))?))
    }

    /// Returns the start of the oldest record, if that is before `limit`.
    pub fn oldest_record_before(self, limit: Timestamp) -> Result<Option<Timestamp>, StoreError> {
        let sql = "SELECT min(start_ms) FROM usage WHERE start_ms < ?";
        let start_ms: Option<i64> = self.connection.query_row(sql, [limit.0], |row| row.get(0))?;
        Ok(start_ms.map(Timestamp))
    }

    /// Deletes the records that start before `until`, which is a UTC midnight, and returns their number.
    pub fn delete_records_before(self, until: Timestamp) -> Result<usize, StoreError> {
        self.connection.execute("UPDATE aged SET until_ms = greatest(until_ms, ?)", [until.0])?;
        Ok(self.connection.execute("DELETE FROM usage WHERE start_ms < ?", [until.0])?)
    }
}
