//! Finds each record's series, and adds the series and workloads that the ledger lacks.

use std::collections::HashMap;

use duckdb::types::Value;
use duckdb::{Connection, appender_params_from_iter};

use super::BookedSpan;
use super::keys::{self, TextRow};
use crate::store::sql::rows;
use crate::store::staging::{stage, temporary_table};
use crate::store::{StoreError, cohorts};

const NUMBERED: &str = "SELECT number, series_id, cohort_id FROM series JOIN arrived_key USING (series_key)";

/// The temporary table `numbered_series (number, series_id, cohort_id)`, with a row for each series that has arrived.
pub(super) struct NumberedSeries {
    /// The number of each record's series, in the order of the records.
    pub numbers: Vec<i64>,
}

fn values(key: i128, row: &TextRow) -> Vec<Value> {
    let cells = row.iter().map(|cell| cell.map_or(Value::Null, |text| Value::Text(text.to_owned())));
    [Value::HugeInt(key)].into_iter().chain(cells).collect()
}

/// Numbers the series of the spans' records, and stores those that are new.
pub(super) fn number(connection: &Connection, spans: &[BookedSpan]) -> Result<NumberedSeries, StoreError> {
    let mut by_key = HashMap::with_capacity(spans.len());
    let mut first_records = Vec::new();
    let mut numbers = Vec::new();
    for booked in spans {
        for (position, &series_key) in booked.series_keys.iter().enumerate() {
            numbers.push(*by_key.entry(series_key).or_insert_with(|| {
                first_records.push((booked, position));
                first_records.len() as i64 - 1
            }));
        }
    }
    stage(connection, "arrived_key (series_key HUGEINT, number BIGINT)", by_key)?;

    temporary_table(connection, "numbered_series", NUMBERED)?;
    let sql = "SELECT number FROM arrived_key ANTI JOIN numbered_series USING (number) ORDER BY number";
    let new = rows(connection, sql, |row| Ok(first_records[row.get::<_, usize>(0)?]))?;
    if !new.is_empty() {
        add(connection, &new)?;
        temporary_table(connection, "numbered_series", NUMBERED)?;
    }
    Ok(NumberedSeries { numbers })
}

/// Stores new series, and their workloads if those are new too. Each series is given as a span, and the position in it
/// of a record that belongs to the series.
fn add(connection: &Connection, series: &[(&BookedSpan, usize)]) -> Result<(), StoreError> {
    let mut workloads = HashMap::new();
    let mut series_rows = Vec::new();
    for &(BookedSpan { origin, span, series_keys }, position) in series {
        let collect_workload = |cells: &TextRow| {
            let key = keys::row_key(cells);
            workloads.entry(key).or_insert_with(|| values(key, cells));
            key.to_string()
        };
        let record = &span.records[position];
        let workload_key = record.holder.owner().map(|owner| keys::with_workload(origin, owner, collect_workload));
        let row = |cells: &TextRow| values(series_keys[position], cells);
        series_rows.push(keys::with_series(origin, span, record, workload_key.as_deref(), row));
    }

    let definition = "arrived_workload AS SELECT * EXCLUDE (workload_id) FROM workload LIMIT 0";
    stage(connection, definition, workloads.into_values().map(appender_params_from_iter))?;
    stage(
        connection,
        "arrived_series AS SELECT series_key, 0::HUGEINT AS workload_key,
                                  * EXCLUDE (series_id, workload_id, series_key, cohort_id) FROM series LIMIT 0",
        series_rows.into_iter().map(appender_params_from_iter),
    )?;
    connection.execute_batch(
        "INSERT INTO workload BY NAME FROM arrived_workload ANTI JOIN workload USING (workload_key) ORDER BY kind, id;
         INSERT INTO series BY NAME
             SELECT arrived_series.* EXCLUDE (workload_key), workload_id
             FROM arrived_series LEFT JOIN workload USING (workload_key)
             ORDER BY arrived_series.rowid",
    )?;
    cohorts::assign_all(connection)
}
