//! Writes booked spans to the record table and its rollups.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use duckdb::types::Value;
use duckdb::{Connection, appender_params_from_iter};
use gpuledger_model::ids::Digest;
use gpuledger_model::record::{Measure, Owner, Record};
use gpuledger_model::span::Span;
use gpuledger_model::time::{DAY_MS, QUARTER_MS};
use gpuledger_model::wire::Origin;
use strum::VariantArray;

use super::key;
use crate::store::staging::{expect_rows, stage, stage_tables};
use crate::store::{StoreError, cohorts};

pub(super) fn insert(connection: &Connection, spans: &[(&Origin, Span)]) -> Result<(), StoreError> {
    let (mut numbers, mut series, mut records) = (HashMap::new(), Vec::new(), Vec::new());
    for (origin, span) in spans {
        for record in &span.records {
            let identity =
                (origin, &span.device, &record.holder, &record.slice, record.held.basis, record.figures.bases());
            let number = *numbers.entry(identity).or_insert_with(|| {
                series.push((*origin, span, record));
                series.len() as i64 - 1
            });
            records.push((number, span, record));
        }
    }
    register_series(connection, &series)?;
    stage_records(connection, &records)?;
    connection.execute_batch(
        "CREATE TEMP TABLE placed_usage AS
             SELECT series_id, arrived_usage.* EXCLUDE (number), cohort_id
             FROM arrived_usage JOIN arrived_series USING (number) JOIN series USING (series_key)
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

fn text(value: Option<&str>) -> Value {
    value.map_or(Value::Null, |text| Value::Text(text.to_owned()))
}

/// Puts a hash of `values` in front of them. Ledgers keep these keys, so the recipe is fixed.
fn keyed(mut values: Vec<Value>) -> Vec<Value> {
    let plain = values.iter().map(|value| match value {
        Value::Text(text) => Some(text.clone()),
        Value::Boolean(flag) => Some(flag.to_string()),
        Value::HugeInt(number) => Some(number.to_string()),
        _ => None,
    });
    let json = serde_json::json!(plain.collect::<Vec<_>>()).to_string();
    values.insert(0, Value::HugeInt(key(Digest::of(json.as_bytes()))));
    values
}

fn workload_row(origin: &Origin, owner: &Owner) -> Vec<Value> {
    let attributes = serde_json::json!(owner.workload.attributes).to_string();
    let tenant = owner.tenant.as_ref();
    let cells = [
        Some(origin.cluster.as_str()),
        Some(owner.workload.kind.into()),
        Some(&owner.workload.id),
        Some(&attributes),
        tenant.map(|tenant| tenant.name.as_str()),
        tenant.map(|tenant| tenant.source.into()),
    ];
    keyed(cells.map(text).into())
}

fn series_row(origin: &Origin, span: &Span, record: &Record, workload_key: Value) -> Vec<Value> {
    let mut row =
        vec![workload_key, text(Some(&origin.cluster)), text(Some(&origin.node)), Value::Boolean(origin.simulated)];
    row.extend(
        [span.device.uuid.as_str(), &span.device.model, &record.slice.id, &record.slice.profile].map(Some).map(text),
    );
    row.push(Value::HugeInt(record.slice.weight.0.into()));
    row.extend(
        [Some(record.holder.state()), record.holder.sharing().map(Into::into), Some(record.held.basis.into())]
            .map(text),
    );
    row.extend(record.figures.bases().map(|basis| text(basis.map(Into::into))));
    keyed(row)
}

/// Adds the workloads and series that the ledger lacks, and stages each series' key by its number.
fn register_series(connection: &Connection, series: &[(&Origin, &Span, &Record)]) -> Result<(), StoreError> {
    let (mut workload_rows, mut series_rows) = (Vec::new(), Vec::new());
    for (number, (origin, span, record)) in series.iter().enumerate() {
        let workload = record.holder.owner().map(|owner| workload_row(origin, owner));
        let mut row = series_row(origin, span, record, workload.as_ref().map_or(Value::Null, |row| row[0].clone()));
        row.insert(0, Value::BigInt(number as i64));
        series_rows.push(appender_params_from_iter(row));
        workload_rows.extend(workload.map(appender_params_from_iter));
    }
    stage(connection, "arrived_workload AS SELECT * EXCLUDE (workload_id) FROM workload LIMIT 0", workload_rows)?;
    stage(
        connection,
        "arrived_series AS SELECT 0::BIGINT AS number, series_key, 0::HUGEINT AS workload_key,
                                  * EXCLUDE (series_id, workload_id, series_key, cohort_id) FROM series LIMIT 0",
        series_rows,
    )?;
    let sql =
        "INSERT INTO workload BY NAME SELECT DISTINCT * FROM arrived_workload ANTI JOIN workload USING (workload_key)";
    connection.execute_batch(sql)?;
    let added = connection.execute(
        "INSERT INTO series BY NAME
             SELECT fresh.* EXCLUDE (number, workload_key), workload_id
             FROM (FROM arrived_series ANTI JOIN series USING (series_key)) AS fresh
             LEFT JOIN workload USING (workload_key)
             ORDER BY number",
        [],
    )?;
    if added > 0 { cohorts::join(connection) } else { Ok(()) }
}

fn stage_records(connection: &Connection, records: &[(i64, &Span, &Record)]) -> Result<(), StoreError> {
    // `Span::check` has bounded every amount well below 2^63.
    let amounts = |of: &dyn Fn(&Record) -> Option<u64>| -> ArrayRef {
        Arc::new(records.iter().map(|(_, _, record)| of(record).map(|amount| amount as i64)).collect::<Int64Array>())
    };
    let numbers = |of: fn(&(i64, &Span, &Record)) -> i64| -> ArrayRef {
        Arc::new(records.iter().map(of).collect::<Int64Array>())
    };
    let mut columns = vec![
        ("number", numbers(|row| row.0)),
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
