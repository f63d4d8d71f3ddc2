//! The tables of credits and reassignments, and what all kinds of amendment have in common.

use duckdb::{Connection, OptionalExt, Row, params};
use gpuledger_billing::{Credit, Reassignment};
use gpuledger_model::time::{Month, Timestamp};

use super::month::OwnedUsage;
use super::sql::{exists, parse_stored, rows};
use super::{StoreError, Transaction};

const TABLES: [&str; 3] = ["credit", "reassignment", "cost_move"];

/// Whether a closed month has billed an amendment.
pub(crate) enum AmendmentState {
    Unbilled,
    BilledIn(Month),
}

/// The temporary table `named`: a month's usage by the workloads that have one name or id.
pub(crate) struct NamedUsage<'t> {
    connection: &'t Connection,
}

/// The temporary table `chosen`: the workloads that a reassignment would move.
pub(crate) struct ChosenWorkloads<'t> {
    connection: &'t Connection,
}

/// Who pays for a workload at present.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct WorkloadPayer {
    pub cluster: String,
    /// This is `None` for unattributed usage.
    pub tenant: Option<String>,
}

pub(super) fn billed_in(row: &Row) -> Result<Option<Month>, StoreError> {
    row.get::<_, Option<String>>("billed_in")?.as_deref().map(parse_stored).transpose()
}

impl Transaction<'_> {
    /// Returns all credits, the oldest first.
    pub fn credits(self) -> Result<Vec<Credit>, StoreError> {
        rows(self.connection, "FROM credit ORDER BY made_ms, id", |row| {
            Ok(Credit {
                id: row.get("id")?,
                made: Timestamp(row.get("made_ms")?),
                month: parse_stored(&row.get::<_, String>("month")?)?,
                tenant: row.get("tenant")?,
                line: row.get("line")?,
                amount: parse_stored(&row.get::<_, String>("amount")?)?,
                currency: row.get("currency")?,
                reason: row.get("reason")?,
                billed_in: billed_in(row)?,
            })
        })
    }

    /// Returns all reassignments, the oldest first.
    pub fn reassignments(self) -> Result<Vec<Reassignment>, StoreError> {
        rows(self.connection, "SELECT DISTINCT ON (id) * FROM reassignment ORDER BY position, workload", |row| {
            Ok(Reassignment {
                id: row.get("id")?,
                made: Timestamp(row.get("made_ms")?),
                month: parse_stored(&row.get::<_, String>("month")?)?,
                workload: row.get("workload")?,
                from: row.get("from_tenant")?,
                to: row.get("tenant")?,
                reason: row.get("reason")?,
                billed_in: billed_in(row)?,
            })
        })
    }

    pub fn has_reassignments(self, month: Month) -> Result<bool, StoreError> {
        exists(self.connection, "reassignment WHERE month = ?", [month.to_string()])
    }

    /// Stores a credit that has not been billed.
    pub fn add_credit(self, credit: &Credit) -> Result<(), StoreError> {
        let Credit { id, made, month, tenant, line, amount, currency, reason, .. } = credit;
        self.connection.execute(
            "INSERT INTO credit VALUES (?, ?, ?, ?, ?, ?, ?, ?, NULL)",
            params![id, made.0, month.to_string(), tenant, line, amount.to_string(), currency, reason],
        )?;
        Ok(())
    }

    pub fn next_reassignment_position(self) -> Result<i64, StoreError> {
        let sql = "SELECT coalesce(max(position), 0) + 1 FROM reassignment";
        Ok(self.connection.query_row(sql, [], |row| row.get(0))?)
    }

    /// Returns `None` if no amendment has this id.
    pub fn amendment_state(self, id: &str) -> Result<Option<AmendmentState>, StoreError> {
        let sql = TABLES.map(|table| format!("SELECT billed_in FROM {table} WHERE id = $1")).join(" UNION ");
        Ok(match self.connection.query_row(&sql, [id], |row| row.get::<_, Option<String>>(0)).optional()? {
            None => None,
            Some(None) => Some(AmendmentState::Unbilled),
            Some(Some(month)) => Some(AmendmentState::BilledIn(parse_stored(&month)?)),
        })
    }

    pub fn delete_amendment(self, id: &str) -> Result<(), StoreError> {
        for table in TABLES {
            self.connection.execute(&format!("DELETE FROM {table} WHERE id = ?"), [id])?;
        }
        Ok(())
    }

    /// Records that the statement of `billed_in` has billed all amendments of `month` that were still unbilled.
    pub fn mark_amendments_billed(self, month: Month, billed_in: Month) -> Result<(), StoreError> {
        for table in TABLES {
            self.connection.execute(
                &format!("UPDATE {table} SET billed_in = ? WHERE billed_in IS NULL AND month = ?"),
                [billed_in.to_string(), month.to_string()],
            )?;
        }
        Ok(())
    }
}

impl<'t> OwnedUsage<'t> {
    /// Collects the rows of the workloads whose name or id is `workload`. `earlier` has those of the month's earlier
    /// days, and is added to.
    pub fn collect_workload(
        &self,
        earlier: Option<NamedUsage<'t>>,
        workload: &str,
        cluster: Option<&str>,
    ) -> Result<NamedUsage<'t>, StoreError> {
        let into = if earlier.is_some() { "INSERT INTO named" } else { "CREATE TEMP TABLE named AS" };
        let sql =
            format!("{into} FROM owned_usage WHERE $1 IN (workload, workload_id) AND cluster = coalesce($2, cluster)");
        self.connection().execute(&sql, params![workload, cluster])?;
        Ok(NamedUsage { connection: self.connection() })
    }
}

impl<'t> NamedUsage<'t> {
    /// Keeps the workloads that `tenant` pays for, or all if it is `None`. The empty name means unattributed usage.
    pub fn paid_by(self, tenant: Option<&str>) -> Result<ChosenWorkloads<'t>, StoreError> {
        self.connection.execute(
                "CREATE TEMP TABLE chosen AS
                 FROM (SELECT DISTINCT cluster, workload_kind, workload_id, workload, tenant,
                              CASE WHEN count(DISTINCT rule_tenant) OVER (PARTITION BY cluster, workload_kind, workload_id) > 1
                                   THEN rule_tenant END AS only_of
                       FROM named)
                 WHERE $1::VARCHAR IS NULL OR coalesce(tenant, '') = $1",
            [tenant],
        )?;
        Ok(ChosenWorkloads { connection: self.connection })
    }
}

impl ChosenWorkloads<'_> {
    /// Returns the payer of each workload.
    pub fn payers(&self) -> Result<Vec<WorkloadPayer>, StoreError> {
        rows(self.connection, "SELECT cluster, tenant FROM chosen", |row| {
            Ok(WorkloadPayer { cluster: row.get(0)?, tenant: row.get(1)? })
        })
    }

    /// Stores the reassignment for each of the workloads that its new tenant does not have already.
    pub fn reassign(self, reassignment: &Reassignment, position: i64) -> Result<(), StoreError> {
        let Reassignment { id, made, month, to, reason, .. } = reassignment;
        self.connection.execute(
                "INSERT INTO reassignment
                 SELECT $1, $2, $3, $4, cluster, workload_kind, workload_id, workload, tenant, only_of, $5, $6, NULL FROM chosen
                 WHERE tenant IS DISTINCT FROM $5",
                params![id, position, made.0, month.to_string(), to, reason],
            )?;
        Ok(())
    }
}
