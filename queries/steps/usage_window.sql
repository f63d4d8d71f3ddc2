-- How much of each row of a month's detail lies in each step of a window?
--
-- Parameters
--   selected_detail   the rows of `detail` that are asked about
--   step              the window's steps
--   present           one row: the time now
--   unmetered         the answer of unmetered.sql
--
-- A row covers a day at most. Where a step has only a part of it, the quarter-hourly rollup says how much of each
-- figure belongs there. A cost is divided by held time, and a fee by the time that has passed.
-- Costs are in millionths of the minor unit.

WITH
period AS (
    SELECT from_ms, until_ms, step.start_ms AS step_ms,
           greatest(from_ms, step.start_ms) AS part_from_ms, least(until_ms, step.end_ms) AS part_until_ms,
           step.start_ms > from_ms OR step.end_ms < until_ms AS prorated,
           CASE WHEN now_ms > from_ms THEN least(until_ms, now_ms) ELSE until_ms END AS passed_ms
    FROM (SELECT DISTINCT from_ms, until_ms FROM selected_detail)
    CROSS JOIN present
    JOIN step ON step.start_ms < until_ms AND step.end_ms > from_ms
),
-- These are the quarters of the periods that a step cuts, each with its step if it lies in one.
quarter AS (
    SELECT cut.*, step_ms
    FROM (SELECT from_ms, until_ms, unnest(range(from_ms, until_ms, 900000)) AS start_ms
          FROM (SELECT DISTINCT from_ms, until_ms FROM period WHERE prorated)) AS cut
    LEFT JOIN period ON (period.from_ms, period.until_ms) = (cut.from_ms, cut.until_ms)
                    AND start_ms >= part_from_ms AND start_ms < part_until_ms
),
recorded AS (
    SELECT from_ms, until_ms, step_ms,
           concat_ws(chr(31), series.cluster, node, gpu_uuid, kind, id, model, profile, coalesce(sharing, ''), held_basis) AS place,
           held_part_ms AS held, active_part_ms AS active, energy_mj AS energy
    FROM quarter JOIN usage_quarter USING (start_ms) JOIN series USING (series_id) JOIN workload USING (workload_id)
    UNION ALL
    SELECT from_ms, until_ms, step_ms,
           concat_ws(chr(31), cluster, node, gpu_uuid, kind, job_id, model, profile, sharing, 'imported'),
           parts::HUGEINT * (least(job.end_ms, quarter.start_ms + 900000) - greatest(job.start_ms, quarter.start_ms)), NULL, NULL
    FROM quarter JOIN unmetered AS job ON job.start_ms < quarter.start_ms + 900000 AND job.end_ms > quarter.start_ms
),
in_step AS (
    SELECT from_ms, until_ms, step_ms, place, sum(held) AS held, sum(active) AS active, sum(energy) AS energy
    FROM recorded
    GROUP BY ALL
),
in_period AS (
    SELECT from_ms, until_ms, place, sum(held) AS all_held, sum(active) AS all_active, sum(energy) AS all_energy
    FROM in_step
    GROUP BY ALL
    HAVING all_held > 0
),
placed AS (
    SELECT *, concat_ws(chr(31), cluster, node, gpu_uuid, workload_kind, workload_id, model, coalesce(profile, ''),
                        coalesce(sharing, ''), basis) AS place
    FROM selected_detail
),
weighed AS (
    SELECT *, CASE WHEN all_held IS NULL THEN least(part_until_ms, passed_ms) - part_from_ms ELSE held END AS part,
           coalesce(all_held, passed_ms - from_ms) AS whole
    FROM placed
    JOIN period USING (from_ms, until_ms)
    LEFT JOIN in_period USING (from_ms, until_ms, place)
    LEFT JOIN in_step USING (from_ms, until_ms, place, step_ms)
)

SELECT step_ms, prorated, tenant, parent, cost_centre, cluster, node, gpu_uuid, model, profile, sharing, basis,
       kind AS charge, workload, workload_kind, workload_id, workload_row, job_attributes,
       usage_month <> month AS is_correction,
       CASE kind WHEN 'usage' THEN held_part_ms * part // whole END AS held_part_ms,
       CASE kind WHEN 'usage' THEN coalesce(active_part_ms * coalesce(active, 0) // nullif(all_active, 0),
                                            active_part_ms * part // whole) END AS active_part_ms,
       CASE kind WHEN 'usage' THEN coalesce(energy_mj * coalesce(energy, 0) // nullif(all_energy, 0),
                                            energy_mj * part // whole) END AS energy_mj,
       cost_minor_units * 1000000 * part // whole AS cost
FROM weighed
WHERE part > 0
