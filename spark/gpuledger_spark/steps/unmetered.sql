-- Which parts of imported jobs lie in time that was not metered on their node? Only those are billed.
--
-- Parameters
--   billing_period            the month
--   imported_usage, watched   the ledger's tables

WITH
job AS (
    SELECT * FROM imported_usage
    WHERE start_ms < (SELECT max(end_ms) FROM billing_period) AND end_ms > (SELECT min(start_ms) FROM billing_period)
),
-- A job that names neither its node nor its GPU cannot be checked.
place AS (
    SELECT DISTINCT cluster, node, gpu_uuid FROM job WHERE node <> '' OR gpu_uuid <> ''
),
metered AS (
    SELECT place.*, start_ms, end_ms FROM place JOIN watched ON place.gpu_uuid = watched.gpu_uuid
    UNION ALL
    -- A short name, such as gpu07, matches gpu07.example.com. Clusters are compared only if both sides were given one.
    SELECT place.*, start_ms, end_ms
    FROM place JOIN watched ON lower(split_part(place.node, '.', 1)) = lower(split_part(watched.node, '.', 1))
    WHERE (lower(place.node) = lower(watched.node) OR NOT contains(place.node, '.') OR NOT contains(watched.node, '.'))
      AND (place.cluster IN ('', watched.cluster) OR watched.cluster = 'default')
),
-- A gap is the time before each metered interval, or after the last one.
gap AS (
    SELECT cluster, node, gpu_uuid, start_ms AS until_ms,
           coalesce(max(end_ms) OVER (PARTITION BY cluster, node, gpu_uuid ORDER BY start_ms, end_ms
                                      ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), 0) AS from_ms
    FROM (SELECT * FROM metered UNION ALL SELECT *, shiftleft(1L, 60), shiftleft(1L, 60) FROM place)
)

SELECT job.* EXCEPT (start_ms, end_ms), greatest(start_ms, from_ms) AS start_ms, least(end_ms, until_ms) AS end_ms
FROM job LEFT JOIN (SELECT * FROM gap WHERE from_ms < until_ms) AS free
  ON free.cluster = job.cluster AND free.node = job.node AND free.gpu_uuid = job.gpu_uuid
WHERE from_ms IS NULL OR (from_ms < end_ms AND until_ms > start_ms)
