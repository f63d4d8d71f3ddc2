//! Writes booked spans to the record table and its rollups.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use duckdb::Connection;
use gpuledger_model::record::{Measure, Record};
use gpuledger_model::span::Span;
use gpuledger_model::time::{DAY_MS, QUARTER_MS};
use gpuledger_model::wire::Origin;
use strum::VariantArray;

use super::series::{self, Placed};
use crate::store::StoreError;
use crate::store::staging::{expect_rows, stage_tables};

pub(super) fn insert(connection: &Connection, spans: &[(&Origin, Span)]) -> Result<(), StoreError> {
    let records: Vec<Placed> =
        spans.iter().flat_map(|(origin, span)| span.records.iter().map(move |own| (*origin, span, own))).collect();
    stage_records(connection, series::number(connection, &records)?, &records)?;
    connection.execute_batch(
        "CREATE TEMP TABLE placed_usage AS
             SELECT series_id, arrived_usage.* EXCLUDE (number), cohort_id
             FROM arrived_usage JOIN numbered_series USING (number)
             ORDER BY series_id, start_ms;
         CREATE TEMP VIEW new_usage AS SELECT * EXCLUDE (cohort_id) FROM placed_usage;
         CREATE TEMP VIEW new_cohort AS SELECT * EXCLUDE (cohort_id) REPLACE (cohort_id AS series_id) FROM placed_usage",
    )?;
    expect_rows("usage", records.len(), connection.execute("INSERT INTO usage FROM new_usage", [])?)?;
    let from_ms = spans.iter().map(|(_, span)| span.start.0).min().unwrap_or_default();
    for of in ["usage", "cohort"] {
        roll_up(connection, of, "quarter", QUARTER_MS, from_ms)?;
        roll_up(connection, of, "day", DAY_MS, from_ms)?;
    }
    Ok(())
}

fn stage_records(connection: &Connection, series: Vec<i64>, records: &[Placed]) -> Result<(), StoreError> {
    // `Span::check` has bounded every amount well below 2^63.
    let amounts = |of: &dyn Fn(&Record) -> Option<u64>| -> ArrayRef {
        Arc::new(records.iter().map(|(_, _, record)| of(record).map(|amount| amount as i64)).collect::<Int64Array>())
    };
    let numbers = |of: fn(&Placed) -> i64| -> ArrayRef { Arc::new(records.iter().map(of).collect::<Int64Array>()) };
    let mut columns = vec![
        ("number", Arc::new(Int64Array::from(series)) as ArrayRef),
        ("start_ms", numbers(|row| row.1.start.0)),
        ("end_ms", numbers(|row| row.1.end.0)),
        ("held_part_ms", amounts(&|record| Some(record.held.amount))),
    ];
    columns.extend(Measure::VARIANTS.iter().map(|&m| (m.columns().0, amounts(&|record| record.figures.amount(m)))));
    columns.push(("memory_peak_bytes", amounts(&|record| record.memory_peak_bytes)));
    let table = RecordBatch::try_from_iter(columns).map_err(|error| StoreError::Database(error.to_string()))?;

    stage_tables(connection, "arrived_usage AS SELECT * RENAME (series_id AS number) FROM usage LIMIT 0", &[table])
}

/// Within a series a figure is either always known or never, so adding nulls keeps them null.
fn roll_up(connection: &Connection, of: &str, step: &str, step_ms: i64, from_ms: i64) -> Result<(), StoreError> {
    let columns = ["held_part_ms"].into_iter().chain(Measure::VARIANTS.iter().map(|measure| measure.columns().0));
    let sums: String = columns.map(|column| format!("{column} = stored.{column} + fresh.{column}, ")).collect();
    let sql = format!(
        "MERGE INTO {of}_{step} AS stored USING summed('new_{of}', {step_ms}) AS fresh
         ON stored.series_id = fresh.series_id AND stored.start_ms = fresh.start_ms AND stored.start_ms > ?
         WHEN MATCHED THEN UPDATE SET {sums} memory_peak_bytes = greatest(stored.memory_peak_bytes, fresh.memory_peak_bytes)
         WHEN NOT MATCHED THEN INSERT"
    );
    connection.execute(&sql, [from_ms - step_ms])?;
    Ok(())
}
