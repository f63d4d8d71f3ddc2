//! When each device was really watched, which is the time that no import may add to.

use std::collections::HashMap;

use duckdb::Connection;
use gpuledger_model::usage::record::Holder;

use super::Booked;
use crate::store::StoreError;
use crate::store::staging::stage;

pub(super) fn extend(connection: &Connection, spans: &[Booked]) -> Result<(), StoreError> {
    let mut seen =
        Vec::from_iter(spans.iter().filter(|own| own.span.records.iter().any(|own| own.holder != Holder::Unobserved)));
    seen.sort_by_cached_key(|own| own.span.start);
    let mut devices: HashMap<[&str; 3], Vec<(i64, i64)>> = HashMap::with_capacity(seen.len());
    for Booked { origin, span, .. } in seen {
        let own = devices.entry([&origin.cluster, &origin.node, span.device.uuid.as_str()]).or_default();
        match own.last_mut().filter(|last| last.1 == span.start.0) {
            Some(last) => last.1 = span.end.0,
            None => own.push((span.start.0, span.end.0)),
        }
    }
    let rows = devices
        .iter()
        .flat_map(|(&[cluster, node, gpu], own)| own.iter().map(move |&(start, end)| (cluster, node, gpu, start, end)));
    stage(connection, "arrived_watch AS FROM watched LIMIT 0", rows)?;
    // No moment is booked twice, so none of these overlaps a stored stretch. Stretches that only touch do no harm.
    Ok(connection.execute_batch(
        "MERGE INTO watched AS stored USING arrived_watch AS fresh
         ON stored.end_ms = fresh.start_ms AND stored.gpu_uuid = fresh.gpu_uuid
            AND stored.node = fresh.node AND stored.cluster = fresh.cluster
         WHEN MATCHED THEN UPDATE SET end_ms = fresh.end_ms
         WHEN NOT MATCHED THEN INSERT",
    )?)
}
