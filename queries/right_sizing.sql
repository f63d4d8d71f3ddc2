-- Which workloads would have fitted a smaller MIG profile, and what would that have saved?
--
-- Parameters
--   headroom_percent   how much a profile must have above the workload's needs; 10 by default
--
-- A workload needs its peak memory, and the compute that it used on its busiest day. Compute is measured as SM activity,
-- or else as the time in which kernels ran. A workload whose activity is unknown, as under MIG on an A100, is left out.
-- A workload that holds several GPUs is given a profile on each. The saving is an estimate, since a job can be slower on
-- a smaller instance.

WITH
days AS (
    SELECT month, tenant, cluster, workload_id, model, profile, currency, simulated, day, gpu_uuid,
           max(workload) AS workload, sum(gpu_hours) AS held, sum(cost) AS cost, max(memory_peak_bytes) AS peak_bytes,
           sum(coalesce(sm_active_gpu_hours, active_gpu_hours))
               / nullif(sum(gpu_hours) FILTER (coalesce(sm_active_gpu_hours, active_gpu_hours) IS NOT NULL), 0) AS busy
    FROM daily_usage
    WHERE usage_month = month AND sharing IN ('exclusive', 'mig') AND basis <> 'imported'
    GROUP BY ALL
),
needs AS (
    SELECT month, tenant, cluster, workload_id, model, profile, currency, simulated,
           max(workload) AS workload, sum(held) AS held, sum(cost) AS cost, max(peak_bytes) AS peak_bytes,
           max(busy) AS busy
    FROM days
    GROUP BY ALL
),
sized AS (
    SELECT needs.*, coalesce(held_profile.gpus, 1) AS gpus, 1 + coalesce(getvariable('headroom_percent')::DOUBLE, 10) / 100 AS headroom
    FROM needs LEFT JOIN mig_offers AS held_profile USING (month, tenant, cluster, model, profile)
    WHERE profile IS NULL OR held_profile.gpus IS NOT NULL
)

SELECT month, tenant, workload, model, sized.profile, offer.profile AS would_fit,
       (peak_bytes / 2 ** 30)::DECIMAL(24, 1) AS peak_memory_gib,
       (100 * busy)::DECIMAL(24, 1) AS busiest_day_percent,
       held::DECIMAL(24, 6) AS gpu_hours,
       (held * (1 - offer.gpus / sized.gpus))::DECIMAL(24, 3) AS saved_gpu_hours,
       cost,
       -- Time that a reservation covered costs nothing here, and saves nothing.
       CASE WHEN cost + price_per_hour IS NOT NULL THEN greatest(0, cost - price_per_hour * held / sized.gpus)::DECIMAL(24, 2) END AS saving,
       currency, simulated
FROM sized JOIN mig_offers AS offer USING (month, tenant, cluster, model)
WHERE offer.gpus < sized.gpus
  AND offer.memory_mib * 2 ** 20 >= peak_bytes * headroom
  AND offer.gpus >= sized.gpus * busy * headroom
QUALIFY row_number() OVER (PARTITION BY month, tenant, cluster, workload_id, model, sized.profile
                           ORDER BY offer.gpus, offer.memory_mib) = 1
ORDER BY month, saved_gpu_hours DESC, tenant, workload
