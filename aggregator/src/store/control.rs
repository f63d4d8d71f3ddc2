//! The table of operators' pauses of the control loop.

use duckdb::params;
use gpuledger_model::finding::control::Pause;
use gpuledger_model::time::Timestamp;

use super::sql::rows;
use super::{StoreError, Transaction};

impl Transaction<'_> {
    /// Returns the pause that is in force, if there is one.
    pub fn pause(self) -> Result<Option<Pause>, StoreError> {
        let sql = "SELECT since_ms, reason FROM control_pause WHERE until_ms IS NULL";
        let mut pauses = rows(self.connection, sql, |row| {
            Ok(Pause { since: Timestamp(row.get(0)?), reason: row.get(1)?, restart_ordered: None })
        })?;
        Ok(pauses.pop())
    }

    pub fn start_pause(self, reason: &str, now: Timestamp) -> Result<(), StoreError> {
        self.connection.execute("INSERT INTO control_pause VALUES (?, NULL, ?)", params![now.0, reason])?;
        Ok(())
    }

    pub fn end_pause(self, now: Timestamp) -> Result<(), StoreError> {
        self.connection.execute("UPDATE control_pause SET until_ms = ? WHERE until_ms IS NULL", [now.0])?;
        Ok(())
    }
}
