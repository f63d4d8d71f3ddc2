-- How much of the time that each tenant held did it get something for? The report measures use at six levels:
-- held (the GPU was kept from others), resident (the tenant had a process on it), active (a kernel ran), SM-active (its
-- multiprocessors were busy), tensor-active (its tensor cores were busy), and productive (the workload reported
-- progress that was kept). For workloads that report no progress but have the CUDA shim, it also gives the share of the
-- time in which the shim reported work on the GPU.
--
-- Parameters
--   by   'tenant' (the default), or 'workload' for a row for each workload
--
-- Each percentage is of the held time for which its level is known, and is empty if there is no such time. Older GPUs
-- give no SM activity and few workloads report progress, so compare two levels only if their unknown hours are equal.
-- The cost is that of GPU time alone, without reservation fees.

WITH
levels AS (
    SELECT month, tenant, CASE WHEN getvariable('by') = 'workload' THEN workload END AS workload, currency, simulated,
           sum(gpu_hours) AS held,
           sum(resident_gpu_hours) AS resident, sum(resident_known_gpu_hours) AS resident_known,
           sum(active_gpu_hours) AS active, sum(active_known_gpu_hours) AS active_known,
           sum(cost * active_known_gpu_hours / nullif(gpu_hours, 0)) AS cost_of_active_known,
           sum(sm_active_gpu_hours) AS sm_active, sum(sm_known_gpu_hours) AS sm_known,
           sum(tensor_active_gpu_hours) AS tensor_active, sum(tensor_known_gpu_hours) AS tensor_known,
           sum(productive_gpu_hours) AS productive, sum(reported_gpu_hours) AS reported,
           sum(productive_gpu_hours) FILTER (cost IS NOT NULL) AS priced_productive,
           sum(cost * reported_gpu_hours / nullif(gpu_hours, 0)) AS cost_of_reported,
           sum(shim_launching_gpu_hours) AS launching, sum(shim_known_gpu_hours) AS launching_known
    FROM daily_goodput
    WHERE CASE WHEN coalesce(getvariable('by'), 'tenant') IN ('tenant', 'workload') THEN true
               ELSE error('by is tenant or workload') END
    GROUP BY ALL
),
bases AS (
    SELECT month, tenant, CASE WHEN getvariable('by') = 'workload' THEN workload END AS basis_workload,
           string_agg(DISTINCT active_basis, ' ' ORDER BY active_basis) AS active_basis
    FROM daily_usage
    WHERE usage_month = month
    GROUP BY ALL
)

SELECT levels.month, levels.tenant, workload,
       held::DECIMAL(24, 6) AS held_gpu_hours,
       (held - resident_known)::DECIMAL(24, 6) AS resident_unknown_gpu_hours,
       (100 * resident / nullif(resident_known, 0))::DECIMAL(24, 1) AS resident_percent,
       (held - active_known)::DECIMAL(24, 6) AS activity_unknown_gpu_hours,
       active::DECIMAL(24, 6) AS active_gpu_hours,
       (100 * active / nullif(active_known, 0))::DECIMAL(24, 1) AS active_percent,
       (held - sm_known)::DECIMAL(24, 6) AS sm_unknown_gpu_hours,
       (100 * sm_active / nullif(sm_known, 0))::DECIMAL(24, 1) AS sm_active_percent,
       (100 * tensor_active / nullif(tensor_known, 0))::DECIMAL(24, 1) AS tensor_active_percent,
       (held - reported)::DECIMAL(24, 6) AS productive_unknown_gpu_hours,
       productive::DECIMAL(24, 6) AS productive_gpu_hours,
       (100 * productive / nullif(reported, 0))::DECIMAL(24, 1) AS productive_percent,
       (cost_of_active_known / nullif(active, 0))::DECIMAL(24, 4) AS cost_per_active_gpu_hour,
       (cost_of_reported / nullif(priced_productive, 0))::DECIMAL(24, 4) AS cost_per_productive_gpu_hour,
       currency, active_basis, simulated,
       greatest(held - launching_known, 0)::DECIMAL(24, 6) AS launching_unknown_gpu_hours,
       (100 * launching / nullif(launching_known, 0))::DECIMAL(24, 1) AS launching_percent
FROM levels LEFT JOIN bases ON bases.month = levels.month AND bases.tenant = levels.tenant AND basis_workload IS NOT DISTINCT FROM workload
ORDER BY levels.month, levels.tenant, workload
