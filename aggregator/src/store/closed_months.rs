//! The tables that hold closed months, and the fingerprints that show whether their usage has changed since.

use std::ops::Range;

use duckdb::{OptionalExt, params};
use gpuledger_billing::ClosedMonth;
use gpuledger_model::ids::Digest;
use gpuledger_model::time::{Month, Timestamp};

use super::month::{NodeMonth, OpenDetail};
use super::sql::{exists, overlaps, parse_stored, rows, strings};
use super::staging::temporary_table;
use super::{StoreError, Transaction};

/// The columns that a month's detail hash covers. Ledgers keep these hashes, so the recipe must never change.
const HASHED_COLUMNS: [(&str, &str); 2] = [
        (
            "closed_detail",
            "line, usage_month, usage_line, tenant, kind, day, from_ms, until_ms, cluster, node, gpu_uuid, workload_kind,
             workload_id, workload, model, profile, sharing, basis, active_basis, energy_basis, held_part_ms, active_part_ms,
             sm_active_part_ms, tensor_active_part_ms, energy_mj, memory_kib_ms, memory_peak_bytes, cost_minor_units",
        ),
        (
            "closed_node",
            "cluster, node, capacity_part_ms, held_part_ms, unattributed_part_ms, idle_part_ms, stranded_part_ms,
             down_part_ms, unobserved_part_ms, energy_mj",
        ),
    ];

/// One of the texts that are stored with a closed month.
#[derive(Clone, Copy)]
pub(crate) enum FrozenText {
    /// The configuration's keys that decide a bill, as TOML.
    Terms,
    /// The statement, as JSON.
    Statement,
    /// The statement's `billing_version` as JSON, which is `null` if it has none.
    BillingVersion,
    /// The hash that the month's detail had when it was closed.
    DetailSha256,
}

/// A row of `closed_month`.
pub(crate) struct FrozenMonth<'a> {
    /// The month's place in the order of closing, from 1.
    pub position: usize,
    pub month: Month,
    pub range: Range<Timestamp>,
    pub terms: &'a str,
    pub statement: &'a str,
    pub detail_sha256: &'a str,
    pub hash: &'a str,
}

impl Transaction<'_> {
    /// Returns the closed months in the order of their closing.
    pub fn closed_months(self) -> Result<Vec<ClosedMonth>, StoreError> {
        rows(self.connection, "SELECT month, start_ms, end_ms, hash FROM closed_month ORDER BY link", |row| {
            let range = Timestamp(row.get(1)?)..Timestamp(row.get(2)?);
            Ok(ClosedMonth { month: parse_stored(&row.get::<_, String>(0)?)?, range, hash: row.get(3)? })
        })
    }

    pub fn frozen_text(self, month: Month, text: FrozenText) -> Result<String, StoreError> {
        let expression = match text {
            FrozenText::Terms => "config",
            FrozenText::Statement => "statement",
            FrozenText::BillingVersion => "coalesce(statement->'billing_version', 'null')::VARCHAR",
            FrozenText::DetailSha256 => "detail_sha256",
        };
        let sql = format!("SELECT {expression} FROM closed_month WHERE month = ?");
        Ok(self.connection.query_row(&sql, [month.to_string()], |row| row.get(0))?)
    }

    /// Returns the months that have left rows in other tables but are missing from `closed_month`.
    pub fn removed_months(self) -> Result<Vec<String>, StoreError> {
        let sql =
            "SELECT month FROM settled UNION SELECT month FROM closed_detail EXCEPT SELECT month FROM closed_month";
        strings(self.connection, sql, [])
    }

    /// Returns whether any closed month has billed `tenant`.
    pub fn has_billed(self, tenant: &str) -> Result<bool, StoreError> {
        exists(self.connection, "closed_detail WHERE tenant = ?", [tenant])
    }

    /// Keeps the detail of the month's corrections, and its nodes' balances. Returns the hash of all its detail.
    pub fn freeze_detail(
        self,
        month: Month,
        _corrections: OpenDetail,
        _nodes: NodeMonth,
    ) -> Result<String, StoreError> {
        self.connection.execute_batch("INSERT INTO closed_detail FROM open_detail")?;
        self.connection
            .execute("INSERT INTO closed_node BY NAME SELECT ? AS month, * FROM node_month", [month.to_string()])?;
        self.hash_detail(month)
    }

    pub fn add_closed_month(self, frozen: &FrozenMonth) -> Result<(), StoreError> {
        let FrozenMonth { position, month, range, terms, statement, detail_sha256, hash } = frozen;
        self.connection.execute(
            "INSERT INTO closed_month VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            params![position, month.to_string(), range.start.0, range.end.0, terms, statement, detail_sha256, hash],
        )?;
        Ok(())
    }

    /// Hashes a month's rows in `closed_detail` and `closed_node`. The order of the rows makes no difference.
    pub fn hash_detail(self, month: Month) -> Result<String, StoreError> {
        let mut digest = Digest::sha256(&[]);
        for (table, columns) in HASHED_COLUMNS {
            let cells: Vec<String> =
                columns.split(',').map(|column| format!("coalesce({column}::VARCHAR, chr(30))")).collect();
            let sql = format!(
                "SELECT sha256(concat_ws(chr(31), {})) AS digest FROM {table} WHERE month = '{month}'",
                cells.join(", ")
            );
            temporary_table(self.connection, "row_hash", &sql)?;
            // Rows are hashed in 256 groups, 16 at a time, since DuckDB cannot spill their texts.
            for digit in 0..16 {
                let sql = format!(
                "SELECT sha256(string_agg(digest, '' ORDER BY digest)) FROM row_hash WHERE starts_with(digest, '{digit:x}')
                 GROUP BY digest[:2] ORDER BY digest[:2]"
            );
                for group in strings(self.connection, &sql, [])? {
                    digest = Digest::sha256_of_parts(&[&digest.0, group.as_bytes()]);
                }
            }
        }
        Ok(digest.to_string())
    }

    /// Returns a text that changes whenever the usage in `range` does. Booked time only grows, so its sum is enough,
    /// and imported rows are hashed.
    pub fn usage_fingerprint(self, range: &Range<Timestamp>) -> Result<String, StoreError> {
        let during = overlaps(range);
        let start = range.start.0;
        let end = range.end.0;
        let sql = format!(
        "SELECT concat_ws(' ', (SELECT sum(least(end_ms, {end}) - greatest(start_ms, {start})) FROM booked WHERE {during}), '/',
                               (SELECT sum(hash(job)) FROM (SELECT * EXCLUDE (import_id) FROM imported_usage WHERE {during}) AS job))"
    );
        Ok(self.connection.query_row(&sql, [], |row| row.get(0))?)
    }

    /// Returns the fingerprint that a closed month's usage had when it was last billed in full.
    pub fn settled_fingerprint(self, month: Month) -> Result<Option<String>, StoreError> {
        let sql = "SELECT fingerprint FROM settled WHERE month = ?";
        Ok(self.connection.query_row(sql, [month.to_string()], |row| row.get(0)).optional()?)
    }

    /// Replaces the month's settled fingerprint, or removes it.
    pub fn set_settled_fingerprint(self, month: Month, fingerprint: Option<&str>) -> Result<(), StoreError> {
        let month = month.to_string();
        self.connection.execute("DELETE FROM settled WHERE month = ?", [&month])?;
        if let Some(fingerprint) = fingerprint {
            self.connection.execute("INSERT INTO settled VALUES (?, ?)", params![month, fingerprint])?;
        }
        Ok(())
    }
}
