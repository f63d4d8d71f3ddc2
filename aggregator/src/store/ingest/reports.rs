//! Keeps what batches say of their nodes: when each was heard, its latest report, and its findings.

use std::collections::HashMap;

use duckdb::Connection;
use gpuledger_model::finding::Finding;
use gpuledger_model::node::{NodeReport, passthrough_id};
use gpuledger_model::time::{DAY_MS, Timestamp};
use gpuledger_model::wire::{Batch, Origin};

use crate::store::StoreError;
use crate::store::findings::merge_episodes;
use crate::store::staging::stage;

fn report(batch: &Batch) -> Option<&NodeReport> {
    batch.report.as_ref().ok()?.as_ref()
}

pub(super) fn store(connection: &Connection, batches: &[&Batch], now: Timestamp) -> Result<(), StoreError> {
    let mut by_node: HashMap<(&str, &str), Vec<&Batch>> = HashMap::new();
    for &batch in batches {
        by_node.entry((&batch.origin.cluster, &batch.origin.node)).or_default().push(batch);
    }
    let nodes = by_node.iter().map(|(&(cluster, node), batches)| {
        let last_record = batches.iter().flat_map(|batch| &batch.spans).map(|span| span.end.0).max();
        let latest = batches.iter().filter_map(|batch| report(batch)).max_by_key(|report| report.at);
        let json = latest.map(|own| serde_json::json!(NodeReport { findings: Vec::new(), ..own.clone() }).to_string());
        let simulated = batches.iter().any(|batch| batch.origin.simulated);
        (cluster, node, simulated, now.0, last_record.unwrap_or(0), latest.map(|report| report.at.0), json)
    });
    stage(connection, "arrived_node AS FROM node LIMIT 0", nodes)?;
    // A batch that is sent again after a restore is older than the report in hand. One that is dated far
    // ahead came from a wrong clock, and must not hold its place against later ones.
    connection.execute(
        "MERGE INTO node AS stored USING arrived_node AS fresh USING (cluster, node)
         WHEN MATCHED AND (stored.report_ms IS NULL OR fresh.report_ms >= stored.report_ms OR stored.report_ms > ?) THEN
             UPDATE SET simulated = fresh.simulated, heard_ms = fresh.heard_ms, report_ms = fresh.report_ms,
                        report = fresh.report, last_record_ms = greatest(stored.last_record_ms, fresh.last_record_ms)
         WHEN MATCHED THEN
             UPDATE SET heard_ms = fresh.heard_ms, last_record_ms = greatest(stored.last_record_ms, fresh.last_record_ms)
         WHEN NOT MATCHED THEN INSERT",
        [now.0 + DAY_MS],
    )?;
    store_devices(connection, batches, now)?;

    let reports = batches.iter().filter_map(|batch| Some((&batch.origin, report(batch)?)));
    let episodes = reports.flat_map(|(origin, report)| {
        report.findings.iter().map(move |finding| (report.at, at_origin(finding, origin)))
    });
    merge_episodes(connection, true, episodes)?;
    // A report lists all that stands, so what the latest lacks is over, though its end never arrived.
    connection.execute_batch(
        "UPDATE finding SET end_ms = seen_ms FROM (FROM node SEMI JOIN arrived_node USING (cluster, node)) AS own
         WHERE by_node AND finding.cluster = own.cluster AND finding.node = own.node
           AND end_ms IS NULL AND seen_ms <> own.report_ms",
    )?;
    Ok(())
}

/// A node speaks only for itself.
fn at_origin(finding: &Finding, origin: &Origin) -> Finding {
    let (cluster, node) = (Some(origin.cluster.clone()), Some(origin.node.clone()));
    Finding { cluster, node, simulated: origin.simulated, ..finding.clone() }
}

fn store_devices(connection: &Connection, batches: &[&Batch], now: Timestamp) -> Result<(), StoreError> {
    let (mut latest, mut stand_ins): (HashMap<&str, (i64, &Origin)>, Vec<String>) = Default::default();
    for batch in batches {
        let origin = &batch.origin;
        for span in &batch.spans {
            let own = latest.entry(span.device.uuid.as_str()).or_insert((span.end.0, origin));
            *own = if span.end.0 >= own.0 { (span.end.0, origin) } else { *own };
        }
        for device in report(batch).iter().flat_map(|report| &report.devices) {
            let id = device.facts.pci_address.as_ref().map(|own| passthrough_id(&origin.cluster, &origin.node, own));
            stand_ins.extend(id.filter(|id| *id != device.uuid).map(|id| id.to_string()));
        }
    }
    let devices = latest.into_iter().map(|(uuid, (end_ms, origin))| (uuid, &origin.cluster, &origin.node, end_ms));
    stage(connection, "moved_device AS FROM device LIMIT 0", devices)?;
    connection.execute_batch(
        "MERGE INTO device AS stored USING moved_device AS fresh USING (gpu_uuid)
         WHEN MATCHED AND fresh.last_record_ms > stored.last_record_ms THEN UPDATE
         WHEN NOT MATCHED THEN INSERT",
    )?;
    // A GPU that was first met under vfio has now shown its UUID, and must not stay in the fleet twice.
    stage(connection, "stand_in (gpu_uuid VARCHAR)", stand_ins.into_iter().map(|id| [id]))?;
    connection.execute(
        "INSERT INTO retirement
         SELECT cluster, node, gpu_uuid, 0, greatest(?, last_record_ms), 'it is now known by its UUID'
         FROM device SEMI JOIN stand_in USING (gpu_uuid)
         WHERE NOT EXISTS (FROM retirement WHERE gpu_uuid = device.gpu_uuid AND decided_ms >= last_record_ms)",
        [now.0],
    )?;
    Ok(())
}
