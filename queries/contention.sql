-- Where could tenants have slowed each other down? There is one row for each month and GPU that several tenants shared
-- through MPS or time-slicing on the same day. The busiest GPUs come first.
--
-- Parameters: none.
--
-- A busy shared GPU is no proof that anyone was harmed. noisy_neighbours.sql lists the harm that was measured.

WITH
shared_days AS (
    SELECT month, day, cluster, node, gpu_uuid, model, simulated, list(DISTINCT tenant) AS tenants,
           sum(gpu_hours) AS held, sum(active_gpu_hours) AS active,
           sum(gpu_hours) FILTER (active_gpu_hours IS NOT NULL) AS active_known
    FROM daily_usage
    WHERE usage_month = month AND sharing IN ('mps', 'time_slice') AND gpu_uuid IS NOT NULL
    GROUP BY ALL
    HAVING count(DISTINCT tenant) > 1
),
raised AS (
    SELECT month, gpu_uuid, count(*) AS findings
    FROM findings JOIN statements
      ON findings.start_utc < statements.end_utc AND coalesce(findings.end_utc > statements.start_utc, true)
    WHERE kind IN ('contention', 'shared_device', 'guarantee_broken', 'memory_over_fraction')
    GROUP BY ALL
)

SELECT month, cluster, node, gpu_uuid, model,
       array_to_string(list_sort(list_distinct(flatten(list(tenants)))), ', ') AS tenants,
       count(*) AS shared_days,
       sum(held)::DECIMAL(24, 6) AS shared_gpu_hours,
       (100 * sum(active) / nullif(sum(active_known), 0))::DECIMAL(24, 1) AS active_percent,
       coalesce(any_value(findings), 0) AS findings,
       simulated
FROM shared_days LEFT JOIN raised USING (month, gpu_uuid)
GROUP BY month, cluster, node, gpu_uuid, model, simulated
ORDER BY month, active_percent DESC NULLS LAST, gpu_uuid
