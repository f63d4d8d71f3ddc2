//! Runs the goodput report for one month.

use gpuledger_model::config::Config;
use gpuledger_model::time::{Month, Timestamp};
use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::chain::Chain;
use super::month::Depth;
use super::staging::temporary_table;
use super::{Store, StoreError, rows, statement, unreadable, views};

const GOODPUT: &str = include_str!("../../../queries/goodput.sql");

/// What came of a tenant's or a workload's held time. A percentage is of the time for which its rung is known.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Ladder {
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
    /// As the application reported it.
    pub productive_gpu_hours: Option<Decimal>,
    pub productive_percent: Option<Decimal>,
    pub cost_per_active_gpu_hour: Option<Decimal>,
    pub cost_per_productive_gpu_hour: Option<Decimal>,
    pub currency: String,
    /// How activity was obtained, with spaces between several.
    pub active_basis: Option<String>,
    pub simulated: bool,
}

impl Store {
    /// Only for tenants that are each of `under`, or a descendant of it.
    pub fn goodput(
        &self,
        month: Month,
        by_workload: bool,
        under: &[String],
        config: &Config,
        now: Timestamp,
    ) -> Result<Vec<Ladder>, StoreError> {
        self.transaction(|connection| {
            let mut statement =
                statement::build(connection, &Chain::load(connection)?, month, config, now, Depth::DETAIL)?;
            views::stage_month(connection, &statement, statement.total.scale())?;
            views::LONG[..2].iter().try_for_each(|(name, query)| temporary_table(connection, name, query))?;
            connection.execute("SET VARIABLE \"by\" = ?", [if by_workload { "workload" } else { "tenant" }])?;
            // Decimals pass as text, which keeps their places.
            let sql = format!(
                "SELECT to_json(own)::VARCHAR
                 FROM (SELECT COLUMNS(* EXCLUDE (simulated))::VARCHAR, simulated FROM ({GOODPUT})) AS own
                 ORDER BY tenant, workload"
            );
            let mut all: Vec<Ladder> =
                rows(connection, &sql, |row| serde_json::from_str(&row.get::<_, String>(0)?).map_err(unreadable))?;
            under.iter().for_each(|name| statement.narrow_to(name));
            all.retain(|own| statement.tenants.iter().any(|seen| seen.tenant == own.tenant));
            Ok(all)
        })
    }
}
