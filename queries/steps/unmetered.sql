-- Which parts of imported jobs lie in time that was not metered on their node? Only those are billed.
--
-- Parameters
--   job   rows of imported_usage
--
-- This step runs again for each statement, so metered time displaces an import even if it arrives later.

WITH
-- A job that names neither its node nor its GPU cannot be checked.
place AS (
    SELECT DISTINCT cluster, node, gpu_uuid FROM job WHERE node <> '' OR gpu_uuid <> ''
),
metered AS (
    SELECT [place.cluster, place.node, place.gpu_uuid] AS place, start_ms, end_ms
    FROM place JOIN watched USING (gpu_uuid)
    UNION ALL
    -- The names gpu07 and gpu07.example.com mean one node. Clusters are compared only if both sides name one.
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
