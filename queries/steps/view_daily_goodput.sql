-- Gives one month's rows of the view `daily_goodput`.
-- A GPU-hour is 18144e9 part-milliseconds: 5,040,000 parts of a device for 3,600,000 ms.
--
-- Parameters
--   detail            what the month's lines are made of
--   statement_month   one row: its currency and that currency's minor unit
--
-- A workload whose time on one day is billed to several tenants has its tallies divided by their held time.

WITH
held AS (
    SELECT month, day, from_ms, until_ms, tenant, cluster, node, workload_kind, workload_id, workload,
           sum(held_part_ms) AS held, sum(cost_minor_units) AS cost_minor_units,
           sum(active_part_ms) AS active, sum(held_part_ms) FILTER (active_part_ms IS NOT NULL) AS active_known,
           sum(sm_active_part_ms) AS sm, sum(held_part_ms) FILTER (sm_active_part_ms IS NOT NULL) AS sm_known,
           sum(tensor_active_part_ms) AS tensor, sum(held_part_ms) FILTER (tensor_active_part_ms IS NOT NULL) AS tensor_known
    FROM detail
    WHERE kind = 'usage' AND workload IS NOT NULL AND usage_month = month
    GROUP BY ALL
),
shared_out AS (
    SELECT *, coalesce(held / nullif(sum(held) OVER (PARTITION BY from_ms, cluster, node, workload_kind, workload_id), 0), 0) AS share
    FROM held
),
tallied AS (
    SELECT from_ms, cluster, node, workload_kind, workload_id, max(unit) AS unit,
           sum(COLUMNS('.*_part_ms$')), sum(COLUMNS('.*(steps|requests|tokens)$'))
    FROM goodput_quarter JOIN (SELECT DISTINCT from_ms, until_ms FROM held) ON start_ms >= from_ms AND start_ms < until_ms
    GROUP BY ALL
),
-- The time in each launch state is in a row of its own, whose kind is `KIND/STATE`.
launch_states AS (
    SELECT from_ms, cluster, node, split_part(workload_kind, '/', 1) AS workload_kind, workload_id,
           split_part(workload_kind, '/', 2) AS state, watched_part_ms AS part_ms
    FROM tallied
    WHERE contains(workload_kind, '/')
),
launched AS (
    SELECT from_ms, cluster, node, workload_kind, workload_id, sum(part_ms) AS shim_known,
           coalesce(sum(part_ms) FILTER (state = 'launching'), 0) AS shim_launching,
           coalesce(sum(part_ms) FILTER (state = 'startup'), 0) AS shim_startup,
           coalesce(sum(part_ms) FILTER (state = 'waiting'), 0) AS shim_waiting,
           coalesce(sum(part_ms) FILTER (state = 'idle'), 0) AS shim_idle,
           coalesce(sum(part_ms) FILTER (state = 'stall'), 0) AS shim_stall,
           coalesce(sum(part_ms) FILTER (state = 'contention'), 0) AS shim_contention,
           coalesce(sum(part_ms) FILTER (state = 'paced'), 0) AS shim_paced
    FROM launch_states
    GROUP BY ALL
),
joined AS (
    SELECT *, share / 18144e9 AS to_hours,
           nullif(productive_part_ms + startup_part_ms + checkpoint_part_ms + redone_part_ms + stall_part_ms + fault_part_ms
                  + contention_part_ms + idle_part_ms + late_part_ms, 0) AS reported,
           -- A workload's own reports win over what its launches show.
           CASE WHEN reported IS NULL THEN to_hours END AS shim_to_hours
    FROM shared_out
    LEFT JOIN tallied USING (from_ms, cluster, node, workload_kind, workload_id)
    LEFT JOIN launched USING (from_ms, cluster, node, workload_kind, workload_id)
)

SELECT joined.month, day, tenant, nullif(cluster, '') AS cluster, nullif(node, '') AS node, workload_kind, workload_id, workload,
       held / 18144e9 AS gpu_hours,
       coalesce(watched_part_ms * to_hours, 0) AS resident_known_gpu_hours,
       CASE WHEN watched_part_ms > 0 THEN resident_part_ms * to_hours END AS resident_gpu_hours,
       coalesce(active_known, 0) / 18144e9 AS active_known_gpu_hours, active / 18144e9 AS active_gpu_hours,
       coalesce(sm_known, 0) / 18144e9 AS sm_known_gpu_hours, sm / 18144e9 AS sm_active_gpu_hours,
       coalesce(tensor_known, 0) / 18144e9 AS tensor_known_gpu_hours, tensor / 18144e9 AS tensor_active_gpu_hours,
       coalesce(reported * to_hours, 0) AS reported_gpu_hours,
       CASE WHEN reported > 0 THEN productive_part_ms * to_hours END AS productive_gpu_hours,
       CASE WHEN reported > 0 THEN startup_part_ms * to_hours END AS startup_gpu_hours,
       CASE WHEN reported > 0 THEN checkpoint_part_ms * to_hours END AS checkpoint_gpu_hours,
       CASE WHEN reported > 0 THEN redone_part_ms * to_hours END AS redone_gpu_hours,
       CASE WHEN reported > 0 THEN stall_part_ms * to_hours END AS stall_gpu_hours,
       CASE WHEN reported > 0 THEN fault_part_ms * to_hours END AS fault_gpu_hours,
       CASE WHEN reported > 0 THEN contention_part_ms * to_hours END AS contention_gpu_hours,
       CASE WHEN reported > 0 THEN idle_part_ms * to_hours END AS idle_gpu_hours,
       CASE WHEN reported > 0 THEN late_part_ms * to_hours END AS late_gpu_hours,
       unit, steps * share AS steps, requests * share AS requests, tokens * share AS tokens,
       judged_requests * share AS judged_requests, good_requests * share AS good_requests,
       judged_tokens * share AS judged_tokens, good_tokens * share AS good_tokens,
       cost_minor_units::DECIMAL(28, 0) * minor_unit AS cost, currency, simulated,
       coalesce(shim_known * shim_to_hours, 0) AS shim_known_gpu_hours,
       shim_launching * shim_to_hours AS shim_launching_gpu_hours,
       shim_startup * shim_to_hours AS shim_startup_gpu_hours,
       shim_waiting * shim_to_hours AS shim_waiting_gpu_hours,
       shim_idle * shim_to_hours AS shim_idle_gpu_hours,
       shim_stall * shim_to_hours AS shim_stall_gpu_hours,
       shim_contention * shim_to_hours AS shim_contention_gpu_hours,
       shim_paced * shim_to_hours AS shim_paced_gpu_hours
FROM joined, statement_month
