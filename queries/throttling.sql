-- Who was capped, for whose sake, and did it help? One row for each tenant, victim and month in which a cap was
-- tightened or set, with dry runs apart.
--
-- Parameters: none.
--
-- The victim is empty for an operator's cap and for one at admission. A cap changes no bill.

SELECT month, tenant, victim, dry_run,
       count(*) AS caps,
       count(*) FILTER (outcome = 'mended') AS mended,
       count(*) FILTER (outcome = 'helped') AS helped,
       count(*) FILTER (outcome = 'did_not_help') AS did_not_help,
       count(*) FILTER (outcome = 'lapsed') AS lapsed,
       min(to_percent) AS lowest_percent,
       sum(restarts) AS restarts,
       max(slowdown_before) AS worst_slowdown,
       control_actions.simulated
FROM control_actions
JOIN statements ON control_actions.start_utc >= statements.start_utc AND control_actions.start_utc < statements.end_utc
WHERE step IN ('tighten', 'admit', 'manual')
GROUP BY ALL
ORDER BY month, dry_run, caps DESC, tenant, victim
