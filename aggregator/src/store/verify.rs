//! Runs `queries/verify.sql`, and counts what the ledger holds.

use gpuledger_model::time::Timestamp;

use super::sql::{count, optional_time, rows};
use super::{StoreError, Transaction};

const VERIFY: &str = include_str!("../../../queries/verify.sql");

/// The first faults that `verify.sql` finds, and the number of all.
pub(crate) struct Faults {
    pub count: u64,
    pub first: Vec<Fault>,
}

/// A row of `verify.sql`.
pub(crate) struct Fault {
    pub gpu_uuid: Option<String>,
    pub start: Option<Timestamp>,
    pub description: String,
}

/// How much the ledger holds.
pub(crate) struct RowCounts {
    pub devices: u64,
    pub records: u64,
    pub imported_rows: u64,
    pub simulated_series: u64,
    /// The spools whose high-water mark is behind their newest batch.
    pub spools_behind: u64,
}

impl Transaction<'_> {
    /// Checks that every GPU-second is counted once, and returns at most `limit` faults.
    pub fn balance_faults(self, limit: usize) -> Result<Faults, StoreError> {
        let mut count = 0;
        let first =
            rows(self.connection, &format!("SELECT *, count(*) OVER () FROM ({VERIFY}) LIMIT {limit}"), |row| {
                count = row.get(3)?;
                Ok(Fault { gpu_uuid: row.get(0)?, start: optional_time(row, 1)?, description: row.get(2)? })
            })?;
        Ok(Faults { count, first })
    }

    pub fn row_counts(self) -> Result<RowCounts, StoreError> {
        let count = |source: &str| count(self.connection, source).map(|count| count as u64);
        Ok(RowCounts {
            devices: count("(SELECT DISTINCT gpu_uuid FROM booked)")?,
            records: count("usage")?,
            imported_rows: count("imported_usage")?,
            simulated_series: count("series WHERE simulated")?,
            spools_behind: count("spool WHERE high_water < newest")?,
        })
    }
}
