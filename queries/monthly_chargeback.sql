-- What does each tenant owe for each month?
--
-- Parameters: none.
--
-- A tenant has a row for each parent and cost centre that its charges fall on. The `total` of its rows is its cost on
-- the statement. It is empty for usage that is all unpriced.

WITH
tenant_lines AS (
    FROM statement_lines WHERE tenant IS NOT NULL
)

SELECT month, status, tenant, parent, cost_centre,
       coalesce(sum(gpu_hours), 0) AS gpu_hours,
       coalesce(sum(gpu_hours - reserved_gpu_hours) FILTER (pricing = 'unpriced'), 0) AS unpriced_gpu_hours,
       sum(cost) FILTER (state <> 'correction') AS charges,
       sum(cost) FILTER (state = 'correction') AS corrections,
       sum(cost) AS total,
       currency, simulated
FROM tenant_lines
GROUP BY ALL
ORDER BY month, tenant, currency, parent, cost_centre
