//! Adds what batches have tallied of their workloads' goodput.

use duckdb::types::Value;
use duckdb::{Connection, appender_params_from_iter};
use gpuledger_model::usage::goodput::{Count, Entry, Outcome};
use gpuledger_model::wire::{Batch, Origin};
use strum::VariantArray;

use crate::store::StoreError;
use crate::store::staging::stage;

fn row(origin: &Origin, Entry { quarter, kind, id, tally }: &Entry) -> Vec<Value> {
    let texts = [&*origin.cluster, &origin.node, (*kind).into(), id].map(|own| Value::Text(own.to_owned()));
    let unit = tally.unit.as_ref().map_or(Value::Null, |unit| Value::Text(unit.to_string()));
    let outcomes = Outcome::VARIANTS.iter().map(|own| tally.outcomes.get(own).copied().unwrap_or(0));
    // `Entry::is_sound` has bounded each well below 2^63.
    let times = [tally.watched, tally.resident].into_iter().chain(outcomes).map(|own| Value::BigInt(own as i64));
    let counts = Count::VARIANTS.iter().map(|own| tally.counts.get(own).map_or(Value::Null, |&own| Value::Double(own)));
    texts.into_iter().chain([Value::BigInt(quarter.0), unit]).chain(times).chain(counts).collect()
}

/// `batches` are those that were booked in full.
pub(super) fn add(connection: &Connection, batches: &[&Batch]) -> Result<(), StoreError> {
    let reports = batches.iter().filter_map(|batch| Some((&batch.origin, batch.report.as_ref().ok()?.as_ref()?)));
    let entries =
        Vec::from_iter(reports.flat_map(|(origin, report)| report.goodput.iter().map(move |own| (origin, own))));
    let Some(from) = entries.iter().map(|own| own.1.quarter).min() else { return Ok(()) };
    let rows = entries.iter().map(|(origin, entry)| appender_params_from_iter(row(origin, entry)));
    stage(connection, "arrived_goodput AS FROM goodput_quarter LIMIT 0", rows)?;
    let times = ["watched", "resident"].into_iter().chain(Outcome::VARIANTS.iter().map(<&str>::from));
    let columns: Vec<String> = times
        .map(|own| format!("{own}_part_ms"))
        .chain(Count::VARIANTS.iter().map(|own| <&str>::from(own).into()))
        .collect();
    let sums: String = columns.iter().map(|own| format!(", sum({own}) AS {own}")).collect();
    let added: String = columns
        .iter()
        .map(|own| format!(", {own} = coalesce(stored.{own} + fresh.{own}, stored.{own}, fresh.{own})"))
        .collect();
    let sql = format!(
        "MERGE INTO goodput_quarter AS stored
         USING (SELECT cluster, node, workload_kind, workload_id, start_ms, max(unit) AS unit {sums} FROM arrived_goodput GROUP BY ALL) AS fresh
         ON stored.start_ms >= ? AND stored.start_ms = fresh.start_ms AND stored.cluster = fresh.cluster AND stored.node = fresh.node
            AND stored.workload_kind = fresh.workload_kind AND stored.workload_id = fresh.workload_id
         WHEN MATCHED THEN UPDATE SET unit = coalesce(fresh.unit, stored.unit) {added}
         WHEN NOT MATCHED THEN INSERT"
    );
    connection.execute(&sql, [from.0])?;
    Ok(())
}
