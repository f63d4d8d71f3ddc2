-- When did the workloads of a line hold their devices? This step reads the records as they stand now.
--
-- Parameters
--   wanted      rows of a line's detail, numbered by workload and device as `place`
--   unmetered   the answer of unmetered.sql

WITH
-- Where old records have been dropped, each quarter of an hour in which anything was held counts as held in full.
record AS (
    SELECT series_id, start_ms, end_ms FROM usage WHERE start_ms >= (FROM aged)
    UNION ALL
    SELECT series_id, start_ms, start_ms + 900000 FROM usage_quarter WHERE start_ms < (FROM aged)
),
metered AS (
    SELECT place, record.start_ms, record.end_ms
    FROM wanted
    JOIN workload ON (workload.cluster, workload.kind, workload.id) = (wanted.cluster, workload_kind, wanted.workload_id)
    JOIN series ON series.workload_id = workload.workload_id
               AND (series.node, series.gpu_uuid, series.profile, series.sharing, held_basis)
                   = (wanted.node, wanted.gpu_uuid, coalesce(wanted.profile, ''), wanted.sharing, basis)
    JOIN record ON record.series_id = series.series_id AND record.start_ms >= from_ms AND record.start_ms < until_ms
),
imported AS (
    SELECT place, greatest(start_ms, from_ms), least(end_ms, until_ms)
    FROM wanted
    JOIN unmetered AS job
      ON (job.cluster, job.kind, job_id, job.node, job.gpu_uuid, job.model, job.profile)
         = (wanted.cluster, workload_kind, workload_id, wanted.node, wanted.gpu_uuid, wanted.model, coalesce(wanted.profile, ''))
    WHERE basis = 'imported' AND start_ms < until_ms AND end_ms > from_ms
),
held AS (
    FROM metered UNION ALL FROM imported
)

FROM joined('held') ORDER BY ALL
