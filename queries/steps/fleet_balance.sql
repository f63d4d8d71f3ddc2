-- Where did the metered fleet's time go in the month? There is one row for each model. In every row,
--   held + unattributed + idle + stranded + down + unobserved = capacity.
--
-- Parameters
--   place_usage      the metered rows of owned_usage.sql, summed by node, model and state
--   device_service   the answer of device_service.sql
--
-- Imported usage has no device, and stands outside this balance.

WITH
share AS (
    SELECT model, simulated, state, part_ms, energy_mj FROM place_usage
    UNION ALL BY NAME
    SELECT model, simulated, 'unobserved' AS state, silent_part_ms AS part_ms, gpu_uuid
    FROM device_service JOIN device USING (gpu_uuid)
)

SELECT model,
       count(gpu_uuid) AS gpus,
       bool_or(simulated) AS simulated,
       sum(part_ms) AS capacity_part_ms,
       coalesce(sum(part_ms) FILTER (state = 'held'), 0) AS held_part_ms,
       coalesce(sum(part_ms) FILTER (state = 'unattributed'), 0) AS unattributed_part_ms,
       coalesce(sum(part_ms) FILTER (state = 'idle'), 0) AS idle_part_ms,
       coalesce(sum(part_ms) FILTER (state = 'stranded'), 0) AS stranded_part_ms,
       coalesce(sum(part_ms) FILTER (state = 'down'), 0) AS down_part_ms,
       coalesce(sum(part_ms) FILTER (state = 'unobserved'), 0) AS unobserved_part_ms,
       sum(energy_mj) AS energy_mj
FROM share
GROUP BY model
ORDER BY model
