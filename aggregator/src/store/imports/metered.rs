//! Finds the imported rows that may repeat metered time and cannot be clipped, because their node is not known.

use std::ops::Range;

use gpuledger_model::time::Timestamp;

use super::NewReplacements;
use crate::store::sql::{count, overlaps, rows, strings};
use crate::store::{StoreError, Transaction};

/// A line of a file whose job cannot be clipped.
pub(crate) struct UnclippableLine {
    pub line: i64,
    /// The reason, as the rest of a sentence about the line.
    pub cause: String,
    /// How many such lines the file has.
    pub total: usize,
}

/// Returns a query for the rows of `candidates` that lie over metered time, each with the `cause` that keeps it from
/// being clipped.
fn unclippable(candidates: &str) -> String {
    format!(
        "WITH
         candidate AS ({candidates}),
         by_cluster AS (SELECT cluster AS place, start_ms, end_ms FROM watched),
         cluster_time AS (FROM joined('by_cluster'))
         SELECT *, 'names no single node' AS cause FROM candidate
         WHERE gpu_uuid = '' AND (node = '' OR regexp_matches(node, '[,\\[]')) AND parts > 0
           AND EXISTS (FROM cluster_time
                       WHERE cluster_time.start_ms < candidate.end_ms AND cluster_time.end_ms > candidate.start_ms
                         AND (candidate.cluster IN ('', place) OR place = 'default'))
         UNION ALL
         -- Slurm and the exporter may call one cluster by two names. Two clusters that are both metered are two.
         SELECT *, 'has a node that was metered in a cluster of another name' FROM candidate
         WHERE gpu_uuid = '' AND node <> '' AND cluster <> '' AND cluster NOT IN (SELECT cluster FROM watched)
           AND EXISTS (FROM watched
                       WHERE lower(split_part(candidate.node, '.', 1)) = lower(split_part(watched.node, '.', 1))
                         AND watched.cluster <> 'default'
                         AND watched.start_ms < candidate.end_ms AND watched.end_ms > candidate.start_ms)"
    )
}

impl NewReplacements<'_> {
    /// Returns the first `limit` lines whose new jobs would count and cannot be clipped.
    pub fn unclippable_lines(&self, limit: usize) -> Result<Vec<UnclippableLine>, StoreError> {
        let metered_meanwhile = "watched WHERE start_ms < (SELECT max(end_ms) FROM file_row) AND end_ms > (SELECT min(start_ms) FROM file_row)";
        if count(self.connection, metered_meanwhile)? == 0 {
            return Ok(Vec::new());
        }
        let candidates = "FROM file_row SEMI JOIN (FROM file_job WHERE NOT known AND job NOT IN (SELECT job FROM new_replacement)) USING (line)
                      WHERE start_ms < end_ms";
        let sql = format!(
            "SELECT line, min(cause), count(*) OVER () FROM ({}) GROUP BY line ORDER BY line LIMIT {limit}",
            unclippable(candidates)
        );
        rows(self.connection, &sql, |row| {
            Ok(UnclippableLine { line: row.get(0)?, cause: row.get(1)?, total: row.get(2)? })
        })
    }
}

impl Transaction<'_> {
    pub fn metered_clusters(self) -> Result<Vec<String>, StoreError> {
        strings(self.connection, "SELECT DISTINCT cluster FROM watched ORDER BY ALL", [])
    }

    /// Returns the ids of the imports that have unclippable rows in `during`, and were not marked as unmetered.
    pub fn unclippable_imports(self, during: &Range<Timestamp>) -> Result<Vec<i64>, StoreError> {
        let candidates = format!(
            "SELECT * REPLACE (greatest(start_ms, {}) AS start_ms, least(end_ms, {}) AS end_ms)
         FROM imported_usage ANTI JOIN (FROM import_run WHERE unmetered) USING (import_id) WHERE {}",
            during.start.0,
            during.end.0,
            overlaps(during)
        );
        let sql = format!("SELECT DISTINCT import_id FROM ({}) ORDER BY ALL", unclippable(&candidates));
        rows(self.connection, &sql, |row| Ok(row.get(0)?))
    }
}
