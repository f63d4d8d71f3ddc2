-- Who pays for each row of the month's usage, and which cell is it in?
--
-- Parameters
--   month_usage   the answer of month_usage.sql
--   payer         the tenant for each payer_facts, by the month's rules
--   reassigned    the workloads that an operator has given to another tenant

WITH
by_rule AS (
    SELECT usage.*, payer.tenant
    FROM month_usage AS usage LEFT JOIN payer ON payer.payer_facts = usage.payer_facts
),
-- A reassignment moves all of a workload, or the part that the rules give to one tenant. The later one wins.
by_reassignment AS (
    SELECT by_rule.* EXCEPT (tenant),
           CASE WHEN part.position > coalesce(whole.position, 0) THEN part.tenant
                ELSE coalesce(whole.tenant, by_rule.tenant) END AS tenant
    FROM by_rule
    LEFT JOIN reassigned AS whole
      ON whole.cluster = by_rule.cluster AND whole.workload_kind = by_rule.workload_kind
     AND whole.workload_id = by_rule.workload_id AND whole.only_of IS NULL
    LEFT JOIN reassigned AS part
      ON part.cluster = by_rule.cluster AND part.workload_kind = by_rule.workload_kind
     AND part.workload_id = by_rule.workload_id AND part.only_of = coalesce(by_rule.tenant, '')
)

SELECT *,
       struct(period_start_ms AS period, tenant, workload_kind IS NULL AS has_no_workload,
              CASE WHEN workload_kind IS NULL THEN state WHEN tenant IS NULL THEN 'unattributed' ELSE 'held' END AS state,
              cluster, model, profile, slice_parts, sharing,
              held_basis = 'imported' AND workload_kind <=> 'slurm_job' AS slurm_type,
              held_basis AS basis, active_basis, energy_basis, memory_basis) AS cell
FROM by_reassignment
