-- How much energy did each tenant's GPUs use? The row without a tenant has the energy that the boards used
-- beyond that, for example while they were idle.
--
-- Parameters: none.

WITH
tenants AS (
    SELECT month, tenant, simulated, sum(energy_kwh) AS kwh,
           sum(gpu_hours) FILTER (energy_kwh IS NOT NULL) AS known_gpu_hours,
           coalesce(sum(gpu_hours) FILTER (energy_kwh IS NULL), 0) AS unknown_gpu_hours,
           string_agg(DISTINCT energy_basis, ' ' ORDER BY energy_basis) AS energy_basis
    FROM daily_usage
    WHERE usage_month = month
    GROUP BY ALL
),
rest AS (
    SELECT month, simulated,
           greatest(0, sum(energy_kwh) - coalesce((SELECT sum(kwh) FROM tenants WHERE tenants.month = boards.month), 0)) AS kwh
    FROM node_months AS boards
    WHERE energy_kwh IS NOT NULL
    GROUP BY month, simulated
)

SELECT month, tenant,
       kwh::DECIMAL(24, 6) AS energy_kwh,
       (1000 * kwh / nullif(known_gpu_hours, 0))::DECIMAL(24, 1) AS watts_per_gpu,
       unknown_gpu_hours::DECIMAL(24, 6) AS unknown_gpu_hours,
       energy_basis, simulated
FROM (FROM tenants UNION ALL BY NAME FROM rest)
ORDER BY month, tenant NULLS LAST
