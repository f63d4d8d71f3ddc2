//! Keeps what batches say of their nodes: when each was heard, its latest report, and its findings.

use std::collections::HashMap;

use duckdb::Connection;
use gpuledger_model::finding::Finding;
use gpuledger_model::ids::GpuUuid;
use gpuledger_model::time::{DAY_MS, Timestamp};
use gpuledger_model::usage::span::Span;
use gpuledger_model::wire::report::NodeReport;
use gpuledger_model::wire::{Batch, Origin};

use super::Keys;
use crate::store::findings::merge_episodes;
use crate::store::staging::stage;
use crate::store::{StoreError, rows};

fn report(batch: &Batch) -> Option<&NodeReport> {
    batch.report.as_ref().ok()?.as_ref()
}

pub(super) fn store(connection: &Connection, batches: &[(&Batch, &Keys)], now: Timestamp) -> Result<(), StoreError> {
    let mut by_node: HashMap<(&str, &str), Vec<(&Batch, &Keys)>> = HashMap::new();
    for &(batch, keys) in batches {
        by_node.entry((&batch.origin.cluster, &batch.origin.node)).or_default().push((batch, keys));
    }
    let mut texts = HashMap::new();
    let nodes = by_node.iter().map(|(&(cluster, node), batches)| {
        let last_record = batches.iter().flat_map(|(batch, _)| &batch.spans).map(|span| span.end.0).max();
        let reports = batches.iter().filter_map(|(batch, keys)| Some((report(batch)?.at.0, keys.report.as_ref()?)));
        let (report_ms, kept) = reports.max_by_key(|own| own.0).unzip();
        texts.extend(kept.map(|(key, text)| (*key, &**text)));
        let simulated = batches.iter().any(|(batch, _)| batch.origin.simulated);
        (cluster, node, simulated, now.0, last_record.unwrap_or(0), report_ms, kept.map(|own| own.0))
    });
    stage(connection, "arrived_node AS SELECT * EXCLUDE (report) FROM node LIMIT 0", nodes)?;
    let sql = "SELECT DISTINCT report_key FROM arrived_node ANTI JOIN node USING (cluster, node, report_key)
               WHERE report_key IS NOT NULL";
    let changed = rows(connection, sql, |row| Ok(row.get::<_, i128>(0)?))?;
    stage(
        connection,
        "changed_report (report_key HUGEINT, report VARCHAR)",
        changed.iter().map(|key| (key, texts[key])),
    )?;
    // A batch that is sent again after a restore is older than the report in hand. One that is dated far
    // ahead came from a wrong clock, and must not hold its place against later ones. Newer usage with no
    // report, as from an exporter that was rolled back, leaves the old one saying nothing of the present.
    const IS_LATEST: &str = "(stored.report_ms IS NULL OR stored.report_ms > $1
                              OR coalesce(fresh.report_ms, fresh.last_record_ms - 1) >= stored.report_ms)";
    const HEARD: &str =
        "heard_ms = fresh.heard_ms, last_record_ms = greatest(stored.last_record_ms, fresh.last_record_ms)";
    let sql = format!(
        "MERGE INTO node AS stored USING (FROM arrived_node LEFT JOIN changed_report USING (report_key)) AS fresh USING (cluster, node)
         WHEN MATCHED AND {IS_LATEST} AND fresh.report_key = stored.report_key THEN
             UPDATE SET {HEARD}, simulated = fresh.simulated, report_ms = fresh.report_ms
         WHEN MATCHED AND {IS_LATEST} THEN
             UPDATE SET {HEARD}, simulated = fresh.simulated, report_ms = fresh.report_ms,
                        report = fresh.report, report_key = fresh.report_key
         WHEN MATCHED THEN UPDATE SET {HEARD}
         WHEN NOT MATCHED THEN INSERT BY NAME"
    );
    connection.execute(&sql, [now.0 + DAY_MS])?;
    let batches = Vec::from_iter(batches.iter().map(|own| own.0));
    store_devices(connection, &batches, now)?;

    let reports = batches.iter().filter_map(|batch| Some((&batch.origin, report(batch)?)));
    let episodes = reports.flat_map(|(origin, report)| {
        report.findings.iter().map(move |finding| (report.at, at_origin(finding, origin)))
    });
    merge_episodes(connection, true, episodes)?;
    // A report lists all that stands, so what the latest lacks is over, though its end never arrived.
    connection.execute_batch(
        "UPDATE finding SET end_ms = seen_ms FROM (FROM node SEMI JOIN arrived_node USING (cluster, node)) AS own
         WHERE by_node AND finding.cluster = own.cluster AND finding.node = own.node
           AND end_ms IS NULL AND seen_ms IS DISTINCT FROM own.report_ms",
    )?;
    Ok(())
}

/// A node speaks only for itself.
fn at_origin(finding: &Finding, origin: &Origin) -> Finding {
    let (cluster, node) = (Some(origin.cluster.clone()), Some(origin.node.clone()));
    Finding { cluster, node, simulated: origin.simulated, ..finding.clone() }
}

fn store_devices(connection: &Connection, batches: &[&Batch], now: Timestamp) -> Result<(), StoreError> {
    let mut latest: HashMap<&GpuUuid, (&Span, &Batch)> = HashMap::new();
    for (&batch, span) in batches.iter().flat_map(|batch| batch.spans.iter().map(move |span| (batch, span))) {
        let own = latest.entry(&span.device.uuid).or_insert((span, batch));
        *own = if span.end >= own.0.end { (span, batch) } else { *own };
    }
    let devices = latest.into_iter().map(|(uuid, (span, batch))| {
        let reported = report(batch).and_then(|report| report.devices.iter().find(|own| own.uuid == *uuid));
        (
            uuid.as_str(),
            &batch.origin.cluster,
            &batch.origin.node,
            span.end.0,
            reported.and_then(|own| own.facts.pci_address.as_ref()),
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

/// One address has one GPU. The last one there was replaced, or is the same under another id, as with vfio.
fn retire_displaced(connection: &Connection, now: Timestamp) -> Result<(), StoreError> {
    let sql = "CREATE TEMP TABLE displaced AS
               SELECT old.*, new.gpu_uuid AS successor, new.last_record_ms AS successor_ms
               FROM device_in_service AS old JOIN moved_device AS new USING (cluster, node, pci_address)
               WHERE new.gpu_uuid <> old.gpu_uuid AND new.last_record_ms > old.last_record_ms";
    if connection.query_row(sql, [], |row| row.get::<_, i64>(0))? == 0 {
        return Ok(());
    }
    // But two boards that were watched at the same time are in two nodes of one name.
    // The decision is dated no later than the successor's record, or a clock that is ahead would keep the old GPU retired.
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
