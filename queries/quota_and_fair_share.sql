-- How does each tenant stand against its budget, its quota and its fair share?
--
-- Parameters: none.
--
-- A tenant's spend and GPUs include those of its descendants. A closed month has the limits that it was closed with.

SELECT month, tenant,
       group_cost AS spend, budget,
       (100 * group_cost / nullif(budget, 0))::DECIMAL(24, 1) AS budget_percent,
       (group_gpu_hours / nullif(hours_passed, 0))::DECIMAL(24, 3) AS average_gpus, gpu_quota,
       (100 * fair_share_held)::DECIMAL(24, 1) AS share_percent,
       (100 * fair_share_target)::DECIMAL(24, 1) AS target_percent,
       borrowed_gpu_hours, lent_gpu_hours, currency, simulated
FROM tenant_months JOIN statements USING (month)
ORDER BY month, tenant
