//! Applies the tenant rules to a month's workloads, and stages what `owned_usage.sql` needs of them.

use duckdb::{Connection, params};
use gpuledger_billing::Terms;
use gpuledger_model::tenant::{Tenant, TenantRules, TenantSource};
use gpuledger_model::time::Timestamp;
use gpuledger_model::workload::{Attribute, Workload, WorkloadKind};

use super::staging::stage;
use super::{StoreError, rows, unreadable, word};

const NAMED_WORKLOAD: &str = "CREATE OR REPLACE TEMP TABLE named_workload AS
    SELECT workload_id, kind, id,
           coalesce(CASE kind WHEN 'pod' THEN (attributes->>'namespace') || '/' || (attributes->>'pod')
                              WHEN 'slurm_job' THEN attributes->>'slurm_job'
                              ELSE attributes->>kind END, id) AS name
    FROM chosen_workload SEMI JOIN month_usage USING (workload_id)";

pub(super) fn stage_all(connection: &Connection, terms: &Terms, billed_orders_only: bool) -> Result<(), StoreError> {
    connection.execute_batch(NAMED_WORKLOAD)?;
    connection.execute(
        "CREATE OR REPLACE TEMP TABLE reassigned AS
         SELECT cluster, workload_kind, workload_id, only_of, max(position) AS position, arg_max(tenant, reassignment.position) AS tenant
         FROM reassignment WHERE month = ? AND (billed_in IS NOT NULL OR NOT ?) GROUP BY ALL",
        params![terms.month.to_string(), billed_orders_only],
    )?;
    stage_metered(connection, terms)?;
    stage_imported(connection, terms)
}

/// A workload with no tenant gets no row.
fn stage_metered(connection: &Connection, terms: &Terms) -> Result<(), StoreError> {
    let sql = "SELECT rules_from_ms, workload_id, cluster, kind, id, attributes, node_tenant, node_tenant_source
               FROM chosen_workload JOIN (SELECT DISTINCT rules_from_ms, workload_id FROM month_usage) USING (workload_id)";
    let payers = rows(connection, sql, |row| {
        let text = |column: usize| row.get::<_, String>(column);
        let (at, workload_id) = (Timestamp(row.get(0)?), row.get::<_, i64>(1)?);
        let attributes = serde_json::from_str(&text(5)?).map_err(unreadable)?;
        let workload = Workload { kind: word(&text(3)?)?, id: text(4)?, attributes };
        let named = match row.get(6)? {
            Some(name) => Some(Tenant { name, source: word(&text(7)?)? }),
            None => None,
        };
        let tenant = terms.config.tenants.decide_by(terms.config.billing_version, &text(2)?, &workload, named, at);
        Ok(tenant.map(|tenant| (at.0, workload_id, tenant.name)))
    })?;
    stage(connection, "payer (rules_from_ms BIGINT, workload_id BIGINT, tenant VARCHAR)", payers.into_iter().flatten())
}

fn stage_imported(connection: &Connection, terms: &Terms) -> Result<(), StoreError> {
    let sql = "SELECT DISTINCT rules_from_ms, cluster, imported_tenant, job_attributes, job_kind
               FROM month_usage WHERE imported_tenant IS NOT NULL";
    let payers = rows(connection, sql, |row| {
        let (rules_from_ms, cluster, name, attributes): (i64, String, String, String) =
            (row.get(0)?, row.get(1)?, row.get(2)?, row.get(3)?);
        Ok((rules_from_ms, cluster, name, attributes, imported_payer(&terms.config.tenants, row)?))
    })?;
    let definition = "job_payer (rules_from_ms BIGINT, cluster VARCHAR, imported_tenant VARCHAR, attributes VARCHAR, tenant VARCHAR)";
    stage(connection, definition, payers)
}

/// The row begins with the time of the rules, and a job's cluster, tenant, attributes and kind.
pub(super) fn imported_payer(rules: &TenantRules, row: &duckdb::Row) -> Result<String, StoreError> {
    let at = Timestamp(row.get(0)?);
    let (cluster, name, attributes): (String, String, String) = (row.get(1)?, row.get(2)?, row.get(3)?);
    let tenant = match word(&row.get::<_, String>(4)?)? {
        kind @ WorkloadKind::Imported => {
            let workload = Workload::new(kind, &name).with(Attribute::ImportedTenant, &name);
            rules.decide(&cluster, &workload, Some(Tenant { name: name.clone(), source: TenantSource::Import }), at)
        }
        // A scheduler's history is billed as it would have been if it were metered.
        kind => {
            let attributes = serde_json::from_str(&attributes).map_err(unreadable)?;
            rules.name_on_node(&cluster, &Workload { kind, id: String::new(), attributes }, at)
        }
    };
    Ok(tenant.map_or(name, |tenant| tenant.name))
}
