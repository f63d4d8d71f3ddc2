-- Where did the GPU time of each workload go that reports no progress, but has the CUDA shim? All figures but the hours
-- held and the cost are as the shim reported them.
--
-- Parameters: none.
--
-- The percentages are of the time that the shim covers, and add up to 100. Launching time is not known to have been
-- productive, since only the application can say that.

WITH
workloads AS (
    SELECT month, tenant, cluster, workload_kind, workload_id, workload, currency, simulated,
           sum(gpu_hours) AS held, sum(shim_known_gpu_hours) AS known,
           sum(shim_launching_gpu_hours) AS launching, sum(shim_startup_gpu_hours) AS startup,
           sum(shim_waiting_gpu_hours) AS waiting, sum(shim_idle_gpu_hours) AS idle, sum(shim_stall_gpu_hours) AS stall,
           sum(shim_contention_gpu_hours) AS contention, sum(shim_paced_gpu_hours) AS paced,
           -- Only the cost of the covered time counts, since nobody knows what was launched in the rest.
           sum(cost * shim_known_gpu_hours / nullif(gpu_hours, 0)) AS cost
    FROM daily_goodput
    GROUP BY ALL
)

SELECT month, tenant, workload,
       held::DECIMAL(24, 6) AS held_gpu_hours,
       greatest(held - known, 0)::DECIMAL(24, 6) AS unknown_gpu_hours,
       (100 * launching / known)::DECIMAL(24, 1) AS launching_percent,
       (100 * startup / known)::DECIMAL(24, 1) AS startup_percent,
       (100 * waiting / known)::DECIMAL(24, 1) AS waiting_percent,
       (100 * idle / known)::DECIMAL(24, 1) AS idle_percent,
       (100 * stall / known)::DECIMAL(24, 1) AS stall_percent,
       (100 * contention / known)::DECIMAL(24, 1) AS contention_percent,
       (100 * paced / known)::DECIMAL(24, 1) AS paced_percent,
       try_cast(cost / nullif(launching, 0) AS DECIMAL(24, 4)) AS cost_per_launching_gpu_hour,
       currency, 'reported' AS basis, simulated
FROM workloads
WHERE known > 0
ORDER BY month, tenant, held DESC, workload
