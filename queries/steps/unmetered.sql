-- Which parts of imported jobs lie in time that was not metered on their node? Only those are billed.
--
-- Parameters
--   job   rows of imported_usage
--
-- It is asked anew for each statement, so a node that delivers late displaces an import just the same.

WITH
-- A job that names neither its node nor its GPU cannot be checked.
place AS (
    SELECT DISTINCT cluster, node, gpu_uuid FROM job WHERE node <> '' OR gpu_uuid <> ''
),
metered AS (
    SELECT [place.cluster, place.node, place.gpu_uuid] AS place, start_ms, end_ms
    FROM place JOIN watched USING (gpu_uuid)
    UNION ALL
    -- gpu07 is gpu07.example.com. A cluster counts only if both sides were given one.
    SELECT [place.cluster, place.node, place.gpu_uuid], start_ms, end_ms
    FROM place
    JOIN watched ON lower(split_part(place.node, '.', 1)) = lower(split_part(watched.node, '.', 1))
    WHERE (lower(place.node) = lower(watched.node) OR '.' NOT IN place.node OR '.' NOT IN watched.node)
      AND (place.cluster IN ('', watched.cluster) OR watched.cluster = 'default')
)

SELECT job.* REPLACE (greatest(start_ms, from_ms) AS start_ms, least(end_ms, until_ms) AS end_ms)
FROM job LEFT JOIN gaps('metered') AS free
  ON free.place[1] = job.cluster AND free.place[2] = job.node AND free.place[3] = job.gpu_uuid
WHERE free.place IS NULL OR (from_ms < end_ms AND until_ms > start_ms)
