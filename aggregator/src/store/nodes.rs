//! The tables of nodes and devices, and of their retirement.

use std::collections::HashMap;

use duckdb::{Connection, params};
use gpuledger_model::time::Timestamp;
use gpuledger_model::wire::report::NodeReport;

use super::sql::{optional_time, rows, strings, visit_rows};
use super::{StoreError, Transaction};

/// The condition that a row belongs to a [`RetirementTarget`], whose fields are the first three parameters.
const IS_TARGET: &str = "cluster = $1 AND node = $2 AND ($3::VARCHAR IS NULL OR gpu_uuid = $3)";
/// The condition that a row of `retirement` is in force for the device or node `target`.
const IN_FORCE: &str = "(retirement.cluster, retirement.node) = (target.cluster, target.node)
    AND retirement.gpu_uuid IS NOT DISTINCT FROM target.gpu_uuid AND decided_ms >= last_record_ms";

/// The temporary table `retired_node`: the nodes that are out of service, each with the reason.
pub(crate) struct RetiredNodes<'t> {
    pub(super) connection: &'t Connection,
}

/// What the ledger has stored about a node.
pub(crate) struct NodeRow {
    pub cluster: String,
    pub node: String,
    pub simulated: bool,
    /// When its last batch arrived.
    pub heard: Timestamp,
    pub report: Option<NodeReport>,
    pub last_record: Timestamp,
    /// Its GPUs that are in service, each with the end of its last record.
    pub gpus: Vec<(String, Timestamp)>,
    pub has_silence_finding: bool,
    pub retired: bool,
    pub retirement_reason: Option<String>,
}

/// A node with all its GPUs, or one GPU of a node.
#[derive(Clone, Copy)]
pub(crate) struct RetirementTarget<'a> {
    pub cluster: &'a str,
    pub node: &'a str,
    pub gpu_uuid: Option<&'a str>,
}

/// Returns a subquery named `target`, with a row for each device of the target, and one for the node if it is meant.
fn target_rows() -> String {
    format!(
        "(FROM (SELECT cluster, node, gpu_uuid, last_record_ms FROM device
                        UNION ALL SELECT cluster, node, NULL, last_record_ms FROM node) WHERE {IS_TARGET}) AS target"
    )
}

impl<'t> Transaction<'t> {
    pub fn retired_nodes(self) -> Result<RetiredNodes<'t>, StoreError> {
        // A node that was renamed, or whose GPUs have all gone, counts as retired, so that it is not reported as silent.
        self.connection.execute_batch(
        "CREATE TEMP TABLE retired_node AS
         SELECT node.cluster, node.node,
                CASE WHEN count(decided_ms) > 0 THEN arg_max(reason, decided_ms)
                     ELSE 'its GPUs have moved or are retired' END AS reason
         FROM node
         LEFT JOIN retirement ON retirement.cluster = node.cluster AND retirement.node = node.node
                             AND gpu_uuid IS NULL AND decided_ms >= last_record_ms
         GROUP BY node.cluster, node.node
         HAVING count(decided_ms) > 0 OR (node.cluster, node.node) NOT IN (SELECT (cluster, node) FROM device_in_service)",
    )?;
        Ok(RetiredNodes { connection: self.connection })
    }

    /// Returns the clusters that have a node of this name. With `cluster`, it looks only at that one.
    pub fn clusters_with_node(self, node: &str, cluster: Option<&str>) -> Result<Vec<String>, StoreError> {
        let sql = "SELECT cluster FROM node WHERE node = ? AND cluster = coalesce(?, cluster) ORDER BY cluster";
        strings(self.connection, sql, params![node, cluster])
    }

    /// Returns the UUIDs of the target's GPUs.
    pub fn gpus_of(self, target: RetirementTarget) -> Result<Vec<String>, StoreError> {
        let sql = format!("SELECT gpu_uuid FROM device WHERE {IS_TARGET} ORDER BY gpu_uuid");
        strings(self.connection, &sql, params![target.cluster, target.node, target.gpu_uuid])
    }

    /// Deletes the target's retirements that are in force, and returns whether there were any.
    pub fn delete_retirement(self, target: RetirementTarget) -> Result<bool, StoreError> {
        // A GPU that was retired before its node keeps its own date.
        let decided_together = "($3::VARCHAR IS NOT NULL OR retirement.decided_ms >=
                (SELECT max(decided_ms) FROM retirement JOIN node USING (cluster, node)
                 WHERE cluster = $1 AND node = $2 AND gpu_uuid IS NULL AND decided_ms >= node.last_record_ms))";
        let sql = format!("DELETE FROM retirement USING {} WHERE {IN_FORCE} AND {decided_together}", target_rows());
        Ok(self.connection.execute(&sql, params![target.cluster, target.node, target.gpu_uuid])? > 0)
    }

    /// Retires whatever of the target is still in service. Without `from`, that begins at its last record.
    pub fn add_retirement(
        self,
        target: RetirementTarget,
        from: Option<Timestamp>,
        reason: Option<&str>,
        now: Timestamp,
    ) -> Result<(), StoreError> {
        let sql = format!(
            "INSERT INTO retirement
             SELECT cluster, node, gpu_uuid, coalesce($4, 0), greatest($5, max(last_record_ms) OVER ()), $6
             FROM {} WHERE NOT EXISTS (FROM retirement WHERE {IN_FORCE})",
            target_rows()
        );
        let from_ms = from.map(|from| from.0);
        self.connection.execute(&sql, params![target.cluster, target.node, target.gpu_uuid, from_ms, now.0, reason])?;
        Ok(())
    }
}

impl RetiredNodes<'_> {
    /// Returns every node that has ever delivered, retired or not.
    pub fn all_nodes(&self) -> Result<Vec<NodeRow>, StoreError> {
        let mut gpus: HashMap<(String, String), Vec<(String, Timestamp)>> = HashMap::new();
        visit_rows(
            self.connection,
            "SELECT cluster, node, gpu_uuid, last_record_ms FROM device_in_service ORDER BY gpu_uuid",
            |row| {
                gpus.entry((row.get(0)?, row.get(1)?)).or_default().push((row.get(2)?, Timestamp(row.get(3)?)));
                Ok(())
            },
        )?;

        let sql = "SELECT cluster, node, simulated, heard_ms, report, last_record_ms, retired_node.node IS NOT NULL, reason,
                      (cluster, node) IN (SELECT (cluster, node) FROM finding WHERE kind = 'node_silent' AND end_ms IS NULL),
                      report_ms
               FROM node LEFT JOIN retired_node USING (cluster, node)
               ORDER BY cluster, node";
        rows(self.connection, sql, |row| {
            // A report's time has a column of its own, so that its text seldom changes.
            let report = match (row.get::<_, Option<String>>(4)?, optional_time(row, 9)?) {
                (Some(json), Some(at)) => {
                    Some(NodeReport { at, ..serde_json::from_str(&json).map_err(StoreError::unreadable)? })
                }
                _ => None,
            };
            Ok(NodeRow {
                cluster: row.get(0)?,
                node: row.get(1)?,
                simulated: row.get(2)?,
                heard: Timestamp(row.get(3)?),
                report,
                last_record: Timestamp(row.get(5)?),
                gpus: gpus.remove(&(row.get(0)?, row.get(1)?)).unwrap_or_default(),
                retired: row.get(6)?,
                retirement_reason: row.get(7)?,
                has_silence_finding: row.get(8)?,
            })
        })
    }
}
