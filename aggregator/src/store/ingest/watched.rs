//! When each device was really watched, which is the time that no import may add to.

use std::collections::HashMap;

use duckdb::Connection;
use gpuledger_model::record::Holder;
use gpuledger_model::span::Span;
use gpuledger_model::wire::Origin;

use crate::store::StoreError;
use crate::store::staging::stage;

pub(super) fn extend(connection: &Connection, spans: &[(&Origin, Span)]) -> Result<(), StoreError> {
    let mut devices: HashMap<[&str; 3], Vec<(i64, i64)>> = HashMap::new();
    for (origin, span) in
        spans.iter().filter(|(_, span)| span.records.iter().any(|own| own.holder != Holder::Unobserved))
    {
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
    const NEARBY: &str =
        "EXISTS (FROM arrived_watch AS own WHERE own.gpu_uuid = watched.gpu_uuid AND watched.end_ms >= own.start_ms)";
    Ok(connection.execute_batch(&format!(
        "CREATE TEMP TABLE touching AS
             SELECT [cluster, node, gpu_uuid] AS place, start_ms, end_ms FROM (FROM arrived_watch UNION ALL FROM watched WHERE {NEARBY});
         DELETE FROM watched WHERE {NEARBY};
         INSERT INTO watched SELECT place[1], place[2], place[3], start_ms, end_ms FROM joined('touching')"
    ))?)
}
