-- How much was held in each hour, in the cells that a reservation may cover? Hours are counted from the month's start.
--
-- Parameters
--   owned_usage      the answer of owned_usage.sql
--   billing_period   the periods of the whole month
--   current_period   the periods that owned_usage covers
--   chosen_quarter   the quarter-hourly rollup that owned_usage was made from
--   reserved_cell    the cells that are wanted

WITH
month AS (
    SELECT min(start_ms) AS first_ms FROM billing_period
),
wanted AS (
    FROM owned_usage SEMI JOIN reserved_cell USING (cell)
),
quarters AS (
    SELECT start_ms AS period_start_ms, unnest(range(start_ms, end_ms, 900000)) AS start_ms FROM current_period
),
metered AS (
    SELECT cell, (quarters.start_ms - first_ms) // 3600000 AS hour, quarter_usage.held_part_ms
    FROM quarters
    JOIN chosen_quarter AS quarter_usage ON quarter_usage.start_ms = quarters.start_ms
    JOIN wanted ON wanted.period_start_ms = quarters.period_start_ms AND wanted.series_id = quarter_usage.series_id
    CROSS JOIN month
),
job_hours AS (
    SELECT cell, parts, start_ms - first_ms AS start_ms, end_ms - first_ms AS end_ms,
           unnest(range((wanted.start_ms - first_ms) // 3600000, (wanted.end_ms - first_ms + 3599999) // 3600000)) AS hour
    FROM wanted, month
    WHERE series_id IS NULL
),
imported AS (
    SELECT cell, hour, parts::HUGEINT * (least(end_ms, (hour + 1) * 3600000) - greatest(start_ms, hour * 3600000))
    FROM job_hours
)

SELECT hour, cell, sum(held_part_ms) AS held_part_ms
FROM (FROM metered UNION ALL FROM imported)
GROUP BY ALL
ORDER BY hour, cell
