//! A month's statement: as it was closed, or worked out now with the corrections that it carries.

use duckdb::Connection;
use gpuledger_billing;
use gpuledger_billing::explanation::DayCost;
use gpuledger_billing::{Correction, Statement, Terms, gpu_hours};
use gpuledger_model::config::Config;
use gpuledger_model::time::{Month, Timestamp};

use super::chain::Chain;
use super::gather::Gathering;
use super::month::{self, Depth};
use super::staging::column_definitions;
use super::{Store, StoreError, control, corrections, rows};

/// With `depth.detail` it makes the view `detail`, in the shape of `closed_detail`. An open month leaves `place_usage`
/// and `device_service` too.
pub(super) fn build(
    connection: &Connection,
    chain: &Chain,
    month: Month,
    config: &Config,
    now: Timestamp,
    depth: Depth,
) -> Result<Statement, StoreError> {
    if depth.detail.is_some() {
        let columns = column_definitions(connection, "FROM closed_detail")?;
        connection.execute_batch(&format!("CREATE OR REPLACE TEMP TABLE open_detail ({columns})"))?;
        let rows =
            chain.get(month).map_or("open_detail".to_owned(), |_| format!("closed_detail WHERE month = '{month}'"));
        connection.execute_batch(&format!("CREATE OR REPLACE TEMP VIEW detail AS FROM {rows}"))?;
    }
    if let Some(link) = chain.get(month) {
        return link.statement(connection);
    }
    config.check_effect()?;
    let (corrections, simulated) = corrections::carried(connection, chain, month, config, now, depth.detail.is_some())?;
    let mut statement = work_out(connection, &chain.terms(month, config, now), corrections, depth)?;
    statement.simulated |= simulated;
    Ok(statement)
}

/// Prices a month's usage as the ledger has it now. Each of `corrections` comes with its tenant.
pub(super) fn work_out(
    connection: &Connection,
    terms: &Terms,
    corrections: Vec<(String, Correction)>,
    depth: Depth,
) -> Result<Statement, StoreError> {
    let mut usage = Gathering::new(connection, terms, depth)?;
    let priced = month::price(connection, &mut usage)?;
    if let Some(table) = depth.detail {
        month::with_detail(
            connection,
            &mut usage,
            &priced,
            &format!("INSERT INTO {table} BY NAME FROM worked_detail"),
        )?;
    }
    month::stage_service(connection, terms)?;
    let mut statement = gpuledger_billing::assemble(terms, &priced, corrections, &month::balances(connection)?);
    control::add_throttles(connection, &mut statement)?;
    Ok(statement)
}

/// Each tenant's days, from rows in the shape of `detail`.
pub(super) fn days(connection: &Connection, statement: &Statement, detail: &str) -> Result<Vec<DayCost>, StoreError> {
    let sql = format!(
        "SELECT tenant, day::VARCHAR, coalesce(sum(held_part_ms) FILTER (kind = 'usage'), 0), sum(cost_minor_units)
         FROM {detail} WHERE day IS NOT NULL GROUP BY ALL ORDER BY ALL"
    );
    rows(connection, &sql, |row| {
        let cost = row.get::<_, Option<i128>>(3)?.map(|cost| statement.sum(cost));
        Ok(DayCost { tenant: row.get(0)?, day: row.get(1)?, gpu_hours: gpu_hours(row.get(2)?), cost })
    })
}

/// The days of the statement that was last built with its detail, without the corrections.
pub(super) fn own_days(connection: &Connection, statement: &Statement) -> Result<Vec<DayCost>, StoreError> {
    days(connection, statement, "(FROM detail WHERE usage_month = month)")
}

impl Store {
    pub fn statement(&self, month: Month, config: &Config, now: Timestamp) -> Result<Statement, StoreError> {
        self.transaction(|connection| build(connection, &Chain::load(connection)?, month, config, now, Depth::LINES))
    }

    /// The days add up to the month's own lines, without the corrections.
    pub fn statement_by_day(
        &self,
        month: Month,
        config: &Config,
        now: Timestamp,
    ) -> Result<(Statement, Vec<DayCost>), StoreError> {
        self.transaction(|connection| {
            let statement = build(connection, &Chain::load(connection)?, month, config, now, Depth::DETAIL)?;
            let days = own_days(connection, &statement)?;
            Ok((statement, days))
        })
    }
}
