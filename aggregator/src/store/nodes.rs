//! The nodes that the ledger has heard from: their state, their coverage, and their retirement.

use std::collections::HashMap;
use std::sync::PoisonError;

use duckdb::{Connection, params};
use gpuledger_model::config::Config;
use gpuledger_model::time::{Month, Timestamp};
use gpuledger_model::wire::report::NodeReport;
use serde::{Deserialize, Serialize};

use super::chain::Chain;
use super::gather::Gathering;
use super::month::{self, Depth, NODE_COVERAGE};
use super::{Store, StoreError, rows, unreadable};
use crate::fleet::{self, Coverage, Heard, NodeLine, NodeState};

/// An operator's order to take a node, or one GPU of it, out of service.
#[derive(Serialize, Deserialize)]
pub struct Retirement {
    pub node: String,
    pub cluster: Option<String>,
    pub gpu_uuid: Option<String>,
    /// Without it, from the last record.
    pub from: Option<Timestamp>,
    pub reason: Option<String>,
    /// Take an earlier order back instead.
    pub undo: bool,
}

/// As `retired_node`.
pub(super) fn stage_retired(connection: &Connection) -> Result<(), StoreError> {
    // A node that was renamed, or whose GPUs have all gone, has nothing left to be silent about.
    connection.execute_batch(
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
    Ok(())
}

/// Every node that is known or expected. Also stages the retired ones.
pub(super) fn load(
    connection: &Connection,
    config: &Config,
    now: Timestamp,
    listening_since: Option<Timestamp>,
) -> Result<Vec<NodeState>, StoreError> {
    stage_retired(connection)?;
    let mut gpus: HashMap<(String, String), Vec<(String, Timestamp)>> = HashMap::new();
    rows(
        connection,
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
    let heard = rows(connection, sql, |row| {
        let report = row.get::<_, Option<String>>(4)?.map(|json| serde_json::from_str(&json)).transpose();
        let at = row.get::<_, Option<i64>>(9)?.map(Timestamp);
        Ok(Heard {
            cluster: row.get(0)?,
            node: row.get(1)?,
            simulated: row.get(2)?,
            at: Timestamp(row.get(3)?),
            report: report.map_err(unreadable)?.zip(at).map(|(own, at)| NodeReport { at, ..own }),
            last_record: Timestamp(row.get(5)?),
            gpus: gpus.remove(&(row.get(0)?, row.get(1)?)).unwrap_or_default(),
            retired: row.get(6)?,
            retired_because: row.get(7)?,
            was_silent: row.get(8)?,
        })
    })?;
    Ok(fleet::states(heard, config, now, listening_since))
}

impl Store {
    pub fn nodes(&self, month: Month, config: &Config, now: Timestamp) -> Result<Vec<NodeLine>, StoreError> {
        self.transaction(|connection| {
            let terms = Chain::load(connection)?.terms(month, config, now);
            Gathering::new(connection, &terms, Depth::WORKLOADS)?.each_part(connection, false, || Ok(()))?;
            month::stage_service(connection, &terms)?;
            let coverage = rows(connection, NODE_COVERAGE, |row| {
                let coverage = Coverage {
                    capacity: row.get("capacity_part_ms")?,
                    unobserved: row.get("unobserved_part_ms")?,
                    unattributed: row.get("unattributed_part_ms")?,
                };
                Ok(((Some(row.get(0)?), row.get(1)?), coverage))
            })?;
            let coverage: HashMap<(Option<String>, String), Coverage> = coverage.into_iter().collect();
            let line = |state: NodeState| {
                let own = coverage.get(&(state.cluster.clone(), state.node.clone())).copied();
                NodeLine::new(state, own.unwrap_or_default())
            };
            Ok(load(connection, config, now, self.listening_since())?.into_iter().map(line).collect())
        })
    }

    /// Returns the UUIDs of the GPUs that it concerned.
    pub fn retire(&self, order: &Retirement, now: Timestamp) -> Result<Vec<String>, StoreError> {
        let refuse = |cause: String| Err(StoreError::Refused(cause));
        let Retirement { node, gpu_uuid, from, reason, .. } = order;
        if let Some(from) = from.filter(|&from| from > now) {
            return refuse(format!("{from} is still to come; retire a node once it has stopped"));
        }
        let _one_writer = self.ingesting.lock().unwrap_or_else(PoisonError::into_inner);
        self.transaction(|connection| {
            let strings = |sql: &str, values: &[&dyn duckdb::ToSql]| {
                connection.prepare(sql)?.query_map(values, |row| row.get(0))?.collect::<Result<Vec<String>, _>>()
            };
            let sql = "SELECT cluster FROM node WHERE node = ? AND cluster = coalesce(?, cluster) ORDER BY cluster";
            let cluster = match &strings(sql, params![node, order.cluster])?[..] {
                [cluster] => cluster.clone(),
                [] => {
                    return refuse(format!(
                        "no node {node:?} has reported; one that is only expected is named in fleet.expected_nodes"
                    ));
                }
                all => {
                    return refuse(format!(
                        "there is a node {node:?} in each of the clusters {all:?}; name one with --cluster"
                    ));
                }
            };
            let chosen = "cluster = $1 AND node = $2 AND ($3::VARCHAR IS NULL OR gpu_uuid = $3)";
            let place = params![cluster, node, gpu_uuid];
            let gpus = strings(&format!("SELECT gpu_uuid FROM device WHERE {chosen} ORDER BY gpu_uuid"), place)?;
            if let Some(uuid) = gpu_uuid.as_ref().filter(|_| gpus.is_empty()) {
                return refuse(format!("{node:?} is not the node that last metered a GPU {uuid:?}"));
            }
            let all = format!(
                "(FROM (SELECT cluster, node, gpu_uuid, last_record_ms FROM device
                        UNION ALL SELECT cluster, node, NULL, last_record_ms FROM node) WHERE {chosen}) AS own"
            );
            let in_force = "(retirement.cluster, retirement.node) = (own.cluster, own.node)
                AND retirement.gpu_uuid IS NOT DISTINCT FROM own.gpu_uuid AND decided_ms >= last_record_ms";
            // A GPU that was retired before its node keeps its own date.
            let together = "($3::VARCHAR IS NOT NULL OR retirement.decided_ms >=
                (SELECT max(decided_ms) FROM retirement JOIN node USING (cluster, node)
                 WHERE cluster = $1 AND node = $2 AND gpu_uuid IS NULL AND decided_ms >= node.last_record_ms))";
            let removed = connection
                .execute(&format!("DELETE FROM retirement USING {all} WHERE {in_force} AND {together}"), place)?;
            if order.undo {
                return if removed > 0 {
                    Ok(gpus)
                } else {
                    refuse(format!("{:?} is not retired", gpu_uuid.as_ref().unwrap_or(node)))
                };
            }
            connection.execute(
                &format!(
                    "INSERT INTO retirement
                     SELECT cluster, node, gpu_uuid, coalesce($4, 0), greatest($5, max(last_record_ms) OVER ()), $6
                     FROM {all} WHERE NOT EXISTS (FROM retirement WHERE {in_force})"
                ),
                params![cluster, node, gpu_uuid, from.map(|from| from.0), now.0, reason],
            )?;
            Ok(gpus)
        })
    }
}
