-- How many of each server's requests and tokens met its tenant's latency target, and what did they cost? All figures
-- but the hours held and the cost are as the workload reported them.
--
-- Parameters: none.
--
-- The percentage within the target counts only requests that could be compared with a target. It is empty if the tenant
-- has no target or the workload reports no latencies. Tokens are assumed to have met the target as often as the
-- requests of the same time did.

WITH
servers AS (
    SELECT month, tenant, cluster, workload_kind, workload_id, workload, currency, simulated,
           sum(gpu_hours) AS held, sum(reported_gpu_hours) AS reported,
           sum(productive_gpu_hours) AS productive, sum(late_gpu_hours) AS late, sum(idle_gpu_hours) AS idle,
           sum(COLUMNS('.*(steps|requests|tokens)$')),
           -- Only the cost of the reported time counts, since nobody knows what was served in the rest.
           sum(cost * reported_gpu_hours / nullif(gpu_hours, 0)) AS cost
    FROM daily_goodput
    GROUP BY ALL
)

SELECT month, tenant, workload,
       held::DECIMAL(24, 6) AS held_gpu_hours,
       (held - reported)::DECIMAL(24, 6) AS unknown_gpu_hours,
       (100 * productive / reported)::DECIMAL(24, 1) AS productive_percent,
       (100 * late / reported)::DECIMAL(24, 1) AS late_percent,
       (100 * idle / reported)::DECIMAL(24, 1) AS idle_percent,
       requests::DECIMAL(38, 0) AS requests, good_requests::DECIMAL(38, 0) AS requests_within_target,
       (100 * good_requests / nullif(judged_requests, 0))::DECIMAL(24, 2) AS requests_within_target_percent,
       tokens::DECIMAL(38, 0) AS tokens, good_tokens::DECIMAL(38, 0) AS tokens_within_target,
       (cost / nullif(productive, 0))::DECIMAL(24, 4) AS cost_per_productive_gpu_hour,
       try_cast(1e6 * cost / nullif(tokens, 0) AS DECIMAL(38, 4)) AS cost_per_million_tokens,
       try_cast(1e6 * cost / nullif(good_tokens, 0) AS DECIMAL(38, 4)) AS cost_per_million_tokens_within_target,
       currency, simulated
FROM servers
WHERE steps IS NULL AND coalesce(requests, tokens) IS NOT NULL AND reported > 0
ORDER BY month, tenant, held DESC, workload
