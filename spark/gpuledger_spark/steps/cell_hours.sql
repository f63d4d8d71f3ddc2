-- How much was held in each hour, in the cells that a reservation applies to? Hours count from the month's start.
--
-- Parameters
--   owned_usage      the answer of owned_usage.sql
--   billing_period   the month
--   quarter_slot     all its quarters of an hour
--   reserved_cell    the cells that are wanted, with their indices
--   usage_quarter    the ledger's table

WITH
wanted AS (
    SELECT reserved_cell.cell, period_start_ms, series_id, start_ms, end_ms, parts,
           (SELECT min(start_ms) FROM billing_period) AS first_ms
    FROM owned_usage JOIN reserved_cell ON cell_key = to_json(owned_usage.cell)
),
metered AS (
    SELECT /*+ BROADCAST(slot) */ (slot.start_ms - first_ms) DIV 3600000 AS hour, cell, held_part_ms::DECIMAL(38) AS held
    FROM quarter_slot AS slot
    JOIN usage_quarter ON usage_quarter.start_ms = slot.start_ms
    JOIN wanted ON wanted.period_start_ms = slot.period_start_ms AND wanted.series_id = usage_quarter.series_id
),
job_hours AS (
    SELECT cell, parts, start_ms - first_ms AS from_ms, end_ms - first_ms AS until_ms,
           explode(sequence((start_ms - first_ms) DIV 3600000, (end_ms - first_ms - 1) DIV 3600000)) AS hour
    FROM wanted
    WHERE series_id IS NULL AND start_ms < end_ms
),
imported AS (
    SELECT hour, cell,
           parts::DECIMAL(19) * (least(until_ms, (hour + 1) * 3600000) - greatest(from_ms, hour * 3600000))::DECIMAL(18)
    FROM job_hours
)

SELECT hour, cell, sum(held) AS held
FROM (SELECT * FROM metered UNION ALL SELECT * FROM imported)
GROUP BY hour, cell
