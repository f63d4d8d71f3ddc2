//! Writes booked spans to the record table and its rollups.

use std::sync::Arc;

use arrow_array::builder::Int64Builder;
use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use duckdb::Connection;
use gpuledger_model::time::{DAY_MS, QUARTER_MS};
use gpuledger_model::usage::record::Measure;
use strum::VariantArray;

use super::{Booked, series};
use crate::store::StoreError;
use crate::store::staging::{expect_rows, stage_tables};

pub(super) fn insert(connection: &Connection, spans: &[Booked]) -> Result<(), StoreError> {
    let numbers = series::number(connection, spans)?;
    let count = numbers.len();
    stage_records(connection, numbers, spans)?;
    // The order is the one that compresses best: held time has few values.
    connection.execute_batch(
        "CREATE TEMP TABLE placed_usage AS
             SELECT series_id, arrived_usage.* EXCLUDE (number), cohort_id
             FROM arrived_usage JOIN numbered_series USING (number)
             ORDER BY held_part_ms, series_id, start_ms;
         CREATE TEMP VIEW new_usage AS SELECT * EXCLUDE (cohort_id) FROM placed_usage;
         CREATE TEMP VIEW new_cohort AS SELECT * EXCLUDE (cohort_id) REPLACE (cohort_id AS series_id) FROM placed_usage",
    )?;
    expect_rows("usage", count, connection.execute("INSERT INTO usage FROM new_usage", [])?)?;
    let from_ms = spans.iter().map(|own| own.span.start.0).min().unwrap_or_default();
    for of in ["usage", "cohort"] {
        roll_up(connection, of, "quarter", QUARTER_MS, from_ms)?;
        roll_up(connection, of, "day", DAY_MS, from_ms)?;
    }
    Ok(())
}

fn stage_records(connection: &Connection, series: Vec<i64>, spans: &[Booked]) -> Result<(), StoreError> {
    let measures = Measure::VARIANTS.iter().map(|measure| measure.amount_column());
    let names =
        Vec::from_iter(["start_ms", "end_ms", "held_part_ms"].into_iter().chain(measures).chain(["memory_peak_bytes"]));
    let mut builders = Vec::from_iter(names.iter().map(|_| Int64Builder::with_capacity(series.len())));
    for Booked { span, .. } in spans {
        for record in &span.records {
            let figures = Measure::VARIANTS.iter().map(|&measure| record.figures.amount(measure));
            let amounts = [Some(record.held.amount)].into_iter().chain(figures).chain([record.memory_peak_bytes]);
            // `Span::check` has bounded every amount well below 2^63.
            let cells = [Some(span.start.0), Some(span.end.0)].into_iter().chain(amounts.map(|own| Some(own? as i64)));
            builders.iter_mut().zip(cells).for_each(|(column, cell)| column.append_option(cell));
        }
    }
    let arrays = [Int64Array::from(series)].into_iter().chain(builders.iter_mut().map(Int64Builder::finish));
    let columns = ["number"].into_iter().chain(names).zip(arrays.map(|own| Arc::new(own) as ArrayRef));
    let table = RecordBatch::try_from_iter(columns).map_err(|error| StoreError::Database(error.to_string()))?;

    stage_tables(connection, "arrived_usage AS SELECT * RENAME (series_id AS number) FROM usage LIMIT 0", &[table])
}

/// Within a series a figure is either always known or never, so adding nulls keeps them null.
fn roll_up(connection: &Connection, of: &str, step: &str, step_ms: i64, from_ms: i64) -> Result<(), StoreError> {
    let columns = ["held_part_ms"].into_iter().chain(Measure::VARIANTS.iter().map(|measure| measure.amount_column()));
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
