-- What was used in a month, and by which workload? GPU time is in part-milliseconds.
--
-- Parameters
--   billing_period           the month, cut wherever a rate, a reservation or a tenant rule starts or ends
--   day_slot, quarter_slot   the whole UTC days of each period, and the quarters of an hour at its edges
--   unmetered                the answer of unmetered.sql
--   usage_day, usage_quarter, series, workload   the ledger's tables

WITH
metered AS (
    SELECT period_start_ms, rules_from_ms, series_id,
           sum(held_part_ms::DECIMAL(38)) AS held,
           sum(active_part_ms::DECIMAL(38)) AS active,
           -- Where a rate bills this, no whole days are read, so it is the larger in each quarter of an hour.
           sum(greatest(held_part_ms, active_part_ms)::DECIMAL(38)) AS larger,
           sum(energy_mj::DECIMAL(38)) AS energy_mj,
           sum(memory_kib_ms::DECIMAL(38)) AS memory_kib_ms
    FROM (SELECT /*+ BROADCAST(day_slot) */ * FROM day_slot JOIN usage_day USING (start_ms)
          UNION ALL
          SELECT /*+ BROADCAST(quarter_slot) */ * FROM quarter_slot JOIN usage_quarter USING (start_ms))
    GROUP BY ALL
),
-- An imported job counts for as much of it as lies inside the period.
imported AS (
    SELECT /*+ BROADCAST(period) */ job.* EXCEPT (start_ms, end_ms), period.start_ms AS period_start_ms, rules_from_ms,
           greatest(job.start_ms, period.start_ms) AS start_ms, least(job.end_ms, period.end_ms) AS end_ms
    FROM unmetered AS job
    JOIN billing_period AS period ON job.start_ms < period.end_ms AND job.end_ms > period.start_ms
)

SELECT period_start_ms, rules_from_ms, cluster, model, profile, slice_parts, sharing, state,
       held_basis, active_basis, energy_basis, memory_basis,
       held, active, larger, energy_mj, memory_kib_ms,
       kind AS workload_kind, id AS workload_id, attributes, node_tenant AS named, node_tenant_source AS named_by,
       series_id, NULL AS start_ms, NULL AS end_ms, NULL AS parts
FROM metered JOIN series USING (series_id) LEFT JOIN workload USING (workload_id)
UNION ALL
SELECT period_start_ms, rules_from_ms, cluster, model, profile, slice_parts, nullif(sharing, ''), 'held',
       'imported', NULL, NULL, NULL,
       parts::DECIMAL(19) * (end_ms - start_ms)::DECIMAL(18), NULL, parts::DECIMAL(19) * (end_ms - start_ms)::DECIMAL(18), NULL, NULL,
       -- A job that has no id goes by its tenant and name.
       kind, coalesce(id, CASE kind WHEN 'imported' THEN tenant || '/' ELSE '' END || workload), attributes, tenant, 'history',
       NULL, start_ms, end_ms, parts
FROM imported
