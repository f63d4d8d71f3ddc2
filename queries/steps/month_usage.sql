-- What was used in a month, and by which workload? The other steps read the answer as `month_usage`.
--
-- Parameters
--   current_period   the month or some of its days, cut wherever a rate, a reservation or a tenant rule starts or ends;
--                    whole_days_start_ms and whole_days_end_ms bound the whole UTC days that may be read from the daily rollup
--   chosen_...       the rollups and their series: those of single workloads, or of cohorts if those are enough
--   unmetered        the answer of unmetered.sql
--
-- GPU time is in part-milliseconds: a device has 5,040,000 parts.

WITH
-- Whole days come from the daily rollup, and the rest of a period from the quarter-hourly one.
whole_days AS (
    SELECT start_ms AS period_start_ms, rules_from_ms,
           unnest(range(whole_days_start_ms, whole_days_end_ms, 86400000)) AS start_ms
    FROM current_period
),
edge_quarters AS (
    SELECT start_ms AS period_start_ms, rules_from_ms,
           unnest(range(start_ms, whole_days_start_ms, 900000) || range(whole_days_end_ms, end_ms, 900000)) AS start_ms
    FROM current_period
),
metered AS (
    SELECT period_start_ms, rules_from_ms, series_id,
           sum(held_part_ms) AS held_part_ms,
           sum(active_part_ms) AS active_part_ms,
           -- If a rate bills this figure, no whole days are read, so the larger is taken in each quarter of an hour.
           sum(greatest(held_part_ms, active_part_ms)) AS larger_part_ms,
           sum(sm_active_part_ms) AS sm_active_part_ms,
           sum(tensor_active_part_ms) AS tensor_active_part_ms,
           sum(energy_mj) AS energy_mj,
           sum(memory_kib_ms) AS memory_kib_ms,
           max(memory_peak_bytes) AS memory_peak_bytes
    FROM (
        SELECT * FROM whole_days JOIN chosen_day USING (start_ms)
        UNION ALL BY NAME
        SELECT * FROM edge_quarters JOIN chosen_quarter USING (start_ms)
    )
    GROUP BY ALL
),
-- An imported job counts for as much of it as lies inside the period.
imported AS (
    SELECT period.start_ms AS period_start_ms, rules_from_ms,
           job.* REPLACE (greatest(job.start_ms, period.start_ms) AS start_ms, least(job.end_ms, period.end_ms) AS end_ms)
    FROM unmetered AS job
    JOIN current_period AS period ON job.start_ms < period.end_ms AND job.end_ms > period.start_ms
)

SELECT metered.*, cluster, node, workload_id, gpu_uuid, simulated, model, profile, slice_parts, sharing, state,
       held_basis, active_basis, energy_basis, memory_basis
FROM metered JOIN chosen_series USING (series_id)
UNION ALL BY NAME
SELECT period_start_ms, rules_from_ms, cluster, node, gpu_uuid, model, profile, slice_parts, start_ms, end_ms, parts,
       nullif(sharing, '') AS sharing, 'held' AS state, 'imported' AS held_basis,
       parts::HUGEINT * (end_ms - start_ms) AS held_part_ms, held_part_ms AS larger_part_ms,
       tenant AS imported_tenant, kind AS job_kind, attributes AS job_attributes, job_id, job_name
FROM imported
