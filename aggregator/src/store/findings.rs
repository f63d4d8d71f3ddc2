//! The tables of findings' episodes and of operators' acceptances.

use std::collections::HashMap;
use std::ops::Range;

use duckdb::{Connection, Row, params};
use gpuledger_model::finding::{Accepted, Finding};
use gpuledger_model::time::Timestamp;

use super::nodes::RetiredNodes;
use super::sql::{json_column, optional_time, rows, visit_rows};
use super::staging::stage;
use super::{StoreError, Transaction};

/// Who has raised a finding.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RaisedBy {
    Node,
    Aggregator,
}

/// A stored episode of a finding.
pub(crate) struct Episode {
    pub finding: Finding,
    /// The aggregator raised it, and it was still open at the last review. Its `end` is then that review's time.
    pub was_open_at_last_review: bool,
}

/// An operator's acceptance of a finding.
pub(crate) struct Acceptance {
    pub made: Timestamp,
    pub accepted: Accepted,
}

/// Adds or updates episodes, each of which comes with the time at which it was reported. It leaves them in the
/// temporary table `arrived_finding`.
pub(super) fn merge_episodes(
    connection: &Connection,
    raised_by: RaisedBy,
    episodes: impl Iterator<Item = (Timestamp, Finding)>,
) -> Result<(), StoreError> {
    let by_node = raised_by == RaisedBy::Node;
    let rows = episodes.map(|(seen, finding)| {
        let body = serde_json::json!(finding).to_string();
        let Finding { id, start, end, cluster, node, kind, severity, .. } = finding;
        (id, start.0, end.map(|end| end.0), seen.0, by_node, cluster, node, kind, <&str>::from(severity), body)
    });
    stage(connection, "arrived_finding AS FROM finding LIMIT 0", rows)?;
    connection.execute_batch(
        "MERGE INTO finding AS stored
         USING (FROM arrived_finding
                QUALIFY row_number() OVER (PARTITION BY id, start_ms, cluster, node
                                           ORDER BY seen_ms DESC, end_ms NULLS LAST) = 1) AS fresh
         ON stored.id = fresh.id AND stored.start_ms = fresh.start_ms AND stored.by_node = fresh.by_node
            AND stored.cluster IS NOT DISTINCT FROM fresh.cluster AND stored.node IS NOT DISTINCT FROM fresh.node
         WHEN MATCHED AND fresh.seen_ms >= stored.seen_ms THEN UPDATE
         WHEN NOT MATCHED THEN INSERT",
    )?;
    Ok(())
}

/// Reads a row that begins with `body` and `end_ms`.
fn read_finding(row: &Row) -> Result<Finding, StoreError> {
    Ok(Finding { end: optional_time(row, 1)?, ..json_column(row, 0)? })
}

