//! Finds each record's series, and adds the series and workloads that the ledger lacks.

use std::collections::HashMap;

use duckdb::types::Value;
use duckdb::{Connection, appender_params_from_iter};

use super::Booked;
use super::keys::{self, Cells};
use crate::store::staging::{stage, temporary_table};
use crate::store::{StoreError, cohorts, rows};

fn values(key: i128, cells: &Cells) -> Vec<Value> {
    let cells = cells.iter().map(|own| own.map_or(Value::Null, |text| Value::Text(text.to_owned())));
    [Value::HugeInt(key)].into_iter().chain(cells).collect()
}

/// Gives each record the number of its series, and makes `numbered_series (number, series_id, cohort_id)`.
pub(super) fn number(connection: &Connection, spans: &[Booked]) -> Result<Vec<i64>, StoreError> {
    let (mut by_key, mut firsts, mut numbers) = (HashMap::with_capacity(spans.len()), Vec::new(), Vec::new());
    for booked in spans {
        for (position, &series_key) in booked.series_keys.iter().enumerate() {
            numbers.push(*by_key.entry(series_key).or_insert_with(|| {
                firsts.push((booked, position));
                firsts.len() as i64 - 1
            }));
        }
    }
    stage(connection, "arrived_key (series_key HUGEINT, number BIGINT)", by_key)?;

    const NUMBERED: &str = "SELECT number, series_id, cohort_id FROM series JOIN arrived_key USING (series_key)";
    temporary_table(connection, "numbered_series", NUMBERED)?;
    let sql = "SELECT number FROM arrived_key ANTI JOIN numbered_series USING (number) ORDER BY number";
    let new = rows(connection, sql, |row| Ok(firsts[row.get::<_, usize>(0)?]))?;
    if !new.is_empty() {
        add(connection, &new)?;
        temporary_table(connection, "numbered_series", NUMBERED)?;
    }
    Ok(numbers)
}

/// Each is given by a span, and the position of a record in it.
fn add(connection: &Connection, series: &[(&Booked, usize)]) -> Result<(), StoreError> {
    let (mut workloads, mut series_rows) = (HashMap::new(), Vec::new());
    for &(Booked { origin, span, series_keys }, position) in series {
        let note = |cells: &Cells| {
            let own = keys::of(cells);
            workloads.entry(own).or_insert_with(|| values(own, cells));
            own.to_string()
        };
        let record = &span.records[position];
        let workload_key = record.holder.owner().map(|owner| keys::with_workload(origin, owner, note));
        let row = |cells: &Cells| values(series_keys[position], cells);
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
    cohorts::join(connection)
}
