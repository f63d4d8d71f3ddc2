//! What an import's new rows lose to metered time, and what they may still repeat.

use duckdb::Connection;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use super::apply::count;
use crate::billing::gpu_hours;
use crate::store::gather::stage_unmetered;
use crate::store::{StoreError, rows};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clipped {
    /// What the new rows come to, less what is clipped.
    pub counted_gpu_hours: Decimal,
    /// The GPU-hours that each node had metered, the most first.
    pub nodes: Vec<(String, Decimal)>,
    /// Rows from metered times that name no node.
    pub without_node: usize,
    /// Rows of a node that was metered at the time under another cluster's name.
    pub other_cluster: usize,
    /// Rows of a node and time that an import from another sort of source has usage for.
    pub other_source: usize,
}

pub(super) fn of(connection: &Connection, import_id: i64) -> Result<Clipped, StoreError> {
    stage_unmetered(connection, &format!("import_id = {import_id}"))?;
    let by_node = |table: &str| {
        format!("(SELECT node, sum(parts::HUGEINT * (end_ms - start_ms)) AS part_ms FROM {table} GROUP BY node)")
    };
    let sql = format!(
        "SELECT node, own.part_ms - coalesce(kept.part_ms, 0) AS lost, coalesce(kept.part_ms, 0)
         FROM {} AS own LEFT JOIN {} AS kept USING (node) ORDER BY lost DESC, node",
        by_node("job"),
        by_node("unmetered")
    );
    let nodes =
        rows(connection, &sql, |row| Ok((row.get::<_, String>(0)?, row.get::<_, i128>(1)?, row.get::<_, i128>(2)?)))?;
    let meets = |others: &str, condition: &str| {
        let rows = format!(
            "unmetered AS own SEMI JOIN {others} AS other
             ON other.start_ms < own.end_ms AND other.end_ms > own.start_ms AND {condition}"
        );
        count(connection, &rows)
    };
    const SAME_NODE: &str = "lower(split_part(own.node, '.', 1)) = lower(split_part(other.node, '.', 1))";
    let other_imports = format!(
        "(FROM imported_usage WHERE import_id <> {import_id} AND node <> '' AND kind NOT IN (SELECT kind FROM job))"
    );
    Ok(Clipped {
        counted_gpu_hours: gpu_hours(nodes.iter().map(|own| own.2).sum()),
        nodes: nodes.into_iter().filter(|own| own.1 > 0).map(|(node, lost, _)| (node, gpu_hours(lost))).collect(),
        without_node: meets(
            "(SELECT min(start_ms) AS start_ms, max(end_ms) AS end_ms FROM watched)",
            "own.node = '' AND own.gpu_uuid = ''",
        )?,
        other_cluster: meets("watched", &format!("{SAME_NODE} AND own.cluster NOT IN ('', other.cluster)"))?,
        other_source: meets(&other_imports, SAME_NODE)?,
    })
}
