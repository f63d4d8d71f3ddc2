-- What is each line made of? There is one row for each line, period, workload, device and basis.
--
-- Parameters
--   owned_usage      the answer of owned_usage.sql
--   current_period   the month or some of its days, cut at every midnight
--   piece            each line's cost by period and cell; a fee has no cell
--
-- A piece's cost is divided by rounding its running total, so the rows add up to it exactly.

WITH
used AS (
    SELECT cell, cluster, node, gpu_uuid, workload_kind, workload_id, workload,
           held_basis AS basis, active_basis, energy_basis,
           max(workload_row) AS workload_row, max(nullif(job_attributes, '')) AS job_attributes,
           sum(held_part_ms) AS held_part_ms,
           sum(active_part_ms) AS active_part_ms,
           sum(larger_part_ms) AS larger_part_ms,
           sum(sm_active_part_ms) AS sm_active_part_ms,
           sum(tensor_active_part_ms) AS tensor_active_part_ms,
           sum(energy_mj) AS energy_mj,
           sum(memory_kib_ms) AS memory_kib_ms,
           max(memory_peak_bytes) AS memory_peak_bytes
    FROM owned_usage
    WHERE state = 'held'
    GROUP BY ALL
),
weighed AS (
    SELECT *, coalesce(CASE measure WHEN 'active' THEN active_part_ms WHEN 'larger' THEN larger_part_ms
                                    WHEN 'energy' THEN energy_mj WHEN 'memory' THEN memory_kib_ms END,
                       held_part_ms, 1) AS weight
    FROM (FROM piece WHERE period_start_ms IN (SELECT start_ms FROM current_period)) LEFT JOIN used USING (cell)
),
running AS (
    SELECT *, greatest(1, sum(weight) OVER (PARTITION BY number)) AS whole,
           sum(weight) OVER (PARTITION BY number ORDER BY workload_kind, workload_id, workload, node, gpu_uuid
                             ROWS UNBOUNDED PRECEDING) AS so_far
    FROM weighed
)

SELECT running.* EXCLUDE (number, cell, period_start_ms, measure, weight, whole, so_far, larger_part_ms, cost),
       day, period.start_ms AS from_ms, period.end_ms AS until_ms,
       (so_far * cost + whole // 2) // whole - ((so_far - weight) * cost + whole // 2) // whole AS cost_minor_units
FROM running JOIN current_period AS period ON period.start_ms = period_start_ms
