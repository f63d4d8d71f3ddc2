-- Where did each training run's GPU time go, and what did a step cost? The outcomes and steps are as the workload
-- reported them.
--
-- Parameters: none.
--
-- The percentages are of the time that has an outcome, and add up to 100. A step that was done again after a restart
-- counts once. All nodes of one Slurm job count the same steps and tokens, so the job is given the highest count.

WITH
by_node AS (
    SELECT month, tenant, cluster, workload_kind, workload_id, workload, node, currency, simulated, max(unit) AS unit,
           sum(gpu_hours) AS held, sum(reported_gpu_hours) AS reported,
           sum(productive_gpu_hours) AS productive, sum(startup_gpu_hours) AS startup, sum(checkpoint_gpu_hours) AS checkpoint,
           sum(redone_gpu_hours) AS redone, sum(stall_gpu_hours) AS stall, sum(fault_gpu_hours) AS fault,
           sum(contention_gpu_hours) AS contention, sum(idle_gpu_hours) AS idle,
           sum(steps) AS steps, sum(tokens) AS tokens,
           -- Only the cost of the reported time counts, since nobody knows what was done in the rest.
           sum(cost * reported_gpu_hours / nullif(gpu_hours, 0)) AS cost
    FROM daily_goodput
    GROUP BY ALL
),
runs AS (
    SELECT month, tenant, cluster, workload_kind, workload_id, workload, currency, simulated, max(unit) AS unit,
           max(steps) AS steps, max(tokens) AS tokens,
           sum(COLUMNS('^(held|reported|cost|productive|startup|checkpoint|redone|stall|fault|contention|idle)$'))
    FROM by_node
    GROUP BY ALL
)

SELECT month, tenant, workload,
       held::DECIMAL(24, 6) AS held_gpu_hours,
       (held - reported)::DECIMAL(24, 6) AS unknown_gpu_hours,
       (100 * productive / reported)::DECIMAL(24, 1) AS productive_percent,
       (100 * startup / reported)::DECIMAL(24, 1) AS startup_percent,
       (100 * checkpoint / reported)::DECIMAL(24, 1) AS checkpoint_percent,
       (100 * redone / reported)::DECIMAL(24, 1) AS redone_percent,
       (100 * stall / reported)::DECIMAL(24, 1) AS stall_percent,
       (100 * fault / reported)::DECIMAL(24, 1) AS fault_percent,
       (100 * contention / reported)::DECIMAL(24, 1) AS contention_percent,
       (100 * idle / reported)::DECIMAL(24, 1) AS idle_percent,
       steps::DECIMAL(38, 0) AS steps, unit,
       (cost / nullif(productive, 0))::DECIMAL(24, 4) AS cost_per_productive_gpu_hour,
       try_cast(cost / nullif(steps, 0) AS DECIMAL(38, 9)) AS cost_per_step,
       try_cast(1e6 * cost / nullif(tokens, 0) AS DECIMAL(38, 4)) AS cost_per_million_tokens,
       currency, simulated
FROM runs
WHERE steps IS NOT NULL AND reported > 0
ORDER BY month, tenant, held DESC, workload
