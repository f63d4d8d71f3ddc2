//! Stores what batches say about their nodes: when each node was heard from, its latest report, and its findings.

use std::collections::HashMap;

use duckdb::Connection;
use gpuledger_model::finding::Finding;
use gpuledger_model::time::{DAY_MS, Timestamp};
use gpuledger_model::wire::{Batch, Origin};

use super::{RowKeys, devices, report};
use crate::store::findings::{RaisedBy, merge_episodes};
use crate::store::sql::rows;
use crate::store::staging::stage;
use crate::store::{StoreError, Transaction};

/// The condition that the arriving report replaces the stored one. `$1` is the latest time that a report can plausibly
/// have.
///
/// A batch that is sent again after a restore is older than the stored report. A stored report that is dated far ahead
/// came from a wrong clock, and must not block later ones. Newer usage that has no report, as from an exporter that was
/// rolled back, shows that the stored report is out of date.
const IS_LATEST: &str = "(stored.report_ms IS NULL OR stored.report_ms > $1
                          OR coalesce(fresh.report_ms, fresh.last_record_ms - 1) >= stored.report_ms)";
const HEARD: &str = "heard_ms = fresh.heard_ms, last_record_ms = greatest(stored.last_record_ms, fresh.last_record_ms)";

/// The temporary table `arrived_node`: the nodes whose batches are being committed.
struct ArrivedNodes<'t> {
    connection: &'t Connection,
}

impl Transaction<'_> {
    /// Updates the nodes, the devices and the findings from the batches.
    pub fn save_reports(self, batches: &[(&Batch, &RowKeys)], now: Timestamp) -> Result<(), StoreError> {
        let nodes = save_nodes(self.connection, batches, now)?;
        let batches = batches.iter().map(|&(batch, _)| batch);
        devices::save(self.connection, batches.clone(), now)?;
        nodes.save_findings(batches)
    }
}

fn save_nodes<'t>(
    connection: &'t Connection,
    batches: &[(&Batch, &RowKeys)],
    now: Timestamp,
) -> Result<ArrivedNodes<'t>, StoreError> {
    let mut by_node: HashMap<(&str, &str), Vec<(&Batch, &RowKeys)>> = HashMap::new();
    for &(batch, keys) in batches {
        by_node.entry((&batch.origin.cluster, &batch.origin.node)).or_default().push((batch, keys));
    }

    let mut texts = HashMap::new();
    let nodes = by_node.iter().map(|(&(cluster, node), batches)| {
        let last_record = batches.iter().flat_map(|(batch, _)| &batch.spans).map(|span| span.end.0).max();
        let reports = batches.iter().filter_map(|(batch, keys)| Some((report(batch)?.at.0, keys.report.as_ref()?)));
        let (report_ms, latest) = reports.max_by_key(|&(report_ms, _)| report_ms).unzip();
        if let Some(text) = latest {
            texts.insert(text.key, &*text.json);
        }
        let simulated = batches.iter().any(|(batch, _)| batch.origin.simulated);
        (cluster, node, simulated, now.0, last_record.unwrap_or(0), report_ms, latest.map(|text| text.key))
    });
    stage(connection, "arrived_node AS SELECT * EXCLUDE (report) FROM node LIMIT 0", nodes)?;

    // A report's text is long, so it is staged only if it has changed.
    let sql = "SELECT DISTINCT report_key FROM arrived_node ANTI JOIN node USING (cluster, node, report_key)
               WHERE report_key IS NOT NULL";
    let changed = rows(connection, sql, |row| Ok(row.get::<_, i128>(0)?))?;
    stage(
        connection,
        "changed_report (report_key HUGEINT, report VARCHAR)",
        changed.iter().map(|key| (key, texts[key])),
    )?;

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
    Ok(ArrivedNodes { connection })
}

impl ArrivedNodes<'_> {
    fn save_findings<'a>(self, batches: impl Iterator<Item = &'a Batch>) -> Result<(), StoreError> {
        let reports = batches.filter_map(|batch| Some((&batch.origin, report(batch)?)));
        let episodes = reports.flat_map(|(origin, report)| {
            report.findings.iter().map(move |finding| (report.at, at_origin(finding, origin)))
        });
        merge_episodes(self.connection, RaisedBy::Node, episodes)?;

        // A report lists every open finding. One that the latest report lacks is over, even if its end never arrived.
        self.connection.execute_batch(
        "UPDATE finding SET end_ms = seen_ms FROM (FROM node SEMI JOIN arrived_node USING (cluster, node)) AS sender
         WHERE by_node AND finding.cluster = sender.cluster AND finding.node = sender.node
           AND end_ms IS NULL AND seen_ms IS DISTINCT FROM sender.report_ms",
    )?;
        Ok(())
    }
}

/// Puts the batch's origin on a finding, since a node may report only about itself.
fn at_origin(finding: &Finding, origin: &Origin) -> Finding {
    Finding {
        cluster: Some(origin.cluster.clone()),
        node: Some(origin.node.clone()),
        simulated: origin.simulated,
        ..finding.clone()
    }
}
