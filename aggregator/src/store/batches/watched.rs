//! The table `watched`, which says when an exporter really observed each device. No import may add usage in that time.

use std::collections::HashMap;
use std::ops::Range;

use duckdb::Connection;
use gpuledger_model::usage::record::Holder;

use super::BookedSpan;
use crate::store::StoreError;
use crate::store::staging::stage;

/// Adds the spans in which the device was not wholly unobserved.
pub(super) fn extend(connection: &Connection, spans: &[BookedSpan]) -> Result<(), StoreError> {
    let is_observed =
        |booked: &&BookedSpan| booked.span.records.iter().any(|record| record.holder != Holder::Unobserved);
    let mut observed: Vec<&BookedSpan> = spans.iter().filter(is_observed).collect();
    observed.sort_by_cached_key(|booked| booked.span.start);

    let mut devices: HashMap<[&str; 3], Vec<Range<i64>>> = HashMap::with_capacity(observed.len());
    for BookedSpan { origin, span, .. } in observed {
        let stretches = devices.entry([&origin.cluster, &origin.node, span.device.uuid.as_str()]).or_default();
        match stretches.last_mut() {
            Some(last) if last.end == span.start.0 => last.end = span.end.0,
            _ => stretches.push(span.start.0..span.end.0),
        }
    }

    let rows = devices.iter().flat_map(|(&[cluster, node, gpu], stretches)| {
        stretches.iter().map(move |stretch| (cluster, node, gpu, stretch.start, stretch.end))
    });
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
