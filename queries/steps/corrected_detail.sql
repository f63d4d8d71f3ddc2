-- Which usage of a closed month has changed since it was billed? The answer is the detail of that month's corrections.
--
-- Parameters
--   worked_detail   the detail of the days in current_period, worked out again
--   open_detail     the detail of the statement that is being made, with its corrections so far
--   corrected       for each line that differs: its month, and the id of its correction

WITH
both_sides AS (
    SELECT 1 AS side, * FROM worked_detail
    UNION ALL BY NAME
    SELECT -1 AS side, * FROM (FROM closed_detail UNION ALL FROM open_detail) WHERE day IN (SELECT day FROM current_period)
),
difference AS (
    SELECT corrected.month, corrected.line, usage_month, usage_line, tenant, kind, day,
           cluster, node, gpu_uuid, workload_kind, workload_id, workload, model, profile, sharing,
           basis, active_basis, energy_basis,
           min(from_ms) AS from_ms, max(until_ms) AS until_ms,
           max(workload_row) AS workload_row, max(job_attributes) AS job_attributes,
           sum(side * held_part_ms) AS held_part_ms,
           sum(side * active_part_ms) AS active_part_ms,
           sum(side * sm_active_part_ms) AS sm_active_part_ms,
           sum(side * tensor_active_part_ms) AS tensor_active_part_ms,
           sum(side * energy_mj) AS energy_mj,
           sum(side * memory_kib_ms) AS memory_kib_ms,
           max(memory_peak_bytes) AS memory_peak_bytes
    FROM both_sides JOIN corrected USING (usage_month, usage_line)
    GROUP BY ALL
)

FROM difference WHERE held_part_ms <> 0
