-- Which workloads held GPUs and hardly used them, and what did the unused time cost?
--
-- Parameters
--   below_percent   a workload is listed if it was active for less than this percentage of its held time; 10 by default
--
-- Only time whose activity is known counts, so imported time and time that was filled in across a gap in the metering
-- (bridged time) are never called idle.
-- Time that a reservation covered has no cost here.

WITH
known AS (
    SELECT month, tenant, cluster, workload_id, currency, simulated, max(workload) AS workload,
           sum(gpu_hours) AS held, sum(active_gpu_hours) AS active, sum(cost) AS cost,
           string_agg(DISTINCT active_basis, ' ' ORDER BY active_basis) AS active_basis
    FROM daily_usage
    WHERE usage_month = month AND active_gpu_hours IS NOT NULL
    GROUP BY ALL
)

SELECT month, tenant, workload, cluster,
       held::DECIMAL(24, 6) AS held_gpu_hours,
       (100 * active / held)::DECIMAL(24, 1) AS active_percent,
       (held - active)::DECIMAL(24, 6) AS idle_gpu_hours,
       cost,
       (cost * (1 - active / held))::DECIMAL(24, 2) AS idle_cost,
       currency, active_basis, simulated
FROM known
WHERE 100 * active < held * coalesce(getvariable('below_percent')::DOUBLE, 10)
ORDER BY month, idle_gpu_hours DESC, tenant, workload
