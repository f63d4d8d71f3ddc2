-- Where did the metered fleet's time go in the month? One row for each model. In every row,
--   held + unattributed + idle + stranded + down + unobserved = capacity.
--
-- Parameters
--   month_usage      the answer of month_usage.sql
--   payer            the tenant of each workload, by today's rules
--   billing_period   the month
--   clock            one row: the time now, and how long a node may take to report
--
-- Imported usage has no device, and stands outside this balance.

WITH
month AS (
    SELECT min(start_ms) AS start_ms, max(end_ms) AS end_ms FROM billing_period
),
-- A device is in service from its first record on. Once its report is overdue that runs until now,
-- so a dead node shows as unobserved time and not as a smaller fleet.
service AS (
    SELECT gpu_uuid,
           greatest(min(booked.start_ms), month.start_ms) AS start_ms,
           least(CASE WHEN max(booked.end_ms) + clock.overdue_after_ms < clock.now_ms THEN clock.now_ms
                      ELSE max(booked.end_ms) END,
                 month.end_ms) AS end_ms,
           sum(greatest(0, least(booked.end_ms, month.end_ms) - greatest(booked.start_ms, month.start_ms))) AS booked_ms
    FROM booked, month, clock
    GROUP BY gpu_uuid, month.start_ms, month.end_ms, clock.now_ms, clock.overdue_after_ms
),
device AS (
    SELECT gpu_uuid, arg_max(model, series_id) AS model, bool_or(simulated) AS simulated FROM series GROUP BY ALL
),
share AS (
    SELECT usage.gpu_uuid, held_part_ms AS part_ms, energy_mj,
           CASE WHEN usage.workload_id IS NULL THEN usage.state
                WHEN payer.tenant IS NULL THEN 'unattributed'
                ELSE 'held' END AS state
    FROM month_usage AS usage
    LEFT JOIN payer USING (workload_id)
    WHERE usage.gpu_uuid IS NOT NULL
    UNION ALL BY NAME
    SELECT gpu_uuid, 'unobserved' AS state, 5040000::HUGEINT * (end_ms - start_ms - booked_ms) AS part_ms
    FROM service WHERE end_ms > start_ms
    UNION ALL BY NAME
    SELECT gpu_uuid, 'capacity' AS state, 5040000::HUGEINT * (end_ms - start_ms) AS part_ms
    FROM service WHERE end_ms > start_ms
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
FROM share JOIN device USING (gpu_uuid)
GROUP BY model
ORDER BY model
