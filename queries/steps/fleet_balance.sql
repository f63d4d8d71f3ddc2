-- Where did the metered fleet's time go in the month? One row for each model. In every row,
--   held + unattributed + idle + stranded + down + unobserved = capacity.
--
-- Parameters
--   owned_usage      the answer of owned_usage.sql
--   device_service   the answer of device_service.sql
--
-- Imported usage has no device, and stands outside this balance.

WITH
kind AS (
    SELECT gpu_uuid, arg_max(model, series_id) AS model, bool_or(simulated) AS simulated FROM series GROUP BY ALL
),
share AS (
    SELECT gpu_uuid, state, held_part_ms AS part_ms, energy_mj FROM owned_usage WHERE series_id IS NOT NULL
    UNION ALL BY NAME
    SELECT gpu_uuid, 'unobserved' AS state, silent_part_ms AS part_ms FROM device_service
    UNION ALL BY NAME
    SELECT gpu_uuid, 'capacity' AS state, capacity_part_ms AS part_ms FROM device_service
)

SELECT model,
       count(DISTINCT gpu_uuid) AS gpus,
       bool_or(simulated) AS simulated,
       sum(part_ms) FILTER (state = 'capacity') AS capacity_part_ms,
       coalesce(sum(part_ms) FILTER (state = 'held'), 0) AS held_part_ms,
       coalesce(sum(part_ms) FILTER (state = 'unattributed'), 0) AS unattributed_part_ms,
       coalesce(sum(part_ms) FILTER (state = 'idle'), 0) AS idle_part_ms,
       coalesce(sum(part_ms) FILTER (state = 'stranded'), 0) AS stranded_part_ms,
       coalesce(sum(part_ms) FILTER (state = 'down'), 0) AS down_part_ms,
       coalesce(sum(part_ms) FILTER (state = 'unobserved'), 0) AS unobserved_part_ms,
       sum(energy_mj) AS energy_mj
FROM share JOIN kind USING (gpu_uuid)
GROUP BY model
ORDER BY model
