-- How much of each node's GPU time was watched and has an owner? The nodes with the lowest coverage come first.
--
-- Parameters: none.
--
-- Only metered time counts here. Imported usage is left out.

SELECT month, cluster, node,
       (floor(1e4 * (1 - (unattributed_gpu_hours + unobserved_gpu_hours) / capacity_gpu_hours) + 1e-9) / 100)::DECIMAL(5, 2)
           AS coverage_percent,
       COLUMNS('.*_gpu_hours')::DECIMAL(24, 6) AS "\0",
       simulated
FROM node_months
WHERE capacity_gpu_hours > 0
ORDER BY month, coverage_percent, cluster, node
