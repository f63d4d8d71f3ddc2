-- What was used in a month, and by which workload? The other reports read the answer as `month_usage`.
--
-- Parameters
--   billing_period   the month, cut wherever a rate or a tenant rule starts or ends; whole_days_start_ms and
--                    whole_days_end_ms bound the whole UTC days inside each period
--
-- GPU time is in part-milliseconds: a device has 5,040,000 parts.

WITH
-- Whole days come from the daily rollup, and a period's ragged edges from the quarter-hourly one.
whole_days AS (
    SELECT start_ms AS period_start_ms,
           unnest(range(whole_days_start_ms, whole_days_end_ms, 86400000)) AS start_ms
    FROM billing_period
),
edge_quarters AS (
    SELECT start_ms AS period_start_ms,
           unnest(range(start_ms, whole_days_start_ms, 900000) || range(whole_days_end_ms, end_ms, 900000)) AS start_ms
    FROM billing_period
),
metered AS (
    SELECT period_start_ms, series_id,
           sum(held_part_ms) AS held_part_ms,
           sum(active_part_ms) AS active_part_ms,
           sum(energy_mj) AS energy_mj
    FROM (
        SELECT * FROM whole_days JOIN usage_day USING (start_ms)
        UNION ALL BY NAME
        SELECT * FROM edge_quarters JOIN usage_quarter USING (start_ms)
    )
    GROUP BY ALL
),
-- An imported job counts for as much of it as lies inside the period.
imported AS (
    SELECT period.start_ms AS period_start_ms, job.cluster, job.tenant AS imported_tenant, job.model,
           sum(job.parts::HUGEINT * (least(job.end_ms, period.end_ms) - greatest(job.start_ms, period.start_ms)))
               AS held_part_ms
    FROM imported_usage AS job
    JOIN billing_period AS period ON job.start_ms < period.end_ms AND job.end_ms > period.start_ms
    GROUP BY ALL
)

SELECT period_start_ms, cluster, node, workload_id, gpu_uuid, model, profile, slice_parts, sharing, state, simulated,
       held_part_ms, held_basis, active_part_ms, active_basis, energy_mj, energy_basis
FROM metered JOIN series USING (series_id)
UNION ALL BY NAME
SELECT *, 'held' AS state, 'imported' AS held_basis, '' AS profile, 5040000 AS slice_parts, false AS simulated
FROM imported
