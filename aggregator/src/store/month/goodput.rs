//! Runs the goodput report on one statement's detail.

use gpuledger_model::time::Month;
use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Detail;
use crate::store::StoreError;
use crate::store::sql::{json_column, rows};
use crate::store::staging::temporary_table;
use crate::store::views::{DAILY_GOODPUT, DAILY_USAGE, StatementMonth};

const GOODPUT: &str = include_str!("../../../../queries/goodput.sql");

/// How much of a tenant's or a workload's held time was put to use. Each percentage is of the time for which its
/// figure is known.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Ladder")]
pub struct GoodputRow {
    pub month: Month,
    pub tenant: String,
    pub workload: Option<String>,
    pub held_gpu_hours: Decimal,
    pub resident_unknown_gpu_hours: Decimal,
    pub resident_percent: Option<Decimal>,
    pub activity_unknown_gpu_hours: Decimal,
    pub active_gpu_hours: Option<Decimal>,
    pub active_percent: Option<Decimal>,
    pub sm_unknown_gpu_hours: Decimal,
    pub sm_active_percent: Option<Decimal>,
    pub tensor_active_percent: Option<Decimal>,
    pub productive_unknown_gpu_hours: Decimal,
    /// The productive time, as the application reported it.
    pub productive_gpu_hours: Option<Decimal>,
    pub productive_percent: Option<Decimal>,
    pub cost_per_active_gpu_hour: Option<Decimal>,
    pub cost_per_productive_gpu_hour: Option<Decimal>,
    pub currency: String,
    /// How the activity was obtained. Several bases are separated by spaces.
    pub active_basis: Option<String>,
    pub simulated: bool,
    pub launching_unknown_gpu_hours: Decimal,
    /// The share in which the CUDA shim reported work on the GPU, for workloads that report no progress.
    pub launching_percent: Option<Decimal>,
}

impl Detail<'_> {
    /// Returns a row for each tenant, or for each workload.
    pub fn goodput(&self, _month: &StatementMonth, by_workload: bool) -> Result<Vec<GoodputRow>, StoreError> {
        for view in [DAILY_GOODPUT, DAILY_USAGE] {
            temporary_table(self.connection, view.name, view.query)?;
        }
        self.connection.execute("SET VARIABLE \"by\" = ?", [if by_workload { "workload" } else { "tenant" }])?;
        // Decimals pass as text, which keeps their places.
        let sql = format!(
            "SELECT to_json(report)::VARCHAR
                 FROM (SELECT COLUMNS(* EXCLUDE (simulated))::VARCHAR, simulated FROM ({GOODPUT})) AS report
                 ORDER BY tenant, workload"
        );
        rows(self.connection, &sql, |row| json_column(row, 0))
    }
}
