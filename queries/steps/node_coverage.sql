-- Where did each node's GPU time go in the month?
--
-- Parameters
--   place_usage      the metered rows of owned_usage.sql, summed by node, model and state
--   device_service   the answer of device_service.sql

WITH
share AS (
    SELECT cluster, node, state, part_ms, energy_mj FROM place_usage
    UNION ALL
    -- A device's silence counts against the node that last metered it.
    SELECT cluster, node, 'unobserved', silent_part_ms, NULL FROM device_service JOIN device USING (gpu_uuid)
)

SELECT cluster, node,
       sum(part_ms) AS capacity_part_ms,
       coalesce(sum(part_ms) FILTER (state = 'held'), 0) AS held_part_ms,
       coalesce(sum(part_ms) FILTER (state = 'unattributed'), 0) AS unattributed_part_ms,
       coalesce(sum(part_ms) FILTER (state = 'idle'), 0) AS idle_part_ms,
       coalesce(sum(part_ms) FILTER (state = 'stranded'), 0) AS stranded_part_ms,
       coalesce(sum(part_ms) FILTER (state = 'down'), 0) AS down_part_ms,
       coalesce(sum(part_ms) FILTER (state = 'unobserved'), 0) AS unobserved_part_ms,
       sum(energy_mj) AS energy_mj
FROM share
GROUP BY cluster, node