impl Transaction<'_> {
    /// Stores `open` as all the findings that the aggregator raises at `now`, and ends its other episodes.
    pub fn save_fleet_findings(self, open: &[Finding], now: Timestamp) -> Result<(), StoreError> {
        merge_episodes(self.connection, RaisedBy::Aggregator, open.iter().map(|finding| (now, finding.clone())))?;
        let sql = "UPDATE finding SET end_ms = ? WHERE NOT by_node AND end_ms IS NULL
                       AND (id, start_ms) NOT IN (SELECT (id, start_ms) FROM arrived_finding)";
        self.connection.execute(sql, [now.0])?;
        Ok(())
    }

    /// Returns the aggregator's findings that were open at the last review.
    pub fn fleet_findings(self) -> Result<Vec<Finding>, StoreError> {
        let sql = "SELECT body FROM finding WHERE NOT by_node AND end_ms IS NULL";
        rows(self.connection, sql, |row| json_column(row, 0))
    }

    /// Returns when each of [`Transaction::fleet_findings`] began, by its id.
    pub fn fleet_finding_starts(self) -> Result<HashMap<String, Timestamp>, StoreError> {
        let sql = "SELECT id, start_ms FROM finding WHERE NOT by_node AND end_ms IS NULL";
        Ok(rows(self.connection, sql, |row| Ok((row.get(0)?, Timestamp(row.get(1)?))))?.into_iter().collect())
    }

    /// Returns the `throttle` findings that began in `range` and were no dry run, the oldest first.
    pub fn enforced_throttles(self, range: Range<Timestamp>) -> Result<Vec<Finding>, StoreError> {
        let sql = format!(
            r#"SELECT body, end_ms FROM finding
           WHERE kind = 'throttle' AND start_ms >= {} AND start_ms < {} AND contains(body, '"dry_run":false')
           ORDER BY start_ms, end_ms, id"#,
            range.start.0, range.end.0
        );
        rows(self.connection, &sql, read_finding)
    }

    /// Returns the parts of jobs' times under an MPS limit that lie in `range`, the oldest first. A time that has no
    /// end reaches only as far as its last report, so that of a dead node is in no later month.
    pub fn limited_jobs(self, range: Range<Timestamp>) -> Result<Vec<Finding>, StoreError> {
        let sql = format!(
            r#"SELECT body, CASE WHEN coalesce(end_ms, seen_ms) >= {end} THEN {end} ELSE end_ms END FROM finding
           WHERE kind = 'throttle' AND start_ms < {end} AND coalesce(end_ms, seen_ms) > {start}
             AND contains(body, '"step":"limited"')
           ORDER BY start_ms, end_ms, id"#,
            start = range.start.0,
            end = range.end.0
        );
        rows(self.connection, &sql, |row| {
            let finding = read_finding(row)?;
            Ok(Finding { start: finding.start.max(range.start), ..finding })
        })
    }

    /// Returns each finding's acceptances by its id, the oldest first.
    pub fn acceptances(self) -> Result<HashMap<String, Vec<Acceptance>>, StoreError> {
        let mut by_id: HashMap<String, Vec<Acceptance>> = HashMap::new();
        visit_rows(
            self.connection,
            "SELECT id, accepted_ms, reason, until_ms FROM acceptance ORDER BY accepted_ms, rowid",
            |row| {
                let accepted = Accepted { reason: row.get(2)?, until: Timestamp(row.get(3)?) };
                by_id.entry(row.get(0)?).or_default().push(Acceptance { made: Timestamp(row.get(1)?), accepted });
                Ok(())
            },
        )?;
        Ok(by_id)
    }

    /// Ends the finding's acceptances at `now`, and stores the new one if there is one.
    pub fn replace_acceptance(self, id: &str, accepted: Option<&Accepted>, now: Timestamp) -> Result<(), StoreError> {
        self.connection
            .execute("UPDATE acceptance SET until_ms = least(until_ms, $2) WHERE id = $1", params![id, now.0])?;
        if let Some(Accepted { reason, until }) = accepted {
            self.connection
                .execute("INSERT INTO acceptance VALUES (?, ?, ?, ?)", params![id, now.0, until.0, reason])?;
        }
        Ok(())
    }
}

impl RetiredNodes<'_> {
    /// Returns the episodes that have no stored end, and those that ended at `since` or later. An episode of the
    /// aggregator or of a retired node is given as having ended when it was last seen.
    pub fn episodes(&self, since: Option<Timestamp>) -> Result<Vec<Episode>, StoreError> {
        stage(self.connection, "wanted (since_ms BIGINT)", [[since.map(|since| since.0)]])?;
        let sql = "SELECT body, coalesce(end_ms, CASE WHEN NOT by_node OR retired THEN seen_ms END) AS end_ms,
                      NOT by_node AND finding.end_ms IS NULL AS open_for_fleet
               FROM (SELECT *, (cluster, node) IN (SELECT (cluster, node) FROM retired_node) AS retired
                     FROM finding) AS finding, wanted
               WHERE finding.end_ms IS NULL OR finding.end_ms >= since_ms";
        rows(self.connection, sql, |row| {
            Ok(Episode { finding: read_finding(row)?, was_open_at_last_review: row.get(2)? })
        })
    }
}
