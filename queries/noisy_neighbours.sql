-- Who slowed whom, through what, and what did it cost the victim? There is one row for each month, victim,
-- aggressor and resource. Only episodes whose harm was measured count, each in the month in which it began.
--
-- Parameters: none.
--
-- The aggressor is empty where none could be named. The cost is estimated from the rates, and changes no bill.

SELECT month, victim, aggressor, resource,
       count(*) AS episodes,
       count(*) FILTER (evidence = 'confirmed') AS confirmed,
       max(slowdown) AS worst_slowdown,
       sum(lost_gpu_hours) AS lost_gpu_hours,
       sum(lost_cost) AS lost_cost,
       count(*) FILTER (lost_cost IS NULL) AS unpriced_episodes,
       max(findings.currency) AS currency, findings.simulated
FROM findings JOIN statements ON findings.start_utc >= statements.start_utc AND findings.start_utc < statements.end_utc
WHERE kind = 'contention' AND evidence IN ('measured', 'confirmed')
GROUP BY ALL
ORDER BY month, lost_gpu_hours DESC, victim, aggressor, resource
