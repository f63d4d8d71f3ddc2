-- Which devices were in service in the month, and for how much of that time are there no records?
-- The other steps read the answer as `device_service`.
--
-- Parameters
--   billing_period   the periods of the month
--   clock            one row: the time now, and how long a node may take to report
--
-- A device is in service from its first record on, until it is retired. If its report is overdue, its silence
-- counts until now. A dead node so shows as unobserved time, and not as a smaller fleet.

WITH
month AS (
    SELECT min(start_ms) AS start_ms, max(end_ms) AS end_ms FROM billing_period
),
stretch AS (
    SELECT gpu_uuid, start_ms, end_ms, lead(start_ms) OVER (PARTITION BY gpu_uuid ORDER BY start_ms) AS next_ms
    FROM booked
),
-- A retirement cuts short the silence in which it was decided. A later record puts the device back in service.
with_silence AS (
    SELECT stretch.gpu_uuid, start_ms, end_ms,
           least(coalesce(next_ms, CASE WHEN end_ms + overdue_after_ms < now_ms THEN now_ms ELSE end_ms END),
                 min(retirement.from_ms)) AS silent_until_ms
    FROM stretch
    CROSS JOIN clock
    LEFT JOIN retirement
      ON retirement.gpu_uuid = stretch.gpu_uuid AND end_ms <= decided_ms AND coalesce(next_ms > decided_ms, true)
    GROUP BY stretch.gpu_uuid, start_ms, end_ms, next_ms, now_ms, overdue_after_ms
),
in_month AS (
    SELECT gpu_uuid,
           sum(greatest(0, least(service.end_ms, month.end_ms) - greatest(service.start_ms, month.start_ms))) AS booked_ms,
           sum(greatest(0, least(silent_until_ms, month.end_ms) - greatest(service.end_ms, month.start_ms))) AS silent_ms
    FROM with_silence AS service, month
    GROUP BY gpu_uuid
)

SELECT gpu_uuid, 5040000::HUGEINT * silent_ms AS silent_part_ms
FROM in_month
WHERE booked_ms + silent_ms > 0
