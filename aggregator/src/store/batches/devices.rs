//! The table `device`, which says where each GPU was last metered.

use std::collections::HashMap;

use duckdb::Connection;
use gpuledger_model::ids::GpuUuid;
use gpuledger_model::time::Timestamp;
use gpuledger_model::usage::span::Span;
use gpuledger_model::wire::Batch;

use super::report;
use crate::store::StoreError;
use crate::store::staging::stage;

/// Updates each device from its latest span in `batches`.
pub(super) fn save<'a>(
    connection: &Connection,
    batches: impl Iterator<Item = &'a Batch>,
    now: Timestamp,
) -> Result<(), StoreError> {
    let mut latest: HashMap<&GpuUuid, (&Span, &Batch)> = HashMap::new();
    for batch in batches {
        for span in &batch.spans {
            let (latest_span, latest_batch) = latest.entry(&span.device.uuid).or_insert((span, batch));
            if span.end >= latest_span.end {
                *latest_span = span;
                *latest_batch = batch;
            }
        }
    }

    let devices = latest.into_iter().map(|(uuid, (span, batch))| {
        let reported = report(batch).and_then(|report| report.devices.iter().find(|device| device.uuid == *uuid));
        (
            uuid.as_str(),
            &batch.origin.cluster,
            &batch.origin.node,
            span.end.0,
            reported.and_then(|device| device.facts.pci_address.as_ref()),
            &*span.device.model,
            batch.origin.simulated,
        )
    });
    stage(connection, "moved_device AS FROM device LIMIT 0", devices)?;
    connection.execute_batch(
        "MERGE INTO device AS stored USING moved_device AS fresh USING (gpu_uuid)
         WHEN MATCHED AND fresh.last_record_ms > stored.last_record_ms
              AND (fresh.cluster, fresh.node, fresh.pci_address, fresh.model, fresh.simulated)
                  IS DISTINCT FROM (stored.cluster, stored.node, stored.pci_address, stored.model, stored.simulated) THEN UPDATE
         WHEN MATCHED AND fresh.last_record_ms > stored.last_record_ms THEN UPDATE SET last_record_ms = fresh.last_record_ms
         WHEN NOT MATCHED THEN INSERT",
    )?;
    retire_displaced(connection, now)
}

/// Retires each GPU whose PCI address a row of `moved_device` has taken. Either it was replaced, or it is the same board
/// under another id, as with vfio.
fn retire_displaced(connection: &Connection, now: Timestamp) -> Result<(), StoreError> {
    let sql = "CREATE TEMP TABLE displaced AS
               SELECT old.*, new.gpu_uuid AS successor, new.last_record_ms AS successor_ms
               FROM device_in_service AS old JOIN moved_device AS new USING (cluster, node, pci_address)
               WHERE new.gpu_uuid <> old.gpu_uuid AND new.last_record_ms > old.last_record_ms";
    if connection.query_row(sql, [], |row| row.get::<_, i64>(0))? == 0 {
        return Ok(());
    }
    // Two boards that were watched at the same time are in two nodes of one name, so neither is retired. The decision is
    // dated no later than the successor's record, or else a clock that is ahead would keep the old GPU retired.
    connection.execute(
        "INSERT INTO retirement
         SELECT cluster, node, old.gpu_uuid, min(booked.start_ms), greatest(least(?, max(successor_ms)), last_record_ms),
                'another GPU has its address'
         FROM displaced AS old
         JOIN booked ON booked.gpu_uuid = successor AND booked.end_ms > last_record_ms
         WHERE NOT (successor LIKE 'GPU-%' AND old.gpu_uuid LIKE 'GPU-%' AND EXISTS (
               FROM watched AS one JOIN watched AS other USING (cluster, node)
               WHERE one.gpu_uuid = old.gpu_uuid AND other.gpu_uuid = successor
                 AND one.start_ms < other.end_ms AND other.start_ms < one.end_ms))
         GROUP BY cluster, node, old.gpu_uuid, last_record_ms",
        [now.0],
    )?;
    Ok(())
}
