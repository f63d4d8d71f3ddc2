-- For how much of the devices' time in service are there records, and for how much are there none? This gives one row.
--
-- Parameters
--   clock                        one row: the month, the snapshot's time, and how long a node may take to report
--   booked, retirement, series   the ledger's tables

WITH
stretch AS (
    SELECT *, lead(start_ms) OVER (PARTITION BY gpu_uuid ORDER BY start_ms) AS next_ms FROM booked CROSS JOIN clock
),
-- A retirement cuts short the silence in which it was decided. A later record puts the device back in service.
with_silence AS (
    SELECT stretch.gpu_uuid, start_ms, end_ms, first_ms, last_ms,
           least(coalesce(next_ms, CASE WHEN end_ms + overdue_after_ms < now_ms THEN now_ms ELSE end_ms END),
                 min(retirement.from_ms)) AS silent_until_ms
    FROM stretch LEFT JOIN retirement
      ON retirement.gpu_uuid = stretch.gpu_uuid AND end_ms <= decided_ms AND coalesce(next_ms > decided_ms, true)
    GROUP BY stretch.gpu_uuid, start_ms, end_ms, next_ms, first_ms, last_ms, now_ms, overdue_after_ms
),
in_month AS (
    SELECT gpu_uuid,
           greatest(0, least(end_ms, last_ms) - greatest(start_ms, first_ms)) AS booked_ms,
           greatest(0, least(silent_until_ms, last_ms) - greatest(end_ms, first_ms)) AS silent_ms
    FROM with_silence
)

SELECT coalesce(sum(booked_ms), 0) AS booked_ms, coalesce(sum(silent_ms), 0) AS silent_ms, count(simulated) > 0 AS simulated
FROM in_month LEFT JOIN (SELECT DISTINCT gpu_uuid, simulated FROM series WHERE simulated) USING (gpu_uuid)
WHERE booked_ms + silent_ms > 0
