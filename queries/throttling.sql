-- Who was capped, for whose sake, and did it help? There is one row for each tenant, victim and month in which a cap
-- was set or tightened. Dry runs have rows of their own.
--
-- Parameters: none.
--
-- The victim is empty for a cap that an operator set, and for one that was set when a workload started.
-- `applied` counts the caps that reached the tenant's running jobs, and `paced` those that were a share of the GPU's time.
-- `lowest_percent` is of the applied caps, or of a dry run's. A cap changes no bill.

SELECT month, tenant, victim, dry_run,
       count(*) AS caps,
       count(*) FILTER (outcome = 'mended') AS mended,
       count(*) FILTER (outcome = 'helped') AS helped,
       count(*) FILTER (outcome = 'did_not_help') AS did_not_help,
       count(*) FILTER (outcome = 'lapsed') AS lapsed,
       min(to_percent) FILTER (control_actions.applied OR dry_run) AS lowest_percent,
       sum(restarts) AS restarts,
       max(slowdown_before) AS worst_slowdown,
       control_actions.simulated,
       count(*) FILTER (control_actions.applied) AS applied,
       count(*) FILTER (way = 'pacing') AS paced
FROM control_actions
JOIN statements ON control_actions.start_utc >= statements.start_utc AND control_actions.start_utc < statements.end_utc
WHERE step IN ('tighten', 'admit', 'manual')
GROUP BY ALL
ORDER BY month, dry_run, caps DESC, tenant, victim
