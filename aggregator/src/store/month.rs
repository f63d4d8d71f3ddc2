//! What every report on a month reads: its usage and its devices' service, with the configuration as tables.

use duckdb::Connection;
use gpuledger_model::config::{Config, Glob};
use gpuledger_model::tenant::{Tenant, TenantSource};
use gpuledger_model::time::{Month, Timestamp};
use gpuledger_model::workload::{Attribute, Workload, WorkloadKind};

use super::staging::stage;
use super::{StoreError, rows, unreadable, word};
use crate::billing;

const MONTH_USAGE: &str = include_str!("../../../queries/month_usage.sql");
const DEVICE_SERVICE: &str = include_str!("../../../queries/device_service.sql");

pub(super) fn prepare(
    connection: &Connection,
    month: Month,
    config: &Config,
    now: Timestamp,
) -> Result<(), StoreError> {
    stage_parameters(connection, month, config, now)?;
    connection.execute_batch(&format!("CREATE TEMP TABLE month_usage AS {MONTH_USAGE}"))?;
    connection.execute_batch(&format!("CREATE TEMP TABLE device_service AS {DEVICE_SERVICE}"))?;
    stage_payers(connection, config)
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
    stage(connection, "clock (now_ms BIGINT, overdue_after_ms BIGINT)", [(now.0, config.meter.overdue_after_ms())])
}

/// Applies today's rules to each period's workloads. One with no tenant gets no row.
fn stage_payers(connection: &Connection, config: &Config) -> Result<(), StoreError> {
    let sql = "FROM workload JOIN (SELECT DISTINCT period_start_ms, workload_id FROM month_usage) USING (workload_id)";
    let mut payers = rows(connection, sql, |row| {
        let period = Timestamp(row.get("period_start_ms")?);
        let attributes = serde_json::from_str(&row.get::<_, String>("attributes")?).map_err(unreadable)?;
        let workload = Workload { kind: word(&row.get::<_, String>("kind")?)?, id: row.get("id")?, attributes };
        let named = match row.get("node_tenant")? {
            Some(name) => Some(Tenant { name, source: word(&row.get::<_, String>("node_tenant_source")?)? }),
            None => None,
        };
        let (workload_id, cluster): (i64, String) = (row.get("workload_id")?, row.get("cluster")?);
        let tenant = config.tenants.decide(&cluster, &workload, named, period);
        Ok(tenant.map(|tenant| (period.0, Some(workload_id), cluster, None, tenant.name)))
    })?;
    let sql =
        "SELECT DISTINCT cluster, imported_tenant, period_start_ms FROM month_usage WHERE imported_tenant IS NOT NULL";
    payers.extend(rows(connection, sql, |row| {
        let (cluster, name, period): (String, String, _) = (row.get(0)?, row.get(1)?, Timestamp(row.get(2)?));
        let workload = Workload::new(WorkloadKind::Imported, &name).with(Attribute::ImportedTenant, &name);
        let named = Tenant { name: name.clone(), source: TenantSource::Import };
        let tenant = config.tenants.decide(&cluster, &workload, Some(named), period);
        Ok(tenant.map(|tenant| (period.0, None, cluster, Some(name), tenant.name)))
    })?);
    let definition =
        "payer (period_start_ms BIGINT, workload_id BIGINT, cluster VARCHAR, imported_tenant VARCHAR, tenant VARCHAR)";
    stage(connection, definition, payers.into_iter().flatten())
}
