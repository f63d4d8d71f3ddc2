//! Adds the goodput that batches report for their workloads to the table `goodput_quarter`.
//!
//! The table has a column for each outcome, but none for the launch states. Each of those has a row of its own, whose
//! `workload_kind` is `KIND/STATE` and whose `watched_part_ms` is the time in that state. No usage has such a kind, so a
//! query that joins on the workload never counts these rows by mistake.

use duckdb::appender_params_from_iter;
use duckdb::types::Value;
use gpuledger_model::usage::goodput::{Count, GoodputEntry, Outcome, Tally};
use gpuledger_model::wire::{Batch, Origin};
use strum::VariantArray;

use super::report;
use crate::store::staging::stage;
use crate::store::{StoreError, Transaction};

/// Returns the values of a row, in the order of the table's columns.
fn row(origin: &Origin, entry: &GoodputEntry, kind: &str, tally: &Tally) -> Vec<Value> {
    let texts = [&*origin.cluster, &origin.node, kind, &entry.id].map(|text| Value::Text(text.to_owned()));
    let unit = tally.unit.as_ref().map_or(Value::Null, |unit| Value::Text(unit.to_string()));
    let outcomes = Outcome::VARIANTS.iter().map(|outcome| tally.outcomes.get(outcome).copied().unwrap_or(0));
    // `Entry::is_valid` has bounded each time well below 2^63.
    let times =
        [tally.watched, tally.resident].into_iter().chain(outcomes).map(|part_ms| Value::BigInt(part_ms as i64));
    let counts = Count::VARIANTS
        .iter()
        .map(|count| tally.counts.get(count).map_or(Value::Null, |&amount| Value::Double(amount)));
    texts.into_iter().chain([Value::BigInt(entry.quarter.0), unit]).chain(times).chain(counts).collect()
}

/// Returns the entry's own row, and one for each of its launch states.
fn rows(origin: &Origin, entry: &GoodputEntry) -> Vec<Vec<Value>> {
    let kind: &str = entry.kind.into();
    let mut rows = vec![row(origin, entry, kind, &entry.tally)];
    for (state, &watched) in &entry.tally.launch_states {
        let kind_and_state = format!("{kind}/{}", <&str>::from(state));
        rows.push(row(origin, entry, &kind_and_state, &Tally { watched, ..Tally::default() }));
    }
    rows
}

/// Returns the names of the columns that are added up.
fn summed_columns() -> Vec<String> {
    let times = ["watched", "resident"].into_iter().chain(Outcome::VARIANTS.iter().map(<&str>::from));
    let counts = Count::VARIANTS.iter().map(|count| <&str>::from(count).to_owned());
    times.map(|time| format!("{time}_part_ms")).chain(counts).collect()
}

impl Transaction<'_> {
    pub fn add_goodput(self, batches: &[&Batch]) -> Result<(), StoreError> {
        let mut entries = Vec::new();
        for batch in batches {
            if let Some(report) = report(batch) {
                entries.extend(report.goodput.iter().map(|entry| (&batch.origin, entry)));
            }
        }
        let Some(from) = entries.iter().map(|(_, entry)| entry.quarter).min() else { return Ok(()) };
        let rows = entries.iter().flat_map(|(origin, entry)| rows(origin, entry)).map(appender_params_from_iter);
        stage(self.connection, "arrived_goodput AS FROM goodput_quarter LIMIT 0", rows)?;

        let columns = summed_columns();
        let sums: String = columns.iter().map(|column| format!(", sum({column}) AS {column}")).collect();
        let added: String = columns
            .iter()
            .map(|column| {
                format!(", {column} = coalesce(stored.{column} + fresh.{column}, stored.{column}, fresh.{column})")
            })
            .collect();
        let sql = format!(
        "MERGE INTO goodput_quarter AS stored
         USING (SELECT cluster, node, workload_kind, workload_id, start_ms, max(unit) AS unit {sums} FROM arrived_goodput GROUP BY ALL) AS fresh
         ON stored.start_ms >= ? AND stored.start_ms = fresh.start_ms AND stored.cluster = fresh.cluster AND stored.node = fresh.node
            AND stored.workload_kind = fresh.workload_kind AND stored.workload_id = fresh.workload_id
         WHEN MATCHED THEN UPDATE SET unit = coalesce(fresh.unit, stored.unit) {added}
         WHEN NOT MATCHED THEN INSERT"
    );
        self.connection.execute(&sql, [from.0])?;
        Ok(())
    }
}
