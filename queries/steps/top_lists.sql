-- Which users and which jobs cost most in each list of lines?
--
-- Parameters
--   selected_detail   all the rows of the listed lines
--   listed_line       the lines of each list. A line may be in several
--   $1                how many users and how many jobs to give for each list
--
-- A row without a workload is a user's. Fees and shares of idle cost belong to no job, and so are in neither.

WITH
by_line AS (
    SELECT line, tenant, cluster, workload_kind, workload_id, workload,
           coalesce(attributes, job_attributes)->>'user' AS user_name,
           coalesce(sum(held_part_ms) FILTER (kind = 'usage'), 0) AS held_part_ms, sum(cost_minor_units) AS cost
    FROM selected_detail
    LEFT JOIN (SELECT workload_id AS workload_row, attributes FROM workload) USING (workload_row)
    WHERE workload IS NOT NULL AND kind NOT IN ('idle', 'reservation')
    GROUP BY ALL
),
listed AS (
    FROM by_line JOIN listed_line USING (line)
),
candidate AS (
    SELECT list_number, workload, tenant, user_name, sum(held_part_ms) AS held_part_ms, sum(cost) AS cost
    FROM listed
    GROUP BY list_number, tenant, cluster, workload_kind, workload_id, workload, user_name
    UNION ALL
    SELECT list_number, NULL, NULL, user_name, sum(held_part_ms), sum(cost)
    FROM listed
    WHERE user_name IS NOT NULL
    GROUP BY list_number, user_name
)

SELECT *, row_number() OVER (PARTITION BY list_number, workload IS NULL
                             ORDER BY cost DESC NULLS LAST, held_part_ms DESC, workload, tenant, user_name) AS place
FROM candidate
QUALIFY place <= $1
ORDER BY list_number, place
