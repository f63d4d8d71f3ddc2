-- How much of the time that each tenant held did its GPUs work? The rungs are
-- held, active (a kernel ran), SM-active, and tensor-active.
--
-- Parameters: none.
--
-- A percentage is of the held time for which its rung is known, and is empty where that is none. Older GPUs
-- and shared ones give no SM activity, so compare two rungs only where their unknown hours are the same.
-- The cost is that of GPU time alone, without reservation fees.
-- These are the device's rungs. Only an application can say whether work was productive, so none is goodput proper.

WITH
ladder AS (
    SELECT month, tenant, currency, simulated, sum(gpu_hours) AS held,
           sum(active_gpu_hours) AS active,
           sum(gpu_hours) FILTER (active_gpu_hours IS NOT NULL) AS active_known,
           sum(cost) FILTER (active_gpu_hours IS NOT NULL) AS cost_of_known,
           sum(sm_active_gpu_hours) AS sm_active,
           sum(gpu_hours) FILTER (sm_active_gpu_hours IS NOT NULL) AS sm_known,
           sum(tensor_active_gpu_hours) AS tensor_active,
           sum(gpu_hours) FILTER (tensor_active_gpu_hours IS NOT NULL) AS tensor_known,
           string_agg(DISTINCT active_basis, ' ' ORDER BY active_basis) AS active_basis
    FROM daily_usage
    WHERE usage_month = month
    GROUP BY ALL
)

SELECT month, tenant,
       held::DECIMAL(24, 6) AS held_gpu_hours,
       (held - coalesce(active_known, 0))::DECIMAL(24, 6) AS activity_unknown_gpu_hours,
       active::DECIMAL(24, 6) AS active_gpu_hours,
       (100 * active / nullif(active_known, 0))::DECIMAL(24, 1) AS active_percent,
       (held - coalesce(sm_known, 0))::DECIMAL(24, 6) AS sm_unknown_gpu_hours,
       (100 * sm_active / nullif(sm_known, 0))::DECIMAL(24, 1) AS sm_active_percent,
       (100 * tensor_active / nullif(tensor_known, 0))::DECIMAL(24, 1) AS tensor_active_percent,
       (cost_of_known / nullif(active, 0))::DECIMAL(24, 4) AS cost_per_active_gpu_hour,
       currency, active_basis, simulated
FROM ladder
ORDER BY month, tenant
