//! Imported rows that may repeat metered time and cannot be clipped. They refuse an import, and also a close, since a
//! node may deliver its time after the import.

use std::ops::Range;

use duckdb::Connection;
use gpuledger_model::text::in_words;
use gpuledger_model::time::Timestamp;

use crate::store::gather::overlaps;
use crate::store::{StoreError, count, rows};

const MAX_EXAMPLES: usize = 3;

/// The rows of `candidates` that lie over metered time, each with the `cause` that keeps it from being clipped.
fn unclippable(candidates: &str) -> String {
    format!(
        "WITH
         candidate AS ({candidates}),
         by_cluster AS (SELECT cluster AS place, start_ms, end_ms FROM watched),
         cluster_time AS (FROM joined('by_cluster'))
         SELECT *, 'names no single node' AS cause FROM candidate
         WHERE gpu_uuid = '' AND (node = '' OR regexp_matches(node, '[,\\[]')) AND parts > 0
           AND EXISTS (FROM cluster_time
                       WHERE cluster_time.start_ms < candidate.end_ms AND cluster_time.end_ms > candidate.start_ms
                         AND (candidate.cluster IN ('', place) OR place = 'default'))
         UNION ALL
         -- Slurm and the exporter may call one cluster by two names. Two clusters that are both metered are two.
         SELECT *, 'has a node that was metered in a cluster of another name' FROM candidate
         WHERE gpu_uuid = '' AND node <> '' AND cluster <> '' AND cluster NOT IN (SELECT cluster FROM watched)
           AND EXISTS (FROM watched
                       WHERE lower(split_part(candidate.node, '.', 1)) = lower(split_part(watched.node, '.', 1))
                         AND watched.cluster <> 'default'
                         AND watched.start_ms < candidate.end_ms AND watched.end_ms > candidate.start_ms)"
    )
}

/// Looks at the new jobs of `file_row`.
pub(super) fn refuse_unclippable(connection: &Connection) -> Result<(), StoreError> {
    let metered_meanwhile =
        "watched WHERE start_ms < (SELECT max(end_ms) FROM file_row) AND end_ms > (SELECT min(start_ms) FROM file_row)";
    if count(connection, metered_meanwhile)? == 0 {
        return Ok(());
    }
    let candidates = "FROM file_row SEMI JOIN (FROM file_job WHERE NOT known AND job NOT IN (SELECT job FROM new_replacement)) USING (line)
                      WHERE start_ms < end_ms";
    let sql = format!(
        "SELECT line, min(cause), count(*) OVER () FROM ({}) GROUP BY line ORDER BY line LIMIT {MAX_EXAMPLES}",
        unclippable(candidates)
    );
    let faults: Vec<(i64, String, usize)> = rows(connection, &sql, |row| Ok(row.try_into()?))?;
    let Some(&(_, _, jobs)) = faults.first() else { return Ok(()) };
    let examples: String = faults.iter().map(|(line, cause, _)| format!("  line {line} {cause}\n")).collect();
    let clusters = rows(connection, "SELECT DISTINCT cluster FROM watched ORDER BY ALL", |row| {
        Ok(format!("{:?}", row.get::<_, String>(0)?))
    })?;
    Err(StoreError::Refused(format!(
        "some of its jobs may have been metered already, and cannot be clipped.\n\n\
         Jobs from a time in which GPUs were metered ({jobs}):\n{examples}\n\
         Import it again with one of these.\n  \
         --map node=COLUMN   The file names each job's nodes.\n  \
         --set cluster=NAME  The jobs are of that cluster. The metered ones are {}.\n  \
         --unmetered         No exporter meters these jobs' GPUs, so they are billed in full.",
        in_words(clusters)
    )))
}

pub(in crate::store) fn objection_to_close(
    connection: &Connection,
    during: &Range<Timestamp>,
) -> Result<Option<String>, StoreError> {
    let candidates = format!(
        "SELECT * REPLACE (greatest(start_ms, {}) AS start_ms, least(end_ms, {}) AS end_ms)
         FROM imported_usage ANTI JOIN (FROM import_run WHERE unmetered) USING (import_id) WHERE {}",
        during.start.0,
        during.end.0,
        overlaps(during)
    );
    let sql = format!("SELECT DISTINCT import_id FROM ({}) ORDER BY ALL", unclippable(&candidates));
    let imports = rows(connection, &sql, |row| Ok(row.get::<_, i64>(0)?.to_string()))?;
    Ok((!imports.is_empty()).then(|| {
        format!(
            "Import {} has jobs that may have been metered too, and that cannot be clipped. Import the file again with \
             its nodes and its cluster, or with --unmetered if no exporter meters its GPUs; or undo it.",
            in_words(imports)
        )
    }))
}
