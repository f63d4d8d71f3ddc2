-- Which part of each row of a line's detail falls on each of the cost centres that share the line?
--
-- Parameters
--   selected_detail   rows of `detail`, among them all the rows of each line that is shared
--   line_share        each shared line's cost centres, numbered from 1 as `turn`. Each has its cost, what is left of the
--                     line's cost at its turn, and where its part of the line's hours starts and ends
--
-- The cost centres take turns. Each takes its part of what the earlier ones have left of the line's running cost. The
-- parts of a row therefore add up to that row, and those of a cost centre to its cost on the statement.

WITH RECURSIVE
shared AS (
    SELECT rowid AS row_id, *,
           sum(cost_minor_units) OVER (PARTITION BY line ORDER BY from_ms, cluster, workload_kind, workload_id, workload,
                                       node, gpu_uuid, basis, rowid ROWS UNBOUNDED PRECEDING) AS so_far
    FROM selected_detail
    WHERE line IN (SELECT line FROM line_share)
),
turns (row_id, line, turn, left_before, left_after, taken) AS (
    SELECT row_id, line, 0::BIGINT, so_far - cost_minor_units, so_far, NULL::HUGEINT FROM shared
    UNION ALL
    SELECT row_id, line, turn, left_before - taken_before, left_after - taken_after, taken_after - taken_before
    FROM (SELECT row_id, turns.line, next.turn, left_before, left_after,
                 (left_before * cost + cost_left // 2) // greatest(cost_left, 1) AS taken_before,
                 (left_after * cost + cost_left // 2) // greatest(cost_left, 1) AS taken_after
          FROM turns JOIN line_share AS next ON next.line = turns.line AND next.turn = turns.turn + 1)
)

SELECT shared.* EXCLUDE (row_id, so_far) REPLACE (
           line_share.cost_centre AS cost_centre,
           taken AS cost_minor_units,
           held_part_ms * part_end // whole - held_part_ms * part_start // whole AS held_part_ms,
           active_part_ms * part_end // whole - active_part_ms * part_start // whole AS active_part_ms,
           energy_mj * part_end // whole - energy_mj * part_start // whole AS energy_mj)
FROM shared
JOIN turns ON turns.row_id = shared.row_id
JOIN line_share ON line_share.line = turns.line AND line_share.turn = turns.turn
UNION ALL
FROM selected_detail WHERE line NOT IN (SELECT line FROM line_share)
