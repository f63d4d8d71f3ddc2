//! Writes booked spans to the record table and its rollups.

use std::sync::Arc;

use arrow_array::builder::Int64Builder;
use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use duckdb::Connection;
use gpuledger_model::time::{DAY_MS, QUARTER_MS};
use gpuledger_model::usage::record::Measure;
use strum::VariantArray;

use super::BookedSpan;
use super::series::{self, NumberedSeries};
use crate::store::StoreError;
use crate::store::staging::{expect_rows, stage_arrow};

pub(super) fn insert(connection: &Connection, spans: &[BookedSpan]) -> Result<(), StoreError> {
    let series = series::number(connection, spans)?;
    let count = series.numbers.len();
    stage_records(connection, series, spans)?;

    // This order compresses best, because held time has few distinct values.
    connection.execute_batch(
        "CREATE TEMP TABLE placed_usage AS
             SELECT series_id, arrived_usage.* EXCLUDE (number), cohort_id
             FROM arrived_usage JOIN numbered_series USING (number)
             ORDER BY held_part_ms, series_id, start_ms;
         CREATE TEMP VIEW new_usage AS SELECT * EXCLUDE (cohort_id) FROM placed_usage;
         CREATE TEMP VIEW new_cohort AS SELECT * EXCLUDE (cohort_id) REPLACE (cohort_id AS series_id) FROM placed_usage",
    )?;
    expect_rows("usage", count, connection.execute("INSERT INTO usage FROM new_usage", [])?)?;

    let from_ms = spans.iter().map(|booked| booked.span.start.0).min().unwrap_or_default();
    for family in ["usage", "cohort"] {
        roll_up(connection, family, "quarter", QUARTER_MS, from_ms)?;
        roll_up(connection, family, "day", DAY_MS, from_ms)?;
    }
    Ok(())
}

/// Makes the temporary table `arrived_usage`, in which each record has the number of its series.
fn stage_records(connection: &Connection, series: NumberedSeries, spans: &[BookedSpan]) -> Result<(), StoreError> {
    let names: Vec<&str> = ["start_ms", "end_ms", "held_part_ms"]
        .into_iter()
        .chain(measure_columns())
        .chain(["memory_peak_bytes"])
        .collect();
    let mut builders: Vec<_> = names.iter().map(|_| Int64Builder::with_capacity(series.numbers.len())).collect();
    for BookedSpan { span, .. } in spans {
        for record in &span.records {
            let figures = Measure::VARIANTS.iter().map(|&measure| record.figures.amount(measure));
            let amounts = [Some(record.held.amount)].into_iter().chain(figures).chain([record.memory_peak_bytes]);
            // `Span::check` has bounded every amount well below 2^63.
            let cells =
                [Some(span.start.0), Some(span.end.0)].into_iter().chain(amounts.map(|amount| Some(amount? as i64)));
            for (builder, cell) in builders.iter_mut().zip(cells) {
                builder.append_option(cell);
            }
        }
    }

    let arrays = [Int64Array::from(series.numbers)].into_iter().chain(builders.iter_mut().map(Int64Builder::finish));
    let columns = ["number"].into_iter().chain(names).zip(arrays.map(|array| Arc::new(array) as ArrayRef));
    let table = RecordBatch::try_from_iter(columns).map_err(|error| StoreError::Database(error.to_string()))?;

    stage_arrow(connection, "arrived_usage AS SELECT * RENAME (series_id AS number) FROM usage LIMIT 0", &[table])
}

fn measure_columns() -> impl Iterator<Item = &'static str> {
    Measure::VARIANTS.iter().map(|measure| measure.amount_column())
}

/// Adds the new records to one rollup. `family` is `usage` or `cohort`, and `step` is `quarter` or `day`.
///
/// Within a series a figure is either always known or never, so it is right that adding nulls gives null.
fn roll_up(connection: &Connection, family: &str, step: &str, step_ms: i64, from_ms: i64) -> Result<(), StoreError> {
    let columns = ["held_part_ms"].into_iter().chain(measure_columns());
    let sums: String = columns.map(|column| format!("{column} = stored.{column} + fresh.{column}, ")).collect();
    let sql = format!(
        "MERGE INTO {family}_{step} AS stored USING summed('new_{family}', {step_ms}) AS fresh
         ON stored.series_id = fresh.series_id AND stored.start_ms = fresh.start_ms AND stored.start_ms > ?
         WHEN MATCHED THEN UPDATE SET {sums} memory_peak_bytes = greatest(stored.memory_peak_bytes, fresh.memory_peak_bytes)
         WHEN NOT MATCHED THEN INSERT"
    );
    connection.execute(&sql, [from_ms - step_ms])?;
    Ok(())
}
