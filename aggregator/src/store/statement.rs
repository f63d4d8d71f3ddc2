//! Runs the statement's queries, giving them the configuration as tables.

use std::str::FromStr;

use duckdb::{Connection, Row};
use gpuledger_model::config::{Config, Glob};
use gpuledger_model::record::Basis;
use gpuledger_model::tenant::{Tenant, TenantSource};
use gpuledger_model::time::{Month, Timestamp};
use gpuledger_model::workload::{Attribute, Workload, WorkloadKind};

use super::staging::stage;
use super::{Store, StoreError, rows};
use crate::billing::{self, BalanceRow, LineRow, Statement};

const MONTH_USAGE: &str = include_str!("../../../queries/month_usage.sql");
const STATEMENT_LINES: &str = include_str!("../../../queries/statement_lines.sql");
const FLEET_BALANCE: &str = include_str!("../../../queries/fleet_balance.sql");

impl Store {
    pub fn statement(&self, month: Month, config: &Config, now: Timestamp) -> Result<Statement, StoreError> {
        self.transaction(|connection| {
            stage_parameters(connection, month, config, now)?;
            connection.execute_batch(&format!("CREATE TEMP TABLE month_usage AS {MONTH_USAGE}"))?;
            stage_payers(connection, config)?;
            let lines = rows(connection, STATEMENT_LINES, line_row)?;
            let balances = rows(connection, FLEET_BALANCE, balance_row)?;
            Ok(billing::assemble(month, config, &lines, &balances))
        })
    }
}

fn stage_parameters(connection: &Connection, month: Month, config: &Config, now: Timestamp) -> Result<(), StoreError> {
    let periods = billing::periods(month, config);
    stage(
        connection,
        "billing_period (start_ms BIGINT, end_ms BIGINT, whole_days_start_ms BIGINT, whole_days_end_ms BIGINT)",
        periods
            .iter()
            .map(|period| (period.all.start.0, period.all.end.0, period.whole_days.start.0, period.whole_days.end.0)),
    )?;
    let rates = config.rates.iter().enumerate().map(|(position, rate)| {
        let [model, profile, cluster] =
            [&rate.model, &rate.profile, &rate.cluster].map(|glob| glob.as_ref().map(Glob::as_str));
        let [from_ms, until_ms] = [rate.from, rate.until].map(|time| time.map(|time| time.0));
        let (sharing, unit) = (rate.sharing.map(<&str>::from), <&str>::from(rate.unit));
        (position, model, profile, sharing, cluster, from_ms, until_ms, unit, rate.price.billionths())
    });
    stage(
        connection,
        "rate (position BIGINT, model VARCHAR, profile VARCHAR, sharing VARCHAR, cluster VARCHAR,
               from_ms BIGINT, until_ms BIGINT, unit VARCHAR, price_billionths HUGEINT)",
        rates,
    )?;
    stage(connection, "currency (billionths_per_minor_unit BIGINT)", [(10_i64.pow(9 - config.currency.decimals()),)])?;
    // A report is due after one flush. It is overdue once the next has been missed as well.
    let overdue_after_ms = (2 * config.meter.flush + config.meter.interval).as_millis() as i64;
    stage(connection, "clock (now_ms BIGINT, overdue_after_ms BIGINT)", [(now.0, overdue_after_ms)])
}

/// Applies today's rules to the month's workloads. One with no tenant gets no row.
fn stage_payers(connection: &Connection, config: &Config) -> Result<(), StoreError> {
    let mut payers = rows(connection, "FROM workload SEMI JOIN month_usage USING (workload_id)", |row| {
        let attributes = serde_json::from_str(&row.get::<_, String>("attributes")?).map_err(unreadable)?;
        let workload = Workload { kind: word(&row.get::<_, String>("kind")?)?, id: row.get("id")?, attributes };
        let named = match row.get("node_tenant")? {
            Some(name) => Some(Tenant { name, source: word(&row.get::<_, String>("node_tenant_source")?)? }),
            None => None,
        };
        let (workload_id, cluster): (i64, String) = (row.get("workload_id")?, row.get("cluster")?);
        let tenant = config.tenants.decide(&cluster, &workload, named);
        Ok(tenant.map(|tenant| (Some(workload_id), cluster, None, tenant.name)))
    })?;
    let sql = "SELECT DISTINCT cluster, imported_tenant FROM month_usage WHERE imported_tenant IS NOT NULL";
    payers.extend(rows(connection, sql, |row| {
        let (cluster, name): (String, String) = (row.get(0)?, row.get(1)?);
        let workload = Workload::new(WorkloadKind::Imported, &name).with(Attribute::ImportedTenant, &name);
        let named = Tenant { name: name.clone(), source: TenantSource::Import };
        let tenant = config.tenants.decide(&cluster, &workload, Some(named));
        Ok(tenant.map(|tenant| (None, cluster, Some(name), tenant.name)))
    })?);
    let definition = "payer (workload_id BIGINT, cluster VARCHAR, imported_tenant VARCHAR, tenant VARCHAR)";
    stage(connection, definition, payers.into_iter().flatten())
}

fn unreadable(cause: impl ToString) -> StoreError {
    StoreError::Unreadable(cause.to_string())
}

fn word<T: FromStr>(text: &str) -> Result<T, StoreError> {
    text.parse().map_err(|_| unreadable(text))
}

fn line_row(row: &Row) -> Result<LineRow, StoreError> {
    let mut by_basis = Vec::new();
    for basis in Basis::OF_HELD_TIME {
        let part_ms: Option<i128> = row.get(format!("{}_part_ms", <&str>::from(basis)).as_str())?;
        by_basis.extend(part_ms.map(|part_ms| (basis, part_ms)));
    }
    let bases = |column: &str| -> Result<Vec<Basis>, StoreError> {
        row.get::<_, Option<String>>(column)?.unwrap_or_default().split_whitespace().map(word).collect()
    };
    Ok(LineRow {
        tenant: row.get("tenant")?,
        model: row.get("model")?,
        profile: row.get("profile")?,
        sharing: row.get::<_, Option<String>>("sharing")?.as_deref().map(word).transpose()?,
        rate_position: row.get("position")?,
        held_part_ms: row.get("held_part_ms")?,
        quantity_part_ms: row.get("quantity_part_ms")?,
        cost_minor_units: row.get("cost_minor_units")?,
        by_basis,
        active_part_ms: row.get("active_part_ms")?,
        active_bases: bases("active_bases")?,
        activity_unknown_part_ms: row.get("activity_unknown_part_ms")?,
        energy_mj: row.get("energy_mj")?,
        energy_bases: bases("energy_bases")?,
    })
}

fn balance_row(row: &Row) -> Result<BalanceRow, StoreError> {
    let mut part_ms = [0; billing::STATES.len()];
    for (part_ms, state) in part_ms.iter_mut().zip(billing::STATES) {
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
}
