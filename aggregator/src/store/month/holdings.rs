//! Sums the selected detail by workload and device, and finds when each was held.

use std::collections::HashMap;
use std::ops::Range;

use duckdb::{Connection, OptionalExt};
use gpuledger_model::time::Timestamp;

use super::detail::SelectedDetail;
use super::stage_unmetered;
use crate::store::StoreError;
use crate::store::sql::{rows, visit_rows};
use crate::store::staging::temporary_table;

const LINE_INTERVALS: &str = include_str!("../../../../queries/steps/line_intervals.sql");

/// The largest holdings in the selected detail, and a summary of the rest.
pub(crate) struct Holdings {
    /// How many there are, the omitted ones included.
    pub count: u64,
    pub largest: Vec<HoldingRow>,
    pub omitted: Option<HoldingSums>,
}

/// What one workload held of one device.
pub(crate) struct HoldingRow {
    pub workload: String,
    pub workload_kind: String,
    pub workload_id: String,
    pub cluster: String,
    pub node: Option<String>,
    pub gpu_uuid: Option<String>,
    pub bases: Vec<String>,
    pub sums: HoldingSums,
    pub intervals: Vec<Range<Timestamp>>,
}

/// The time and the cost of one holding or of several.
pub(crate) struct HoldingSums {
    pub held_part_ms: i128,
    pub cost_minor_units: Option<i128>,
}

impl SelectedDetail<'_> {
    /// Returns at most `limit` holdings, the largest first.
    pub fn holdings(&self, limit: u32) -> Result<Holdings, StoreError> {
        let connection = self.connection;
        temporary_table(
        connection,
        "holding",
        "SELECT row_number() OVER (ORDER BY abs(held_part_ms) DESC, workload, workload_id, node, gpu_uuid) AS place, *
         FROM (SELECT workload, workload_kind, workload_id, cluster, node, gpu_uuid, sum(held_part_ms) AS held_part_ms,
                      string_agg(DISTINCT basis, ' ' ORDER BY basis) AS bases, sum(cost_minor_units) AS cost
               FROM selected_detail WHERE workload IS NOT NULL GROUP BY ALL)",
    )?;
        let count = connection.query_row("SELECT count(*) FROM holding", [], |row| row.get(0))?;

        let sql = "SELECT sum(held_part_ms), sum(cost) FROM holding WHERE place > ? HAVING count(*) > 0";
        let omitted = connection
            .query_row(sql, [limit], |row| Ok(HoldingSums { held_part_ms: row.get(0)?, cost_minor_units: row.get(1)? }))
            .optional()?;
        connection.execute("DELETE FROM holding WHERE place > ?", [limit])?;

        let mut intervals = intervals(connection)?;
        let largest = rows(connection, "FROM holding ORDER BY place", |row| {
            let non_empty = |column: &str| row.get::<_, String>(column).map(|text| (!text.is_empty()).then_some(text));
            Ok(HoldingRow {
                workload: row.get("workload")?,
                workload_kind: row.get("workload_kind")?,
                workload_id: row.get("workload_id")?,
                cluster: row.get("cluster")?,
                node: non_empty("node")?,
                gpu_uuid: non_empty("gpu_uuid")?,
                bases: row.get::<_, String>("bases")?.split(' ').map(str::to_owned).collect(),
                sums: HoldingSums { held_part_ms: row.get("held_part_ms")?, cost_minor_units: row.get("cost")? },
                intervals: intervals.remove(&row.get("place")?).unwrap_or_default(),
            })
        })?;
        Ok(Holdings { count, largest, omitted })
    }
}

/// Returns the intervals of each row of `holding`, by its place.
fn intervals(connection: &Connection) -> Result<HashMap<i64, Vec<Range<Timestamp>>>, StoreError> {
    temporary_table(
        connection,
        "wanted",
        "SELECT DISTINCT place, cluster, workload_kind, workload_id, node, gpu_uuid, model, profile, sharing, basis, from_ms, until_ms
         FROM selected_detail JOIN holding USING (cluster, workload_kind, workload_id, workload, node, gpu_uuid)",
    )?;
    stage_unmetered(
        connection,
        "start_ms < (SELECT max(until_ms) FROM wanted) AND end_ms > (SELECT min(from_ms) FROM wanted)",
    )?;
    let mut by_place: HashMap<i64, Vec<Range<Timestamp>>> = HashMap::new();
    visit_rows(connection, LINE_INTERVALS, |row| {
        by_place.entry(row.get(0)?).or_default().push(Timestamp(row.get(1)?)..Timestamp(row.get(2)?));
        Ok(())
    })?;
    Ok(by_place)
}
