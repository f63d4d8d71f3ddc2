//! Finds each record's series, and adds the series and workloads that the ledger lacks.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use duckdb::types::Value;
use duckdb::{Connection, appender_params_from_iter};
use gpuledger_model::ids::Digest;
use gpuledger_model::record::{Holder, Owner, Record};
use gpuledger_model::span::Span;
use gpuledger_model::wire::Origin;

use super::key;
use crate::store::staging::{stage, temporary_table};
use crate::store::{StoreError, cohorts, rows, unreadable};

pub(super) type Placed<'a> = (&'a Origin, &'a Span, &'a Record);

/// A row's columns as text, which DuckDB casts.
type Cells<'a> = [Option<&'a str>];

/// Ledgers keep these keys, so the recipe is fixed.
fn key_of(cells: &Cells) -> Result<i128, StoreError> {
    let mut json = Vec::with_capacity(512);
    serde_json::to_writer(&mut json, cells).map_err(unreadable)?;
    Ok(key(Digest::of(&json)))
}

fn values(key: i128, cells: &Cells) -> Vec<Value> {
    let cells = cells.iter().map(|own| own.map_or(Value::Null, |text| Value::Text(text.to_owned())));
    [Value::HugeInt(key)].into_iter().chain(cells).collect()
}

fn with_workload<T>(
    origin: &Origin,
    owner: &Owner,
    work: impl FnOnce(&Cells) -> Result<T, StoreError>,
) -> Result<T, StoreError> {
    let attributes = serde_json::to_string(&owner.workload.attributes).map_err(unreadable)?;
    let tenant = owner.tenant.as_ref();
    work(&[
        Some(&origin.cluster),
        Some(owner.workload.kind.into()),
        Some(&owner.workload.id),
        Some(&attributes),
        tenant.map(|tenant| tenant.name.as_str()),
        tenant.map(|tenant| tenant.source.into()),
    ])
}

fn with_series<T>((origin, span, record): Placed, workload_key: Option<&str>, work: impl FnOnce(&Cells) -> T) -> T {
    let parts = record.slice.weight.0.to_string();
    let [active, sm, tensor, dram, energy, memory] = record.figures.bases().map(|basis| basis.map(Into::into));
    work(&[
        workload_key,
        Some(&origin.cluster),
        Some(&origin.node),
        Some(if origin.simulated { "true" } else { "false" }),
        Some(span.device.uuid.as_str()),
        Some(&span.device.model),
        Some(&record.slice.id),
        Some(&record.slice.profile),
        Some(&parts),
        Some(record.holder.state()),
        record.holder.sharing().map(Into::into),
        Some(record.held.basis.into()),
        active,
        sm,
        tensor,
        dram,
        energy,
        memory,
    ])
}

/// Gives each record the number of its series, and makes `numbered_series (number, series_id, cohort_id)`.
pub(super) fn number(connection: &Connection, records: &[Placed]) -> Result<Vec<i64>, StoreError> {
    // The records of a batch share their workload, whose attributes may be long.
    let mut workloads: HashMap<(*const Owner, &str), String> = HashMap::new();
    let (mut by_key, mut firsts, mut numbers) = (HashMap::new(), Vec::new(), Vec::with_capacity(records.len()));
    for &placed @ (origin, _, record) in records {
        let workload_key = match &record.holder {
            Holder::Workload(owner, _) => Some(match workloads.entry((Arc::as_ptr(owner), &origin.cluster)) {
                Entry::Occupied(known) => known.into_mut().as_str(),
                Entry::Vacant(new) => new.insert(with_workload(origin, owner, key_of)?.to_string()),
            }),
            _ => None,
        };
        let series_key = with_series(placed, workload_key, key_of)?;
        numbers.push(*by_key.entry(series_key).or_insert_with(|| {
            firsts.push((series_key, placed));
            firsts.len() as i64 - 1
        }));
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

fn add(connection: &Connection, series: &[(i128, Placed)]) -> Result<(), StoreError> {
    let (mut workloads, mut series_rows) = (HashMap::new(), Vec::new());
    for &(series_key, placed @ (origin, _, record)) in series {
        let note = |cells: &Cells| {
            let own = key_of(cells)?;
            workloads.entry(own).or_insert_with(|| values(own, cells));
            Ok(own.to_string())
        };
        let workload_key = record.holder.owner().map(|owner| with_workload(origin, owner, note)).transpose()?;
        series_rows.push(with_series(placed, workload_key.as_deref(), |cells| values(series_key, cells)));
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
