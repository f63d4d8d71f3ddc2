//! Hands a month's workloads to the tenant rules, and stages the tenants that those choose.

use duckdb::{Connection, Row, params};
use gpuledger_model::tenant::Tenant;
use gpuledger_model::time::{Month, Timestamp};
use gpuledger_model::workload::{Workload, WorkloadKind};

use super::periods::MonthUsage;
use crate::store::StoreError;
use crate::store::sql::{json_column, parse_stored, rows, visit_rows};
use crate::store::staging::{discard, stage};

const NAMED_WORKLOAD: &str = "CREATE OR REPLACE TEMP TABLE named_workload AS
    SELECT workload_id, kind, id,
           coalesce(CASE kind WHEN 'pod' THEN (attributes->>'namespace') || '/' || (attributes->>'pod')
                              WHEN 'slurm_job' THEN attributes->>'slurm_job'
                              ELSE attributes->>kind END, id) AS name
    FROM chosen_workload SEMI JOIN month_usage USING (workload_id)";

/// Which of a month's reassignments apply.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reassignments {
    All,
    /// Only those that a closed month has billed.
    Billed,
}

/// A metered workload, as the tenant rules need it.
pub(crate) struct MeteredWorkload {
    /// The rules that are in force at this time apply.
    pub rules_from: Timestamp,
    pub cluster: String,
    pub workload: Workload,
    /// The tenant that the workload's node named.
    pub node_tenant: Option<Tenant>,
}

/// An imported job, as the tenant rules need it.
pub(crate) struct ImportedJob {
    /// The rules that are in force at this time apply.
    pub rules_from: Timestamp,
    pub cluster: String,
    /// The tenant that the import named.
    pub tenant: String,
    /// A JSON object, or the empty text if the job is not from a scheduler's history.
    pub attributes: String,
    pub kind: WorkloadKind,
}

impl ImportedJob {
    /// Reads the first five columns, which are in the order of the fields.
    pub(in crate::store) fn from_row(row: &Row) -> Result<ImportedJob, StoreError> {
        Ok(ImportedJob {
            rules_from: Timestamp(row.get(0)?),
            cluster: row.get(1)?,
            tenant: row.get(2)?,
            attributes: row.get(3)?,
            kind: parse_stored(&row.get::<_, String>(4)?)?,
        })
    }
}

/// The temporary tables `named_workload`, `payer`, `job_payer` and `reassigned`, which say who pays for the rows of
/// `month_usage`.
pub(crate) struct Payers<'t> {
    pub(super) connection: &'t Connection,
}

impl<'t> MonthUsage<'t> {
    /// Asks the two functions for the tenant of each workload and of each imported job.
    pub fn find_payers(
        self,
        month: Month,
        reassignments: Reassignments,
        workload_payer: impl Fn(MeteredWorkload) -> Option<String>,
        job_payer: impl Fn(&ImportedJob) -> Result<String, StoreError>,
    ) -> Result<Payers<'t>, StoreError> {
        self.connection.execute_batch(NAMED_WORKLOAD)?;
        self.connection.execute(
        "CREATE OR REPLACE TEMP TABLE reassigned AS
         SELECT cluster, workload_kind, workload_id, only_of, max(position) AS position, arg_max(tenant, reassignment.position) AS tenant
         FROM reassignment WHERE month = ? AND (billed_in IS NOT NULL OR NOT ?) GROUP BY ALL",
            params![month.to_string(), reassignments == Reassignments::Billed],
        )?;
        self.stage_workload_payers(workload_payer)?;
        self.stage_job_payers(job_payer)?;
        Ok(Payers { connection: self.connection })
    }

    /// A workload that has no tenant gets no row.
    fn stage_workload_payers(&self, payer: impl Fn(MeteredWorkload) -> Option<String>) -> Result<(), StoreError> {
        let sql = "SELECT rules_from_ms, workload_id, cluster, kind, id, attributes, node_tenant, node_tenant_source
               FROM chosen_workload JOIN (SELECT DISTINCT rules_from_ms, workload_id FROM month_usage) USING (workload_id)";
        let mut payers = Vec::new();
        visit_rows(self.connection, sql, |row| {
            let text = |column: usize| row.get::<_, String>(column);
            let rules_from = Timestamp(row.get(0)?);
            let workload = Workload { kind: parse_stored(&text(3)?)?, id: text(4)?, attributes: json_column(row, 5)? };
            let node_tenant = match row.get(6)? {
                Some(name) => Some(Tenant { name, source: parse_stored(&text(7)?)? }),
                None => None,
            };
            if let Some(tenant) = payer(MeteredWorkload { rules_from, cluster: text(2)?, workload, node_tenant }) {
                payers.push((rules_from.0, row.get::<_, i64>(1)?, tenant));
            }
            Ok(())
        })?;
        stage(self.connection, "payer (rules_from_ms BIGINT, workload_id BIGINT, tenant VARCHAR)", payers)
    }

    fn stage_job_payers(&self, payer: impl Fn(&ImportedJob) -> Result<String, StoreError>) -> Result<(), StoreError> {
        let sql = "SELECT DISTINCT rules_from_ms, cluster, imported_tenant, job_attributes, job_kind
               FROM month_usage WHERE imported_tenant IS NOT NULL";
        let payers = rows(self.connection, sql, |row| {
            let job = ImportedJob::from_row(row)?;
            let tenant = payer(&job)?;
            Ok((job.rules_from.0, job.cluster, job.tenant, job.attributes, tenant))
        })?;
        let definition = "job_payer (rules_from_ms BIGINT, cluster VARCHAR, imported_tenant VARCHAR, attributes VARCHAR, tenant VARCHAR)";
        stage(self.connection, definition, payers)
    }
}

impl Payers<'_> {
    /// Frees the memory of the large tables that led to `owned_usage`.
    pub fn discard(self) -> Result<(), StoreError> {
        for table in ["month_usage", "named_workload", "payer"] {
            discard(self.connection, table)?;
        }
        Ok(())
    }
}
