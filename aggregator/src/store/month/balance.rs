//! Where the metered devices' time went in a month, by model and by node.

use duckdb::Connection;
use gpuledger_billing::{BalanceRow, STATES};
use gpuledger_model::time::{Month, Timestamp};

use super::{BillingPeriods, OwnedUsage};
use crate::store::sql::rows;
use crate::store::staging::{stage, temporary_table};
use crate::store::{StoreError, Transaction};

const DEVICE_SERVICE: &str = include_str!("../../../../queries/steps/device_service.sql");
const FLEET_BALANCE: &str = include_str!("../../../../queries/steps/fleet_balance.sql");
const NODE_COVERAGE: &str = include_str!("../../../../queries/steps/node_coverage.sql");
const PLACE_USAGE: &str =
    "SELECT cluster, node, model, simulated, state, sum(held_part_ms) AS part_ms, sum(energy_mj) AS energy_mj
     FROM owned_usage WHERE series_id IS NOT NULL GROUP BY ALL";

/// The temporary table `place_usage`: the metered usage, summed by node, model and state.
#[derive(Clone, Copy)]
pub(crate) struct PlaceUsage<'t> {
    connection: &'t Connection,
}

/// The temporary tables `place_usage` and `device_service`, which together account for all of the devices' time.
pub(crate) struct FleetTime<'t> {
    connection: &'t Connection,
}

/// The temporary table `node_month`: each node's balance.
pub(crate) struct NodeMonth<'t> {
    connection: &'t Connection,
}

/// How much of a node's capacity is not accounted to anyone, in part-milliseconds.
pub(crate) struct NodeCoverage {
    pub cluster: String,
    pub node: String,
    pub capacity: i128,
    pub unattributed: i128,
    pub unobserved: i128,
}

impl<'t> OwnedUsage<'t> {
    /// Sums this usage by place. `earlier` has the sums of the month's earlier days, and is added to.
    pub fn sum_by_place(&self, earlier: Option<PlaceUsage<'t>>) -> Result<PlaceUsage<'t>, StoreError> {
        let connection = self.connection();
        match earlier {
            None => temporary_table(connection, "place_usage", PLACE_USAGE)?,
            Some(_) => connection.execute_batch(&format!("INSERT INTO place_usage {PLACE_USAGE}"))?,
        }
        Ok(PlaceUsage { connection })
    }
}

impl<'t> PlaceUsage<'t> {
    /// Adds the time for which devices in service have sent no records. A node is silent once its report is
    /// `overdue_after_ms` late.
    pub fn with_silence(
        self,
        _periods: BillingPeriods,
        now: Timestamp,
        overdue_after_ms: i64,
    ) -> Result<FleetTime<'t>, StoreError> {
        stage(self.connection, "clock (now_ms BIGINT, overdue_after_ms BIGINT)", [(now.0, overdue_after_ms)])?;
        temporary_table(self.connection, "device_service", DEVICE_SERVICE)?;
        Ok(FleetTime { connection: self.connection })
    }
}

impl<'t> FleetTime<'t> {
    /// Returns the balance of each model of GPU.
    pub fn balances(&self) -> Result<Vec<BalanceRow>, StoreError> {
        rows(self.connection, FLEET_BALANCE, |row| {
            let mut part_ms = [0; STATES.len()];
            for (part_ms, state) in part_ms.iter_mut().zip(STATES) {
                *part_ms = row.get(format!("{state}_part_ms").as_str())?;
            }
            Ok(BalanceRow {
                model: row.get("model")?,
                gpus: row.get("gpus")?,
                simulated: row.get("simulated")?,
                capacity_part_ms: row.get("capacity_part_ms")?,
                part_ms,
                energy_mj: row.get("energy_mj")?,
            })
        })
    }

    pub fn coverage(&self) -> Result<Vec<NodeCoverage>, StoreError> {
        read_coverage(self.connection, NODE_COVERAGE)
    }

    pub fn by_node(&self) -> Result<NodeMonth<'t>, StoreError> {
        temporary_table(self.connection, "node_month", NODE_COVERAGE)?;
        Ok(NodeMonth { connection: self.connection })
    }
}

impl<'t> Transaction<'t> {
    /// Stages the nodes' balances as they were when `month` was closed.
    pub fn closed_node_month(self, month: Month) -> Result<NodeMonth<'t>, StoreError> {
        let sql = format!("SELECT * EXCLUDE (month) FROM closed_node WHERE month = '{month}'");
        temporary_table(self.connection, "node_month", &sql)?;
        Ok(NodeMonth { connection: self.connection })
    }
}

impl NodeMonth<'_> {
    pub fn coverage(&self) -> Result<Vec<NodeCoverage>, StoreError> {
        read_coverage(self.connection, "FROM node_month")
    }
}

fn read_coverage(connection: &Connection, sql: &str) -> Result<Vec<NodeCoverage>, StoreError> {
    rows(connection, sql, |row| {
        Ok(NodeCoverage {
            cluster: row.get("cluster")?,
            node: row.get("node")?,
            capacity: row.get("capacity_part_ms")?,
            unattributed: row.get("unattributed_part_ms")?,
            unobserved: row.get("unobserved_part_ms")?,
        })
    })
}
