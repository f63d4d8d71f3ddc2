-- Divides each line's cost among its workloads for the whole month, so that the rounding of a workload's days does
-- not add up.
--
-- Parameters
--   selected_detail   all the rows of some lines. This step changes them: it adds a workload's difference to its largest
--                     row on each device
--   line_price        each line's cost and its quantity times its price, both in minor units, and which figure it bills
--
-- Costs are rounded by largest remainder, so a workload whose quantity times the price is a round sum gets exactly that.

UPDATE selected_detail SET cost_minor_units = cost_minor_units + difference
FROM (
    WITH
    by_device AS (
        SELECT line, line_cost, exact_line_cost, cluster, workload_kind, workload_id, workload, node, gpu_uuid,
               count(*) AS row_count, sum(cost_minor_units) AS cost_by_day,
               arg_max(selected_detail.rowid, (cost_minor_units, from_ms, basis)) AS largest_row,
               sum(coalesce(CASE measure WHEN 'active' THEN active_part_ms WHEN 'energy' THEN energy_mj
                                         WHEN 'memory' THEN memory_kib_ms END, held_part_ms)) AS device_weight
        FROM selected_detail JOIN line_price USING (line)
        WHERE workload IS NOT NULL AND cost_minor_units IS NOT NULL
        GROUP BY ALL
    ),
    by_workload AS (
        SELECT line, line_cost, exact_line_cost, cluster, workload_kind, workload_id, workload, sum(device_weight) AS weight
        FROM by_device
        GROUP BY ALL
    ),
    unrounded AS (
        SELECT *, exact_line_cost * (weight / greatest(1, sum(weight) OVER (PARTITION BY line))) AS exact_cost
        FROM by_workload
    ),
    rounded_down AS (
        SELECT *, floor(exact_cost)::HUGEINT AS least_cost,
               line_cost - sum(floor(exact_cost)::HUGEINT) OVER (PARTITION BY line) AS left_over,
               row_number() OVER (PARTITION BY line ORDER BY exact_cost - floor(exact_cost) DESC,
                                                             cluster, workload_kind, workload_id, workload) AS place
        FROM unrounded
    ),
    -- A workload's cost goes to its devices by rounding its running total.
    running AS (
        SELECT line, line_cost, largest_row, row_count, cost_by_day, device_weight, greatest(1, weight) AS whole,
               least_cost + (place <= left_over)::INTEGER AS cost,
               sum(device_weight) OVER (PARTITION BY line, place ORDER BY node, gpu_uuid ROWS UNBOUNDED PRECEDING) AS so_far
        FROM by_device JOIN rounded_down USING (line, line_cost, cluster, workload_kind, workload_id, workload)
    ),
    differences AS (
        SELECT line, largest_row, row_count,
               (so_far * cost + whole // 2) // whole - ((so_far - device_weight) * cost + whole // 2) // whole
                   - cost_by_day AS difference
        FROM running
    )

    -- A difference that rounding cannot explain means that the line's hours did not all cost the same, as where a
    -- reservation covered some. Such a line keeps the costs of its days.
    SELECT largest_row, difference
    FROM differences
    QUALIFY bool_and(abs(difference) <= 2 * row_count + 2) OVER (PARTITION BY line)
        AND sum(difference) OVER (PARTITION BY line) = 0
)
WHERE selected_detail.rowid = largest_row AND difference <> 0
