-- How much of each node's GPU time in the month was watched, and how much of it has no owner?
--
-- Parameters
--   month_usage      the answer of month_usage.sql
--   device_service   the answer of device_service.sql
--   payer            the tenant of each workload in each period, by today's rules

WITH
share AS (
    SELECT usage.cluster, node, held_part_ms AS part_ms,
           state = 'unobserved' AS unobserved,
           usage.workload_id IS NOT NULL AND payer.tenant IS NULL AS unattributed
    FROM month_usage AS usage
    LEFT JOIN payer USING (period_start_ms, workload_id)
    WHERE gpu_uuid IS NOT NULL
    UNION ALL
    -- A device's silence counts against the node that last metered it.
    SELECT cluster, node, silent_part_ms, true, false
    FROM device_service JOIN device USING (gpu_uuid)
)

SELECT cluster, node,
       sum(part_ms) AS capacity_part_ms,
       coalesce(sum(part_ms) FILTER (unobserved), 0) AS unobserved_part_ms,
       coalesce(sum(part_ms) FILTER (unattributed), 0) AS unattributed_part_ms
FROM share
GROUP BY cluster, node
