-- Which workloads held the most GPU time in each month, and what did they cost?
--
-- Parameters
--   top   how many workloads to list for each month; 20 by default
--
-- The cost covers a workload's time, memory and energy. It leaves out reservation fees, shares of idle cost, and
-- corrections.

WITH
used AS (
    SELECT month, tenant, cluster, workload_kind, workload_id, currency, simulated,
           max(workload) AS workload, sum(gpu_hours) AS gpu_hours, sum(active_gpu_hours) AS active_gpu_hours,
           string_agg(DISTINCT basis, ' ' ORDER BY basis) AS basis
    FROM daily_usage
    WHERE usage_month = month
    GROUP BY ALL
),
charged AS (
    SELECT month, tenant, cluster, workload_kind, workload_id, sum(cost) AS cost FROM daily_cost GROUP BY ALL
)

SELECT used.month, row_number() OVER (PARTITION BY used.month ORDER BY gpu_hours::DECIMAL(24, 6) DESC, used.workload_id) AS place,
       used.tenant, workload, used.workload_kind, used.cluster,
       gpu_hours::DECIMAL(24, 6) AS gpu_hours, active_gpu_hours::DECIMAL(24, 6) AS active_gpu_hours, cost, currency, basis, simulated
FROM used LEFT JOIN charged
  ON (used.month, used.tenant, used.cluster, used.workload_kind, used.workload_id)
     IS NOT DISTINCT FROM (charged.month, charged.tenant, charged.cluster, charged.workload_kind, charged.workload_id)
QUALIFY place <= coalesce(getvariable('top')::INTEGER, 20)
ORDER BY used.month, place
