-- What was used in a month, and by which workload? GPU time is in part-milliseconds.
--
-- Parameters
--   billing_period           the month, cut wherever a rate, a reservation or a tenant rule starts or ends
--   day_slot, quarter_slot   the whole UTC days of each period, and the quarters of an hour at its edges
--   unmetered                the answer of unmetered.sql
--   deciding_attribute       the names of the attributes that can decide who pays for a workload
--   usage_day, usage_quarter, series, workload   the ledger's tables

WITH
metered AS (
    SELECT period_start_ms, rules_from_ms, series_id,
           sum(held_part_ms::DECIMAL(38)) AS held,
           sum(active_part_ms::DECIMAL(38)) AS active,
           -- If a rate bills by this, the plan has no whole days, so the larger is taken in each quarter of an hour.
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
),
usage AS (
    SELECT period_start_ms, rules_from_ms, cluster, model, profile, slice_parts, sharing, state,
           held_basis, active_basis, energy_basis, memory_basis,
           held, active, larger, energy_mj, memory_kib_ms,
           kind AS workload_kind, id AS workload_id, attributes, node_tenant, node_tenant_source, NULL AS imported_tenant,
           series_id, NULL AS start_ms, NULL AS end_ms, NULL AS parts
    FROM metered JOIN series USING (series_id) LEFT JOIN workload USING (workload_id)
    UNION ALL
    SELECT period_start_ms, rules_from_ms, cluster, model, profile, slice_parts, nullif(sharing, ''), 'held',
           'imported', NULL, NULL, NULL,
           parts::DECIMAL(19) * (end_ms - start_ms)::DECIMAL(18), NULL,
           parts::DECIMAL(19) * (end_ms - start_ms)::DECIMAL(18), NULL, NULL,
           -- A job that has no id is identified by its tenant and its name.
           kind, coalesce(id, CASE kind WHEN 'imported' THEN tenant || '/' ELSE '' END || workload),
           attributes, NULL, NULL, tenant,
           NULL, start_ms, end_ms, parts
    FROM imported
),
deciding AS (
    SELECT collect_list(name) AS names FROM deciding_attribute
)

-- payer_facts is a workload as `gpuledger price payers` takes it. It leaves out the attributes that decide nothing, such
-- as a pod's id, so that many workloads have the same one. It is null for capacity that no workload held.
SELECT /*+ BROADCAST(deciding) */
       usage.* EXCEPT (rules_from_ms, attributes, node_tenant, node_tenant_source, imported_tenant),
       CASE WHEN workload_kind IS NOT NULL THEN to_json(struct(
           rules_from_ms, cluster, workload_kind AS kind, node_tenant, node_tenant_source, imported_tenant,
           map_filter(from_json(attributes, 'MAP<STRING, STRING>'), (key, value) -> array_contains(names, key)) AS attributes
       ), map('ignoreNullFields', 'true')) END AS payer_facts
FROM usage CROSS JOIN deciding
